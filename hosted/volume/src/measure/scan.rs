//! Adds up the runs of one box as parts of objects.

use bytemuck::{Pod, cast_slice};
use gabion::Result;
use gabion_accel::Sample;
use gabion_accel::steps::find_run_ends;
use hashbrown::HashMap;

use super::Space;
use super::part::Part;
use super::voxel_run::VoxelRun;
use crate::buffer::Buffer;
use crate::dtype::with_sample;
use crate::engine::{Stream, TaskReader, Tiling};
use crate::error::argument;
use crate::job::Job;
use crate::region::{Region, Shape, X, Y, spatial, voxel_count};

/// Longer runs are cut, so that their sums fit 64 bits.
pub(super) const MAX_RUN_LEN: usize = 1 << 14;
/// The memory that the index takes for each part.
const INDEX_BYTES: usize = 48;

/// What a scan takes for each part that it holds: the part, its index, and its copy in a message.
pub(super) const HELD_PART_BYTES: u64 = (2 * size_of::<Part>() + INDEX_BYTES) as u64;

/// Returns what a scan takes for a `task` besides its parts: a batch of each input, and one
/// stretch.
pub(super) fn scanning_bytes(inputs: &[Stream], task: Shape, batch_depth: u64) -> u64 {
    let input_bytes: usize = inputs.iter().map(|input| input.metadata.dtype.bytes()).sum();
    let batch_bytes = voxel_count(&[batch_depth, task[Y], task[X], input_bytes as u64]);
    // A voxel of a stretch may end a run, and has a value and the two terms of its square.
    let voxel_bytes = size_of::<u32>() + size_of::<[f64; 3]>();
    let stretch_bytes = MAX_RUN_LEN * voxel_bytes;
    batch_bytes.saturating_add(stretch_bytes as u64)
}

/// The parts that a box has not yet handed on.
struct Parts<'a> {
    space: &'a Space,
    parts: Vec<Part>,
    /// For each key, its latest part.
    indices: HashMap<u64, u32>,
    hand_on: &'a mut dyn FnMut(&[Part]) -> Result<()>,
}

impl Parts<'_> {
    /// Returns the part that a `run` of the label with this `key` is added to. A part has no gap
    /// along a periodic axis, so that it lies wholly on one side of wherever its object is cut.
    #[inline(always)]
    fn of(&mut self, key: u64, run: &VoxelRun) -> Result<&mut Part> {
        if let Some(&index) = self.indices.get(&key) {
            let own = &self.parts[index as usize].geometry;
            let starts = run.starts();
            let stops = run.stops();
            let leaves_gap = |axis: usize| {
                self.space.periodic[axis]
                    && (starts[axis] > own.stops[axis] || stops[axis] < own.starts[axis])
            };
            if !(0..3).any(leaves_gap) {
                return Ok(&mut self.parts[index as usize]);
            }
        }
        self.start(key)
    }

    fn start(&mut self, key: u64) -> Result<&mut Part> {
        if self.parts.len() == self.parts.capacity() {
            self.flush()?;
        }
        self.indices.insert(key, self.parts.len() as u32);
        Ok(self.parts.push_mut(Part::empty(key)))
    }

    fn flush(&mut self) -> Result<()> {
        if !self.parts.is_empty() {
            (self.hand_on)(&self.parts)?;
        }
        self.parts.clear();
        self.indices.clear();
        Ok(())
    }
}

/// A stretch of a row of at most [`MAX_RUN_LEN`] voxels.
#[derive(Default)]
struct Stretch {
    /// The place of its first voxel.
    corner: [u64; 3],
    run_ends: Vec<u32>,
    /// Its intensities, as one of these. Both are empty if there are none.
    integers: Vec<i32>,
    reals: Vec<f64>,
    terms: Vec<f64>,
}

impl Stretch {
    fn set_intensities<T: Sample + Pod>(&mut self, job: &Job<'_>, values: &[T], is_integer: bool) {
        if !is_integer {
            self.reals.resize(values.len(), 0.0);
            return job.kernels.convert(values, &mut self.reals);
        }
        self.integers.resize(values.len(), 0);
        let zero_key = T::default().to_key() as i32;
        let pairs = self.integers.iter_mut().zip(values);
        job.kernels.vectorize(
            #[inline(always)]
            move || {
                for (integer, value) in pairs {
                    *integer = (value.to_key() as i32).wrapping_sub(zero_key);
                }
            },
        );
    }

    fn add_runs<T: Sample + Pod>(
        &mut self,
        job: &Job<'_>,
        labels: &[T],
        surfaces: &[u32],
        parts: &mut Parts<'_>,
    ) -> Result<()> {
        self.run_ends.resize(labels.len(), 0);
        let run_count = find_run_ends(job.kernels, labels, &mut self.run_ends);
        let ([z, y, x], mut start) = (self.corner, 0);
        for &end in &self.run_ends[..run_count] {
            let (label, range) = (labels[start], start..end as usize);
            start = range.end;
            if label == T::default() {
                continue;
            }
            let run = VoxelRun { z, y, xs: x + range.start as u64..x + range.end as u64 };
            let part = parts.of(label.to_key(), &run)?;
            if part.geometry.size == 0 && label.to_f64().fract() != 0.0 {
                let problem = format!("labels are whole numbers, and one is {}", label.to_f64());
                return Err(argument(problem));
            }
            part.geometry
                .add_run(&run, surfaces[range.clone()].iter().copied().map(u64::from).sum());
            if let Some(values) = self.integers.get(range.clone()) {
                part.intensity.add_integers(&run, values);
            } else if let Some(values) = self.reals.get(range) {
                part.intensity.add_reals(job.kernels, &run, values, &mut self.terms);
            }
        }
        Ok(())
    }
}

/// Gives `hand_on` the parts of the box `task`, `part_count` at a time. `inputs` are the labels,
/// their shares of the surface, and perhaps the intensities.
pub(super) fn scan(
    job: &Job<'_>,
    inputs: &[Stream],
    tiling: &Tiling,
    task: &Region,
    space: &Space,
    part_count: usize,
    hand_on: &mut dyn FnMut(&[Part]) -> Result<()>,
) -> Result<()> {
    let open = |input| (TaskReader::new(job, input, tiling), Buffer::default());
    let mut readers = Vec::from_iter(inputs.iter().map(open));
    let mut parts =
        Parts { space, parts: Vec::with_capacity(part_count), indices: HashMap::new(), hand_on };
    let mut stretch = Stretch::default();
    for batch in tiling.batches(task) {
        for ((reader, bytes), input) in readers.iter_mut().zip(inputs) {
            bytes.resize(batch.len() * input.metadata.dtype.bytes());
            reader.read(&batch, bytes)?;
        }
        let [first_z, first_y, first_x] = spatial(&batch.corner());
        let [_, height, width] = spatial(&batch.shape());
        for row in 0..batch.len() / width {
            for x in (0..width).step_by(MAX_RUN_LEN) {
                let range = row * width + x..row * width + width.min(x + MAX_RUN_LEN);
                let [z, y] = [row / height, row % height].map(|place| place as u64);
                stretch.corner = [first_z + z, first_y + y, first_x + x as u64];
                if let Some((_, bytes)) = readers.get(2) {
                    let dtype = inputs[2].metadata.dtype;
                    with_sample!(dtype, T => {
                        let values = &cast_slice::<u8, T>(bytes)[range.clone()];
                        stretch.set_intensities(job, values, dtype.bytes() <= 2);
                    });
                }
                let surfaces = &cast_slice(&readers[1].1)[range.clone()];
                with_sample!(inputs[0].metadata.dtype, T => {
                    let labels = &cast_slice::<u8, T>(&readers[0].1)[range];
                    stretch.add_runs(job, labels, surfaces, &mut parts)?;
                });
            }
        }
        job.advance(batch.len())?;
    }
    parts.flush()
}
