//! The tree over the daemons, one of which runs on each node. A parent is below its children in
//! number, in every mode.
//!
//! In a radix tree, level `d` holds `radix^d` daemons, numbered after those of the level above.
//! Daemon `v` at depth `d` has the children `v + i * radix^d` for `i` in `1..=radix`, so a last
//! level that is not full is spread evenly over its parents. A chain is the tree of radix 1, and
//! the linear and direct trees have a radix that no count of daemons exceeds.

use core::iter;

use super::Mode;

/// One daemon, counted from 0. It is also the number of that daemon's node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct DaemonIndex(pub u32);

impl DaemonIndex {
    /// The root of the tree.
    pub const HEAD: Self = Self(0);
}

/// Who sends to whom among the daemons, while all of them live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Tree {
    daemon_count: u32,
    /// The fan-out, or `None` for the binomial tree.
    radix: Option<u32>,
}

/// One level of a radix tree.
struct Level {
    depth: u32,
    first: u64,
    width: u64,
}

impl Level {
    fn of(daemon: DaemonIndex, radix: u32) -> Self {
        if radix == 1 {
            return Self { depth: daemon.0, first: daemon.0.into(), width: 1 };
        }
        let mut level = Self { depth: 0, first: 0, width: 1 };
        while level.first + level.width <= u64::from(daemon.0) {
            level.depth += 1;
            level.first += level.width;
            level.width *= u64::from(radix);
        }
        level
    }
}

impl Tree {
    /// Creates the tree that `mode` makes of `daemon_count` daemons.
    pub fn new(mode: Mode, daemon_count: u32) -> Self {
        let radix = match mode {
            Mode::Direct | Mode::Linear => Some(u32::MAX),
            Mode::Chain => Some(1),
            Mode::Radix(radix) => Some(radix.max(1)),
            Mode::Binomial => None,
        };
        Self { daemon_count, radix }
    }

    /// Returns the number of hops from the head to `daemon`.
    pub fn depth(&self, daemon: DaemonIndex) -> u32 {
        self.radix.map_or(daemon.0.count_ones(), |radix| Level::of(daemon, radix).depth)
    }

    /// Returns the daemon above `daemon`. The head has none.
    pub fn parent(&self, daemon: DaemonIndex) -> Option<DaemonIndex> {
        let top_bit = 1 << daemon.0.checked_ilog2()?;
        let Some(radix) = self.radix else { return Some(DaemonIndex(daemon.0 - top_bit)) };
        let Level { first, width, .. } = Level::of(daemon, radix);
        let above = width / u64::from(radix);
        Some(DaemonIndex((first - above + (u64::from(daemon.0) - first) % above) as u32))
    }

    /// Returns the next recipients of `daemon`, in sending order, which is ascending.
    pub fn children(&self, daemon: DaemonIndex) -> impl Iterator<Item = DaemonIndex> + use<> {
        let Self { daemon_count, radix } = *self;
        let own = u64::from(daemon.0);
        let step = radix.map_or((own + 1).next_power_of_two(), |r| Level::of(daemon, r).width);
        let next = move |&gap: &u64| gap.checked_add(if radix.is_some() { step } else { gap });
        iter::successors(Some(step), next)
            .take(radix.unwrap_or(u32::BITS) as usize)
            .map(move |gap| own.saturating_add(gap))
            .take_while(move |&child| child < daemon_count.into())
            .map(|child| DaemonIndex(child as u32))
    }

    /// Returns the daemons above `daemon`, from its parent to the head.
    pub fn ancestors(&self, daemon: DaemonIndex) -> impl Iterator<Item = DaemonIndex> + use<> {
        let tree = *self;
        iter::successors(tree.parent(daemon), move |&daemon| tree.parent(daemon))
    }

    /// Returns the neighbour of `from` that is nearer to `to`; `None` if they are the same daemon.
    pub fn next_hop(&self, from: DaemonIndex, to: DaemonIndex) -> Option<DaemonIndex> {
        if from == to {
            return None;
        }
        let mut path = iter::once(to).chain(self.ancestors(to)).take_while(|&on| on > from);
        let child = path.find(|&on| self.parent(on) == Some(from));
        child.or_else(|| self.parent(from))
    }
}
