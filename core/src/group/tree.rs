//! The radix tree over the daemons, one of which runs on each node.
//!
//! Level `d` holds `radix^d` daemons, numbered after those of the level above. Daemon `v` at depth
//! `d` has the children `v + i * radix^d` for `i` in `1..=radix`, so a last level that is not full
//! is spread evenly over its parents.

/// One daemon, counted from 0. Daemon 0 is the head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct DaemonIndex(pub u32);

/// A tree with a fixed fan-out. A radix of 1 makes it a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RadixTree {
    daemon_count: u32,
    radix: u32,
}

/// One level of the tree.
struct Level {
    depth: u32,
    first: u64,
    width: u64,
}

impl RadixTree {
    /// The fan-out unless the user sets another.
    pub const DEFAULT_RADIX: u32 = 64;

    /// A tree over `daemon_count` daemons.
    ///
    /// # Panics
    /// If `radix` is zero.
    pub fn new(daemon_count: u32, radix: u32) -> Self {
        assert!(radix > 0, "a tree needs a radix of at least 1");
        Self { daemon_count, radix }
    }

    /// The number of hops from the head to `daemon`.
    pub fn depth(&self, daemon: DaemonIndex) -> u32 {
        self.level(daemon).depth
    }

    /// The daemon above `daemon`; the head has none.
    pub fn parent(&self, daemon: DaemonIndex) -> Option<DaemonIndex> {
        let Level { depth, first, width } = self.level(daemon);
        let above = width / u64::from(self.radix);
        (depth > 0)
            .then(|| DaemonIndex((first - above + (u64::from(daemon.0) - first) % above) as u32))
    }

    /// The daemons below `daemon`, in ascending order.
    pub fn children(&self, daemon: DaemonIndex) -> impl Iterator<Item = DaemonIndex> + use<> {
        let (width, count) = (self.level(daemon).width, u64::from(self.daemon_count));
        (1..=u64::from(self.radix))
            .map(move |index| index.saturating_mul(width).saturating_add(daemon.0.into()))
            .take_while(move |&child| child < count)
            .map(|child| DaemonIndex(child as u32))
    }

    fn level(&self, daemon: DaemonIndex) -> Level {
        if self.radix == 1 {
            return Level { depth: daemon.0, first: daemon.0.into(), width: 1 };
        }
        let mut level = Level { depth: 0, first: 0, width: 1 };
        while level.first + level.width <= u64::from(daemon.0) {
            level.depth += 1;
            level.first += level.width;
            level.width *= u64::from(self.radix);
        }
        level
    }
}
