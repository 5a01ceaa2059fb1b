//! A box of another stream, perhaps without some of its axes.

use std::array::from_fn;
use std::ops::Range;

use gabion::Result;

use super::estimate::{Estimate, Footprint};
use super::{Reader, Stream, Tile};
use crate::job::Job;
use crate::region::{C, Region, Shape, T, X, Y, Z, one_frame};

/// How a part lies in its whole.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) corner: Shape,
    /// The stride along time and along the channels.
    pub(crate) frame_steps: [u64; 2],
    /// The stride along z. If it is not one, all axes in space are kept.
    pub(crate) plane_step: u64,
    /// For each axis of the whole, the axis of the part that runs along it, if any does. Axes keep
    /// their order, and only those in space move.
    pub(crate) slots: [Option<usize>; 5],
}

impl Placement {
    /// Creates the placement of a box that starts at `corner`, and keeps all axes.
    pub(crate) fn at(corner: Shape) -> Self {
        Self { corner, frame_steps: [1; 2], plane_step: 1, slots: from_fn(Some) }
    }
}

/// A box of the stream `whole`. If that has one time point or channel, it serves each of the
/// part's.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) whole: Stream,
    pub(super) placement: Placement,
}

impl Part {
    /// Returns the footprint on the whole of tasks with this `footprint` on the part.
    fn whole_footprint(&self, footprint: &Footprint) -> Footprint {
        let Placement { corner, frame_steps, plane_step, slots } = self.placement;
        let mut whole = footprint.rearranged(slots).with_frame_steps(frame_steps).shifted(corner);
        // Planes that lie apart are read one by one.
        if plane_step > 1 {
            whole.extent[Z] = 1;
        }
        whole
    }

    pub(super) fn estimate(&self, footprint: &Footprint) -> Estimate {
        let mut estimate = self.whole.estimate(&self.whole_footprint(footprint));
        if self.placement.plane_step > 1 {
            estimate.cost_ns *= footprint.extent[Z] as f64;
        }
        estimate
    }

    pub(super) fn input_chunk(&self) -> Shape {
        let mut input_chunk = [1; 5];
        for (slot, len) in self.placement.slots.into_iter().zip(self.whole.input_chunk()) {
            if let Some(slot) = slot {
                input_chunk[slot] = len;
            }
        }
        input_chunk
    }

    pub(super) fn reader<'a>(
        &'a self,
        job: &'a Job<'_>,
        footprint: &Footprint,
    ) -> Box<dyn Reader + 'a> {
        let whole = self.whole.reader(job, &self.whole_footprint(footprint));
        Box::new(PartReader { part: self, whole })
    }

    /// Returns where a `region` of one frame of the part lies in the whole. Where planes are left
    /// out, it has one.
    fn region_in_whole(&self, region: &Region) -> Region {
        let Placement { corner, frame_steps, plane_step, slots } = self.placement;
        let mut ranges = slots.map(|slot| slot.map_or(0..1, |slot| region.0[slot].clone()));
        let whole_shape = self.whole.metadata.full_shape();
        for axis in [T, C] {
            let is_repeated = whole_shape[axis] == 1;
            let index = if is_repeated { 0 } else { ranges[axis].start * frame_steps[axis] };
            ranges[axis] = index..index + 1;
        }
        let Range { start, end } = ranges[Z];
        ranges[Z] = start * plane_step..start * plane_step + end - start;
        Region(ranges).shifted(corner)
    }
}

struct PartReader<'a> {
    part: &'a Part,
    whole: Box<dyn Reader + 'a>,
}

impl Reader for PartReader<'_> {
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        if self.part.placement.plane_step == 1 {
            return self.read_box(tile);
        }
        for plane in tile.region.tiles(one_frame([1, u64::MAX, u64::MAX])) {
            self.read_box(&mut tile.part(plane))?;
        }
        Ok(())
    }
}

impl PartReader<'_> {
    fn read_box(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        let region = self.part.region_in_whole(&tile.region);
        let shape = region.shape();
        let strides = tile.strides();
        let slots = self.part.placement.slots;
        // An axis that is dropped has one place, so any stride serves it.
        let row_stride = slots[Y].map_or(shape[X], |slot| strides[slot]);
        let plane_stride = slots[Z].map_or(shape[Y] * row_stride, |slot| strides[slot]);
        let (bytes, dtype) = (&mut *tile.bytes, tile.dtype);
        self.whole.read(&mut Tile { bytes, dtype, region, plane_stride, row_stride })
    }
}
