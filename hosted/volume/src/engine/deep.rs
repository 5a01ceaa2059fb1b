//! Runs a step that is a [function of whole arrays](Stencil::array_function).
//!
//! Such a step also computes its halo, so the thin batches that the engine streams would waste most
//! of its work. It gets *deep tiles*: boxes that are about as deep as they are wide. One layer of
//! them is computed at a time, and is kept until the batches have passed through it.

use std::array::from_fn;

use gabion::Result;

use super::estimate::{CACHE_BYTES, CACHE_MISS_NS, Estimate, Footprint};
use super::local::AppliedStep;
use super::ring::Ring;
use super::stencil::ArrayCost;
use super::{Reader, Stencil, Tile};
use crate::buffer::Buffer;
use crate::job::Job;
use crate::region::{Region, Z, one_frame, spatial, strides, tile_counts, voxel_count};
use crate::strided::{self, Strided};

/// The planner chooses among these limits on the voxels of a deep tile.
pub(super) const TILE_LENS: [u64; 5] = [2 << 20, 16 << 20, 1 << 20, 256 << 10, 32 << 10];

/// The time of a call of the step, besides the time for its voxels.
const CALL_NS: f64 = 30_000.0;
/// A call on more voxels than this keeps a cancellation waiting, so it counts as slower.
const MAX_USUAL_WINDOW_LEN: u64 = 4 << 20;
const LARGE_WINDOW_PENALTY: f64 = 1.5;

/// Cuts the tasks of a `footprint` into equal tiles, so that those have little halo.
fn tile_shape(footprint: &Footprint, halo: [u64; 3]) -> [u64; 3] {
    let extent = spatial(&footprint.extent).map(|len| len.max(1));
    let (mut counts, mut shape) = ([1u64; 3], extent);
    while voxel_count(&shape) > footprint.tile_len {
        let halo_share = |&axis: &usize| halo[axis] as f64 / shape[axis] as f64;
        let long_axes = (0..3).filter(|&axis| shape[axis] > 1);
        let axis = long_axes.min_by(|a, b| halo_share(a).total_cmp(&halo_share(b)));
        let axis = axis.expect("a tile of one voxel is within any limit");
        counts[axis] += counts[axis].div_ceil(4);
        shape[axis] = extent[axis].div_ceil(counts[axis]);
    }
    // The first cuts across a plane are coarse, so a thinner tile with one cut less may be better.
    let mut best = shape;
    for fewer in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        let [height, width] =
            [1, 2].map(|axis| extent[axis].div_ceil((counts[axis] - fewer[axis - 1]).max(1)));
        let max_depth = footprint.tile_len / height.saturating_mul(width);
        if max_depth > 0 {
            let other = [extent[0].div_ceil(extent[0].div_ceil(max_depth)), height, width];
            if overhead(other, halo) < overhead(best, halo) {
                best = other;
            }
        }
    }
    best
}

/// Returns the voxels of the window of a `tile`.
fn window_len(tile: [u64; 3], halo: [u64; 3]) -> u64 {
    voxel_count(&from_fn::<_, 3, _>(|axis| tile[axis] + 2 * halo[axis]))
}

/// Returns how many times its own voxels a `tile` computes.
fn overhead(tile: [u64; 3], halo: [u64; 3]) -> f64 {
    window_len(tile, halo) as f64 / voxel_count(&tile) as f64
}

/// Returns how many planes a layer of tiles has.
pub(super) fn layer_depth(footprint: &Footprint, stencil: &Stencil) -> u64 {
    tile_shape(footprint, stencil.halo)[0]
}

/// Estimates what the step itself takes for one task, with the layer of its result.
pub(super) fn estimate(applied: &AppliedStep, cost: ArrayCost, footprint: &Footprint) -> Estimate {
    let AppliedStep { step, stencil, .. } = applied;
    let [times, channels, _, height, width] = footprint.extent;
    let tile = tile_shape(footprint, stencil.halo);
    let window_len = window_len(tile, stencil.halo);
    let call_bytes = window_len.saturating_mul(cost.voxel_bytes);
    let mut call_ns = CALL_NS + cost.voxel_ns * window_len as f64;
    if call_bytes > CACHE_BYTES {
        call_ns += CACHE_MISS_NS * call_bytes as f64;
    }
    if window_len > MAX_USUAL_WINDOW_LEN {
        call_ns *= LARGE_WINDOW_PENALTY;
    }
    let call_count = voxel_count(&tile_counts(footprint.extent, one_frame(tile)));
    let layer_bytes = voxel_count(&[tile[0], height, width, stencil.dtype.bytes() as u64]);
    let kept = Estimate::new(layer_bytes.saturating_add(step.scratch_bytes(tile)), 0.0);
    kept.times_memory(times * channels) + Estimate::new(call_bytes, call_ns * call_count as f64)
}

pub(super) struct DeepReader<'a> {
    job: &'a Job<'a>,
    applied: &'a AppliedStep,
    tile_shape: [u64; 3],
    rings: Vec<Ring<'a>>,
    scratch: Buffer,
    /// The layer that has been computed last. `voxels` holds its voxels.
    layer: Option<Region>,
    voxels: Buffer,
}

impl<'a> DeepReader<'a> {
    pub(super) fn new(
        job: &'a Job<'a>,
        applied: &'a AppliedStep,
        rings: Vec<Ring<'a>>,
        footprint: &Footprint,
    ) -> Self {
        let tile_shape = tile_shape(footprint, applied.stencil.halo);
        let (scratch, voxels) = Default::default();
        Self { job, applied, tile_shape, rings, scratch, layer: None, voxels }
    }

    /// Makes sure that the layer has the plane `z` of `region`, and returns the layer.
    fn layer_with(&mut self, region: &Region, z: u64) -> Result<Region> {
        if let Some(layer) = &self.layer
            && layer.0[Z].contains(&z)
            && *layer == region.with(Z, layer.0[Z].clone())
        {
            return Ok(layer.clone());
        }
        let depth = self.applied.inputs[0].metadata.full_shape()[Z];
        let layer = region.with(Z, z..depth.min(z + self.tile_shape[0]));
        self.layer = None;
        self.compute(&layer)?;
        self.layer = Some(layer.clone());
        Ok(layer)
    }

    fn compute(&mut self, layer: &Region) -> Result<()> {
        let AppliedStep { step, stencil, .. } = self.applied;
        let windows =
            Result::<Vec<_>>::from_iter(self.rings.iter_mut().map(|ring| ring.window(layer)))?;
        self.voxels.resize(layer.len() * stencil.dtype.bytes());
        let mut output = Tile::dense(&mut self.voxels, stencil.dtype, layer.clone());
        // A layer at the far edge is smaller than the others, and is cut evenly by itself.
        let extent = layer.extent();
        let counts = tile_counts(layer.extent(), one_frame(self.tile_shape));
        for tile in layer.tiles(tile_counts(extent, counts)) {
            self.job.check()?;
            // The places of the tile and its halo in the windows of the layer.
            let [rows, columns] = [1, 2].map(|axis| {
                let (own, first) = (&tile.0[Z + axis], layer.0[Z + axis].start);
                (own.start - first) as usize..(own.end - first + 2 * stencil.halo[axis]) as usize
            });
            let parts = windows.iter().map(|window| window.part(rows.clone(), columns.clone()));
            self.scratch.resize(step.scratch_bytes(spatial(&tile.extent())) as usize);
            step.apply(&Vec::from_iter(parts), &mut output.part(tile), &mut self.scratch)?;
        }
        Ok(())
    }
}

impl Reader for DeepReader<'_> {
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        let mut z = tile.region.0[Z].start;
        let voxel_bytes = tile.dtype.bytes();
        while z < tile.region.0[Z].end {
            let layer = self.layer_with(&tile.region, z)?;
            let planes = tile.region.with(Z, z..layer.0[Z].end.min(tile.region.0[Z].end));
            z = planes.0[Z].end;
            let strides = strides(layer.shape());
            let offset = layer.offset_of(planes.corner(), strides) * voxel_bytes;
            let from = Strided { bytes: &self.voxels[offset..], strides };
            strided::copy(planes.shape(), voxel_bytes, from, tile.part(planes).strided());
        }
        Ok(())
    }
}
