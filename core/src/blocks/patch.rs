//! Where a block and its neighbours lie, for meshes of one level or of several.

use core::marker::PhantomData;

use super::{BlockId, Bounds, Coordinate, Link, MAX_AXES, Neighbor};

/// A block's box, in the cells of its own level of refinement.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Patch<C, const D: usize> {
    /// The part of the domain that the block owns.
    pub core: Bounds<C, D>,
    /// The core and its ghosts.
    pub bounds: Bounds<C, D>,
    /// The block's level of refinement, of which 0 is the coarsest.
    pub level: u32,
    /// How many of the block's cells make one cell of level 0, along each axis.
    pub refinement: [u32; D],
}

impl<C: Coordinate, const D: usize> Patch<C, D> {
    /// Creates a patch of level 0, without ghosts.
    pub fn new(core: Bounds<C, D>) -> Self {
        Self { core, bounds: core, level: 0, refinement: [1; D] }
    }

    /// Sets the box that includes the ghosts.
    pub fn with_bounds(self, bounds: Bounds<C, D>) -> Self {
        Self { bounds, ..self }
    }

    /// Sets the level, and its refinement. A refinement of 0 counts as 1.
    pub fn refined(self, level: u32, refinement: [u32; D]) -> Self {
        Self { level, refinement: refinement.map(|factor| factor.max(1)), ..self }
    }

    /// Returns the ends of `bounds` along `axis`, in the units of level 0.
    fn span(&self, bounds: &Bounds<C, D>, axis: usize) -> [f64; 2] {
        [bounds.min, bounds.max].map(|end| end[axis].to_f64() / f64::from(self.refinement[axis]))
    }
}

/// A [`Patch`] of any type, with the distance by which a periodic boundary shifts it.
///
/// The words are its level and its type. For each axis follow its refinement, the two ends of its
/// core, the two ends of its bounds, and the shift.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct StoredPatch(pub(super) [u64; StoredPatch::WORD_COUNT]);

impl StoredPatch {
    const HEAD_WORD_COUNT: usize = 2;
    const AXIS_WORD_COUNT: usize = 6;
    pub(super) const WORD_COUNT: usize = Self::HEAD_WORD_COUNT + Self::AXIS_WORD_COUNT * MAX_AXES;

    fn kind<C: Coordinate, const D: usize>() -> u64 {
        const { assert!(D <= MAX_AXES, "a patch has at most four axes") };
        2 * D as u64 + u64::from(C::POINT == C::default())
    }

    pub(super) fn new<C: Coordinate, const D: usize>(patch: &Patch<C, D>, shift: [f64; D]) -> Self {
        let Patch { core, bounds, level, refinement } = patch;
        let mut words = [0; Self::WORD_COUNT];
        let (head, axes) = words.split_at_mut(Self::HEAD_WORD_COUNT);
        head.copy_from_slice(&[(*level).into(), Self::kind::<C, D>()]);
        for (axis, words) in axes.as_chunks_mut().0.iter_mut().enumerate().take(D) {
            let [a, b, c, d] =
                [core.min, core.max, bounds.min, bounds.max].map(|end| end[axis].to_bits());
            *words = [refinement[axis].into(), a, b, c, d, shift[axis].to_bits()];
        }
        Self(words)
    }

    fn get<C: Coordinate, const D: usize>(&self) -> Option<(Patch<C, D>, [f64; D])> {
        if self.0[1] != Self::kind::<C, D>() {
            return None;
        }
        let axes = &self.0[Self::HEAD_WORD_COUNT..];
        let row =
            |index: usize| core::array::from_fn(|axis| axes[Self::AXIS_WORD_COUNT * axis + index]);
        let bounds = |first| Bounds {
            min: row(first).map(C::from_bits),
            max: row(first + 1).map(C::from_bits),
        };
        let level = self.0[0] as u32;
        let refinement = row(0).map(|factor| factor as u32);
        let patch = Patch::new(bounds(1)).with_bounds(bounds(3)).refined(level, refinement);
        Some((patch, row(5).map(f64::from_bits)))
    }
}

/// The patches of a [`Link`]. Points and distances are in the units of level 0.
#[derive(Clone, Copy, Debug)]
pub struct Patches<'a, C, const D: usize> {
    link: &'a Link,
    coordinate: PhantomData<C>,
}

impl<'a, C: Coordinate, const D: usize> Patches<'a, C, D> {
    /// Returns the patch of the block itself.
    pub fn own(&self) -> Patch<C, D> {
        self.link.stored_patches[0].get().expect("the type was checked").0
    }

    /// Returns each neighbour with its patch.
    pub fn neighbors(&self) -> impl Iterator<Item = (Neighbor, Patch<C, D>)> + use<'a, C, D> {
        self.shifted().map(|(neighbor, patch, _)| (neighbor, patch))
    }

    /// Returns the neighbours whose core holds `point`. Beyond a periodic boundary, give the point
    /// as this block sees it, outside the domain.
    pub fn holding(&self, point: [f64; D]) -> impl Iterator<Item = Neighbor> + use<'a, C, D> {
        let is_closed = C::POINT == C::default();
        self.select(move |ends| {
            let holds =
                |(x, [min, max]): (f64, [f64; 2])| min <= x && (x < max || is_closed && x == max);
            point.into_iter().zip(ends).all(holds)
        })
    }

    /// Returns the neighbours whose core is at most `radius` from `point`. A block that the link
    /// lacks is not found, so its ghosts should be at least that wide.
    pub fn near(
        &self,
        point: [f64; D],
        radius: f64,
    ) -> impl Iterator<Item = Neighbor> + use<'a, C, D> {
        self.select(move |ends| {
            let gap = |(x, [min, max]): (f64, [f64; 2])| x - x.max(min).min(max);
            radius >= 0.0
                && point.into_iter().zip(ends).map(gap).map(|gap| gap * gap).sum::<f64>()
                    <= radius * radius
        })
    }

    fn shifted(&self) -> impl Iterator<Item = (Neighbor, Patch<C, D>, [f64; D])> + use<'a, C, D> {
        let stored_patches = self.link.stored_patches[1..].iter().filter_map(StoredPatch::get);
        self.link
            .neighbors()
            .iter()
            .zip(stored_patches)
            .map(|(&to, (patch, shift))| (to, patch, shift))
    }

    fn select<F: Fn([[f64; 2]; D]) -> bool>(
        &self,
        fits: F,
    ) -> impl Iterator<Item = Neighbor> + use<'a, C, D, F> {
        self.shifted().filter_map(move |(neighbor, patch, shift)| {
            let ends = |axis| patch.span(&patch.core, axis).map(|end| end + shift[axis]);
            fits(core::array::from_fn(ends)).then_some(neighbor)
        })
    }
}

impl Link {
    /// Creates a link that knows the block's `own` patch and each neighbour's. `period` is the
    /// domain's width at level 0, by which a neighbour with a [wrap](Neighbor::wrap) is shifted.
    pub fn with_patches<C: Coordinate, const D: usize>(
        own: Patch<C, D>,
        neighbors: impl IntoIterator<Item = (Neighbor, Patch<C, D>)>,
        period: [f64; D],
    ) -> Self {
        let mut link = Self::new();
        link.stored_patches.push(StoredPatch::new(&own, [0.0; D]));
        for (neighbor, patch) in neighbors {
            let wrap = neighbor.wrap::<D>();
            link.push(neighbor);
            link.stored_patches.push(StoredPatch::new(
                &patch,
                core::array::from_fn(|a| f64::from(wrap[a]) * period[a]),
            ));
        }
        link
    }

    /// Creates the link of block `id` in an adaptive mesh, whose block `i` is `patches[i]`. It
    /// leads to each block, of any level, whose core or ghosts touch the other's core. An axis with
    /// a `period` above zero wraps. It looks at every patch.
    ///
    /// # Panics
    /// If there is no such block.
    pub fn among<C: Coordinate, const D: usize>(
        patches: &[Patch<C, D>],
        id: BlockId,
        period: [f64; D],
    ) -> Self {
        let own = patches[id.0 as usize];
        let edges = wraps(period.map(|period| period > 0.0)).flat_map(|wrap| {
            (0..).map(BlockId).zip(patches).filter_map(move |(block, other)| {
                let touches = |ours, theirs| {
                    (0..D).all(|axis| {
                        let [low, high] = own.span(ours, axis);
                        let [min, max] = other.span(theirs, axis);
                        let shift = f64::from(wrap[axis]) * period[axis];
                        min + shift <= high && low <= max + shift
                    })
                };
                let is_near =
                    touches(&own.bounds, &other.core) || touches(&own.core, &other.bounds);
                (is_near && (block != id || wrap != [0; D]))
                    .then_some((Neighbor::new(block).with_wrap(wrap), *other))
            })
        });
        Self::with_patches(own, edges, period)
    }

    /// Returns the link's patches, if it has one of this type for the block and for every
    /// neighbour.
    pub fn patches<C: Coordinate, const D: usize>(&self) -> Option<Patches<'_, C, D>> {
        let is_whole = self.stored_patches.len() == self.neighbors().len() + 1;
        (is_whole && self.stored_patches[0].0[1] == StoredPatch::kind::<C, D>())
            .then_some(Patches { link: self, coordinate: PhantomData })
    }
}

/// Returns each way to cross the boundaries of the `periodic` axes, including the way that crosses
/// none.
pub(super) fn wraps<const D: usize>(periodic: [bool; D]) -> impl Iterator<Item = [i8; D]> {
    let wrap = |code| super::decomposition::digits(code, [3; D]).map(|digit| digit as i8 - 1);
    (0..3u32.pow(D as u32))
        .map(wrap)
        .filter(move |wrap| (0..D).all(|a| periodic[a] || wrap[a] == 0))
}
