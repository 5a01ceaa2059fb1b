//! Steps in which each voxel depends only on the voxels near it.

use std::fmt::Debug;
use std::sync::Arc;

use gabion::Result;

use super::deep::{self, DeepReader};
use super::estimate::{Estimate, Footprint, ROW_NS};
use super::ring::Ring;
use super::stencil::Cost;
use super::{Reader, Stencil, Stream, Tile, Window};
use crate::Metadata;
use crate::buffer::Buffer;
use crate::job::Job;
use crate::region::{one_frame, spatial, voxel_count};

/// A step in which each voxel of the result depends only on the input near it.
///
/// The engine reads the halo, applies the edge mode, loops over time points and channels, and fuses
/// the step with those around it. For the result to be the same in any tiles, a voxel must not
/// depend on where its tile starts or ends. A step always sees three axes; [`Stencil::halo`] says
/// what that means for a volume with fewer.
///
/// ```
/// use gabion_volume::{Dtype, LocalStep, Metadata, Stencil, Tile, Window};
///
/// /// The absolute difference from the next voxel along x.
/// #[derive(Debug)]
/// struct Edges;
///
/// impl LocalStep for Edges {
///     fn name(&self) -> &str {
///         "edges"
///     }
///
///     fn stencil(&self, input: &Metadata) -> gabion::Result<Stencil> {
///         if input.dtype() != Dtype::U8 {
///             return Err(gabion::Error::other("edges needs uint8"));
///         }
///         Ok(Stencil::new(Dtype::U8).halo([0, 0, 1]))
///     }
///
///     fn apply(&self, inputs: &[Window], output: &mut Tile, _: &mut [u8]) -> gabion::Result<()> {
///         let [depth, height, _] = output.shape();
///         for z in 0..depth {
///             for y in 0..height {
///                 let row = inputs[0].row::<u8>(z, y);
///                 for (x, voxel) in output.row_mut::<u8>(z, y).iter_mut().enumerate() {
///                     *voxel = row[x + 1].abs_diff(row[x + 2]);
///                 }
///             }
///         }
///         Ok(())
///     }
/// }
///
/// # use gabion_volume::{Input, Output, Runtime, Volume};
/// # let folder = tempfile::tempdir()?;
/// # let (raw, out) = (folder.path().join("in.raw"), folder.path().join("out.raw"));
/// std::fs::write(&raw, [1, 5, 2])?;
/// let volume = Volume::open(Input::new(&raw).shape([3]).dtype(Dtype::U8)).then(Edges);
/// volume.write(&Runtime::new(&gabion::World::from_env()?), &Output::new(&out))?;
/// assert_eq!(std::fs::read(&out)?, [4, 3, 0]);
/// # Ok::<(), gabion::Error>(())
/// ```
pub trait LocalStep: Debug + Send + Sync {
    /// Returns the step's name in errors and plans. The step's `Debug` text must show all its
    /// options, because that decides whether a run may [resume](crate::Output::resume).
    fn name(&self) -> &str;

    /// Says which type the step makes of this `input`, and how far it reaches.
    ///
    /// # Errors
    /// If its options do not suit the input.
    fn stencil(&self, input: &Metadata) -> Result<Stencil>;

    /// Returns the memory that [`apply`](Self::apply) needs for a tile of this `shape`. It must not
    /// shrink as the shape grows.
    fn scratch_bytes(&self, shape: [u64; 3]) -> u64 {
        let _ = shape;
        0
    }

    /// Sets every voxel of `output`. The first of `inputs` is the volume that the step follows.
    /// `scratch` starts on a cache line, and holds no particular values. Many threads call this at
    /// once.
    ///
    /// # Errors
    /// Any error ends the run.
    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, scratch: &mut [u8])
    -> Result<()>;
}

/// A local step on its inputs.
#[derive(Clone)]
pub(super) struct AppliedStep {
    pub(super) step: Arc<dyn LocalStep>,
    pub(super) stencil: Stencil,
    pub(super) inputs: Vec<Stream>,
}

impl AppliedStep {
    /// Applies `step` to `inputs`, which all have the same shape. Also returns the metadata of the
    /// result.
    pub(super) fn new(step: Arc<dyn LocalStep>, inputs: Vec<Stream>) -> Result<(Self, Metadata)> {
        let input = &inputs[0].metadata;
        let stencil = step.stencil(input)?;
        stencil.check(input)?;
        let metadata = stencil.result(input);
        Ok((Self { step, stencil, inputs }, metadata))
    }

    pub(super) fn has_depth_halo(&self) -> bool {
        self.stencil.halo[0] > 0 || self.inputs.iter().any(Stream::has_depth_halo)
    }

    /// Returns the footprint on its inputs of a task with this `footprint` on its result.
    fn input_footprint(&self, footprint: &Footprint) -> Footprint {
        let Stencil { halo, factor, .. } = self.stencil;
        footprint.widened(factor, halo, self.inputs[0].metadata.full_shape())
    }

    /// Returns how many planes the step computes at a time.
    fn batch_depth(&self, footprint: &Footprint) -> u64 {
        if self.stencil.is_array_function() {
            return deep::layer_depth(footprint, &self.stencil);
        }
        let [depth, height, width] = spatial(&footprint.extent);
        let Stencil { halo, factor, .. } = self.stencil;
        let window = [factor[0], height * factor[1] + 2 * halo[1], width * factor[2] + 2 * halo[2]];
        super::estimate::batch_depth(voxel_count(&window), self.has_depth_halo()).min(depth)
    }

    pub(super) fn estimate(&self, footprint: &Footprint) -> Estimate {
        let [times, channels, depth, height, width] = footprint.extent;
        let batch = [self.batch_depth(footprint), height, width];
        let mut total = if let Cost::ArrayFunction(cost) = self.stencil.cost {
            deep::estimate(self, cost, footprint)
        } else {
            let row_count = voxel_count(&[times, channels, depth, height]) as f64;
            let cost_ns = row_count * (ROW_NS + width as f64 * self.stencil.voxel_ns());
            Estimate::new(self.step.scratch_bytes(batch), cost_ns).times_memory(times * channels)
        };
        let input_footprint = self.input_footprint(footprint);
        for input in &self.inputs {
            total = total + Ring::estimate(input, &self.stencil, batch, &input_footprint);
        }
        total
    }

    pub(super) fn reader<'a>(
        &'a self,
        job: &'a Job<'_>,
        footprint: &Footprint,
    ) -> Box<dyn Reader + 'a> {
        let batch_depth = self.batch_depth(footprint);
        let input_footprint = self.input_footprint(footprint);
        let ring = |input| Ring::new(job, input, &self.stencil, batch_depth, input_footprint);
        let rings = self.inputs.iter().map(ring).collect();
        if self.stencil.is_array_function() {
            return Box::new(DeepReader::new(job, self, rings, footprint));
        }
        Box::new(StepReader {
            job,
            step: &*self.step,
            batch_depth,
            rings,
            scratch: Buffer::default(),
        })
    }
}

struct StepReader<'a> {
    job: &'a Job<'a>,
    step: &'a dyn LocalStep,
    batch_depth: u64,
    rings: Vec<Ring<'a>>,
    scratch: Buffer,
}

impl Reader for StepReader<'_> {
    fn read(&mut self, tile: &mut Tile<'_>) -> Result<()> {
        for batch in tile.region.tiles(one_frame([self.batch_depth, u64::MAX, u64::MAX])) {
            self.job.check()?;
            let windows = self.rings.iter_mut().map(|ring| ring.window(&batch));
            let windows = Result::<Vec<_>>::from_iter(windows)?;
            self.scratch.resize(self.step.scratch_bytes(spatial(&batch.extent())) as usize);
            self.step.apply(&windows, &mut tile.part(batch), &mut self.scratch)?;
        }
        Ok(())
    }
}
