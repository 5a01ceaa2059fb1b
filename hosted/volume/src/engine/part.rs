//! A box of another stream, perhaps without some of its axes.

use std::array::from_fn;

use gabion::Result;

use super::estimate::Footprint;
use super::{Reader, Stream, Tile};
use crate::job::Job;
use crate::region::{C, Region, Shape, T, X, Y, Z};

/// How a part lies in its whole.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) corner: Shape,
    /// Every how many time points and channels one is taken.
    pub(crate) frame_steps: [u64; 2],
    /// For each axis of the whole, the axis of the part that runs along it, if any does. Axes keep
    /// their order, and only those in space move.
    pub(crate) slots: [Option<usize>; 5],
}

impl Placement {
    /// Creates the placement of a box that starts at `corner`, and keeps all axes.
    pub(crate) fn at(corner: Shape) -> Self {
        Self { corner, frame_steps: [1; 2], slots: from_fn(Some) }
    }
}

/// Where the whole has one time point or channel, that serves each of the part's.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) whole: Stream,
    pub(super) placement: Placement,
}

impl Part {
    /// The footprint on the whole of tasks with this `footprint` on the part.
    pub(super) fn whole_footprint(&self, footprint: &Footprint) -> Footprint {
        let Placement { corner, frame_steps, slots } = self.placement;
        footprint.rearranged(slots).with_frame_steps(frame_steps).shifted(corner)
    }

    pub(super) fn grain(&self) -> Shape {
        let mut grain = [1; 5];
        for (slot, len) in self.placement.slots.into_iter().zip(self.whole.grain()) {
            if let Some(slot) = slot {
                grain[slot] = len;
            }
        }
        grain
    }

    pub(super) fn reader<'a>(
        &'a self,
        job: &'a Job<'_>,
        footprint: &Footprint,
    ) -> Box<dyn Reader + 'a> {
        let whole = self.whole.reader(job, &self.whole_footprint(footprint));
        Box::new(PartReader { part: self, whole })
    }

    /// Where a `region` of one frame of the part lies in the whole.
    fn region_in_whole(&self, region: &Region) -> Region {
        let Placement { corner, frame_steps, slots } = self.placement;
        let mut ranges = slots.map(|slot| slot.map_or(0..1, |slot| region.0[slot].clone()));
        let whole_shape = self.whole.metadata.full_shape();
        for axis in [T, C] {
            let is_repeated = whole_shape[axis] == 1;
            let index = if is_repeated { 0 } else { ranges[axis].start * frame_steps[axis] };
            ranges[axis] = index..index + 1;
        }
        Region(ranges).shifted(corner)
    }
}

struct PartReader<'a> {
    part: &'a Part,
    whole: Box<dyn Reader + 'a>,
}

impl Reader for PartReader<'_> {
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        let region = self.part.region_in_whole(&tile.region);
        let (shape, strides, slots) = (region.shape(), tile.strides(), self.part.placement.slots);
        // An axis that is dropped has one place, so any stride serves it.
        let row_stride = slots[Y].map_or(shape[X], |slot| strides[slot]);
        let plane_stride = slots[Z].map_or(shape[Y] * row_stride, |slot| strides[slot]);
        let (bytes, dtype) = (&mut *tile.bytes, tile.dtype);
        self.whole.read(&mut Tile { bytes, dtype, region, plane_stride, row_stride })
    }
}
