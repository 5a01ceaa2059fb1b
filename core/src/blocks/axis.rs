//! One axis of a regular grid. A grid is the product of its axes, so all geometry is decided here.

use core::ops::Range;

use super::coordinate::{Coordinate, holds};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis<C> {
    pub(super) min: C,
    pub(super) max: C,
    pub(super) ghost: C,
    pub(super) periodic: bool,
    pub(super) shared_face: bool,
    /// The number of blocks along the axis, or zero until the grid has chosen it.
    pub(super) division_count: u32,
}

impl<C: Copy> Axis<C> {
    pub(super) fn map<T>(self, convert: impl Fn(C) -> T) -> Axis<T> {
        let Self { min, max, ghost, periodic, shared_face, division_count } = self;
        let [min, max, ghost] = [min, max, ghost].map(convert);
        Axis { min, max, ghost, periodic, shared_face, division_count }
    }
}

impl Axis<u64> {
    /// The bits of an integer axis that is one point wide.
    pub(super) const UNIT: Self =
        Self { min: 0, max: 1, ghost: 0, periodic: false, shared_face: false, division_count: 1 };
}

impl Axis<i64> {
    /// Returns the ghosts of block `index` that lie below its core for a negative `step`, and above
    /// it for a positive one. For a `step` of 0 it returns the core.
    pub(super) fn ghosts_toward(&self, index: u32, step: i8) -> Range<i64> {
        let core = self.core(index);
        let all = self.with_ghosts(index);
        match step {
            ..0 => all.start..core.start,
            0 => core,
            1.. => core.end..all.end,
        }
    }

    /// Returns the part of the core of block `index` that the block one `step` away has as ghosts.
    pub(super) fn core_for(&self, index: u32, step: i8) -> Range<i64> {
        let (other, wrap) = self.step(index, step).expect("the block has that neighbour");
        let theirs = self.ghosts_toward(other, -step);
        let shift = i64::from(wrap) * self.period();
        theirs.start + shift..theirs.end + shift
    }

    /// Returns the blocks whose cores hold any of these `points` of the domain.
    pub(super) fn owners(&self, points: Range<i64>) -> Range<i64> {
        let first = self.lowest_owner(points.start);
        let mut end = self.lowest_owner(points.end - 1) + 1;
        // The last point may lie on a shared face.
        if end < self.division_count && self.core(end).start < points.end {
            end += 1;
        }
        first.into()..end.into()
    }
}

impl<C: Coordinate> Axis<C> {
    pub(super) fn is_valid(&self) -> bool {
        [self.min, self.max, self.ghost].into_iter().all(C::is_moderate)
            && self.min + C::POINT <= self.max
            && self.ghost >= C::default()
            && (!self.periodic || self.period() > C::default())
    }

    pub(super) fn span(&self) -> C {
        self.max - self.min
    }

    /// Returns how far a block's core reaches into the next block.
    fn overlap(&self) -> C {
        if self.shared_face { C::POINT } else { C::default() }
    }

    /// Returns the distance after which a periodic axis repeats. With shared faces, its last point
    /// is its first point again.
    fn period(&self) -> C {
        self.span() - self.overlap()
    }

    /// Returns whether each of `count` blocks would have a cell of its own.
    pub(super) fn has_room_for(&self, count: u32) -> bool {
        count == 1 || C::cut(self.period(), 1, count) > C::default()
    }

    /// Returns whether the ghosts of each of `count` blocks would lie in the adjacent blocks.
    pub(super) fn keeps_ghosts_adjacent(&self, count: u32) -> bool {
        (count <= 2 && !self.periodic) || self.ghost <= C::cut(self.period(), 1, count)
    }

    fn cut(&self, index: u32) -> C {
        // Rounding must not move the end of the last block.
        if index == self.division_count {
            return self.max;
        }
        self.min + C::cut(self.span(), index, self.division_count)
    }

    pub(super) fn core(&self, index: u32) -> Range<C> {
        self.clamp(self.cut(index)..self.cut(index + 1) + self.overlap())
    }

    pub(super) fn with_ghosts(&self, index: u32) -> Range<C> {
        let core = self.core(index);
        let grown = core.start - self.ghost..core.end + self.ghost;
        if self.periodic { grown } else { self.clamp(grown) }
    }

    fn clamp(&self, range: Range<C>) -> Range<C> {
        let start = if range.start < self.min { self.min } else { range.start };
        start..if range.end > self.max { self.max } else { range.end }
    }

    /// Returns the block `offset` places from `index`, and the periodic boundary crossed on the
    /// way.
    pub(super) fn step(&self, index: u32, offset: i8) -> Option<(u32, i8)> {
        let place = i64::from(index) + i64::from(offset);
        let count = i64::from(self.division_count);
        let wrap = place.div_euclid(count).signum() as i8;
        (wrap == 0 || self.periodic).then_some((place.rem_euclid(count) as u32, wrap))
    }

    /// Moves `point` into the domain if the axis is periodic; `None` if it stays outside.
    fn fold(&self, mut point: C) -> Option<C> {
        let is_outside = point < self.min || point >= self.min + self.period();
        if self.periodic && point.is_moderate() && is_outside {
            point = self.min + (point - self.min).modulo(self.period());
            // The sum may round past the end.
            point = self.clamp(point..point).end;
        }
        holds(&(self.min..self.max), point).then_some(point)
    }

    /// Returns the lowest block whose core holds `point`.
    pub(super) fn locate(&self, point: C) -> Option<u32> {
        self.fold(point).map(|point| self.lowest_owner(point))
    }

    /// Returns the lowest block whose core holds `point`, which must lie in the domain.
    fn lowest_owner(&self, point: C) -> u32 {
        let (mut low, mut high) = (0, self.division_count - 1);
        while low < high {
            let middle = low + (high - low) / 2;
            if point + C::POINT <= self.core(middle).end {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        low
    }

    /// Returns the blocks that hold `point` in their core or ghosts. A block may appear more than
    /// once.
    pub(super) fn holders(self, point: C) -> impl Iterator<Item = u32> {
        let found = self.fold(point).zip(self.locate(point));
        // A point on a face can touch the ghosts of the block after the next.
        (-2..=2).filter_map(move |offset| {
            let (point, home) = found?;
            let (index, wrap) = self.step(home, offset)?;
            let image = match wrap {
                0 => point,
                1.. => point - self.period(),
                _ => point + self.period(),
            };
            holds(&self.with_ghosts(index), image).then_some(index)
        })
    }
}
