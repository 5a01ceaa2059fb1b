//! A picture of the three slices through the middle of a volume. Values are grey. Labels are in
//! colour, over the grey of the volume that they were made from.
//!
//! Each slice is read in a small pass of its own, so a picture can be made of any stream.

mod picture;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion::Result;
use parking_lot::Mutex;

pub(crate) use self::picture::Picture;
use self::picture::{PANEL_AXES, Sample};
use crate::buffer::Buffer;
use crate::chain::{ALL_VOXELS, Operation, Walk};
use crate::engine::{Demand, Estimate, Stream, TaskReader, Tiling, run_tasks};
use crate::format::require_png;
use crate::job::Job;
use crate::region::{Region, X, Y, Z, one_frame, spatial, strides, voxel_count};
use crate::{Metadata, Step, Volume};

/// The memory of a sample on its rank, and on its way to rank 0.
const SAMPLE_BYTES: u64 = 64;

/// A step that also draws its result.
#[derive(Debug)]
struct Previewed {
    step: Step,
    path: PathBuf,
}

impl Step {
    /// Makes this step also draw its result over its input, as a PNG file at `path`.
    #[must_use]
    pub fn with_preview(self, path: impl Into<PathBuf>) -> Self {
        Self(Arc::new(Previewed { step: self, path: path.into() }))
    }
}

impl Operation for Previewed {
    fn name(&self) -> &str {
        self.step.0.name()
    }

    fn side_inputs(&self) -> Vec<&Volume> {
        self.step.0.side_inputs()
    }

    fn input_need(&self, _: u64) -> u64 {
        ALL_VOXELS
    }

    fn apply(&self, walk: &mut Walk<'_>, input: Stream) -> Result<Stream> {
        let result = self.step.0.apply(walk, input.clone())?;
        draw(walk, &self.path, &result, &input)?;
        Ok(result)
    }
}

/// Draws the first time point and channel of `result` into the file at `path`. *Collective.*
pub(crate) fn draw(
    walk: &mut Walk<'_>,
    path: &Path,
    result: &Stream,
    input: &Stream,
) -> Result<()> {
    require_png(path)?;
    let file = walk.side_file(path);
    let picture = paint(walk, result, input)?;
    match file {
        Some(file) => walk.planner.job.at_head(|| file.write_at(0, &picture.encode()?)),
        None => Ok(()),
    }
}

/// Gives rank 0 the picture of the first time point and channel of `result`. *Collective.*
pub(crate) fn paint(walk: &mut Walk<'_>, result: &Stream, input: &Stream) -> Result<Picture> {
    result.metadata.require_named_axes()?;
    let is_labels = result.metadata.is_labels;
    let mut picture = Picture::new(&result.metadata);
    let mut read_panels = |picture: &Picture, stream: &Stream, is_labels: bool| {
        let read = |panel| Slice::new(picture, stream, panel, is_labels).read(walk);
        (0..picture.panel_count).map(read).collect::<Result<Vec<_>>>()
    };
    let grey = if is_labels { input } else { result };
    picture.paint_values(&read_panels(&picture, grey, false)?, is_labels);
    if is_labels {
        picture.paint_labels(&read_panels(&picture, result, true)?);
    }
    Ok(picture)
}

/// The slice of a stream that one panel shows.
struct Slice {
    stream: Stream,
    panel: usize,
    /// For each of the panel's rows and columns, the voxel behind it.
    places: [Vec<u64>; 2],
    is_labels: bool,
}

impl Slice {
    fn new(picture: &Picture, whole: &Stream, panel: usize, is_labels: bool) -> Self {
        let mut shape = spatial(&whole.metadata.full_shape());
        let places = PANEL_AXES[panel].map(|axis| picture.places(axis, shape[axis]));
        let mut corner = [0; 5];
        corner[Z + panel] = shape[panel] / 2;
        shape[panel] = 1;
        let shape = whole.metadata.contract(&one_frame(shape));
        let stream = whole.clone().part(Metadata { shape, ..whole.metadata.clone() }, corner);
        Self { stream, panel, places, is_labels }
    }

    /// Gives rank 0 the voxels that the panel shows. *Collective.*
    fn read(&self, walk: &mut Walk<'_>) -> Result<Vec<Sample>> {
        let (job, metadata) = (walk.planner.job, &self.stream.metadata);
        let distinct_counts =
            self.places.each_ref().map(|own| own.chunk_by(u64::eq).count() as u64);
        let samples_bytes = SAMPLE_BYTES * voxel_count(&distinct_counts);
        let voxel_bytes = metadata.dtype.bytes() as u64;
        let demand = Demand {
            reserved_bytes: samples_bytes / u64::from(job.world.rank_count()),
            ..Demand::new(move |task, batch_depth| {
                Estimate::new(voxel_count(&[batch_depth, task[Y], task[X], voxel_bytes]), 0.0)
            })
        };
        let inputs = std::slice::from_ref(&self.stream);
        let block_count = walk.planner.block_count;
        let run = |inputs: &[Stream], tiling: &Tiling| self.gather(job, &inputs[0], tiling);
        let samples = walk.planner.read("preview", inputs, &demand, metadata.voxel_count(), run)?;
        walk.planner.block_count = block_count;
        Ok(samples.unwrap_or_default())
    }

    fn gather(&self, job: &Job<'_>, stream: &Stream, tiling: &Tiling) -> Result<Vec<Sample>> {
        let samples = Mutex::new(Vec::new());
        run_tasks(job, tiling, 0..tiling.task_count(), |indices| {
            let mut reader = TaskReader::new(job, stream, tiling);
            let mut bytes = Buffer::default();
            for batch in indices.flat_map(|index| tiling.batches(&tiling.task_at(index))) {
                bytes.resize(batch.len() * stream.metadata.dtype.bytes());
                reader.read(&batch, &mut bytes)?;
                self.sample(&batch, &bytes, &mut samples.lock());
                job.advance(batch.len())?;
            }
            Ok(())
        })?;
        let gathered = job.world.gather(&samples.into_inner())?;
        Ok(gathered.into_iter().flatten().flatten().collect())
    }

    /// Notes the voxels of `batch` that the panel shows.
    fn sample(&self, batch: &Region, bytes: &[u8], samples: &mut Vec<Sample>) {
        let ([down, across], dtype) = (PANEL_AXES[self.panel], self.stream.metadata.dtype);
        let rows = pixel_ranges(&self.places[0], &batch.0[Z + down]);
        let columns = pixel_ranges(&self.places[1], &batch.0[Z + across]);
        let mut place = batch.corner();
        for &(down_place, rows) in &rows {
            for &(across_place, columns) in &columns {
                (place[Z + down], place[Z + across]) = (down_place, across_place);
                let voxel =
                    &bytes[batch.offset_of(place, strides(batch.shape())) * dtype.bytes()..];
                let mut value = dtype.decode(voxel, cfg!(target_endian = "big"));
                if self.is_labels && value == 0.0 {
                    continue;
                }
                if self.is_labels {
                    value = picture::hue(&voxel[..dtype.bytes()]);
                }
                samples.push(Sample { rows, columns, value });
            }
        }
    }
}

/// Lists each of `places` within `range`, with the first pixel that shows it and the one after the
/// last.
fn pixel_ranges(places: &[u64], range: &std::ops::Range<u64>) -> Vec<(u64, [u16; 2])> {
    let mut ranges = Vec::new();
    let mut first = 0;
    for alike in places.chunk_by(u64::eq) {
        let end = first + alike.len() as u16;
        if range.contains(&alike[0]) {
            ranges.push((alike[0], [first, end]));
        }
        first = end;
    }
    ranges
}
