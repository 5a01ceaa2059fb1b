//! A picture of the three slices through the middle: values in grey, and components in colour.
//!
//! The slabs note the voxels that it shows while they write their labels.

use gabion::io::File;
use gabion::{Error, Result};
use parking_lot::Mutex;

use crate::Metadata;
use crate::job::Job;
use crate::region::{Region, Z, spatial, strides};

/// The pixels of the longest axis.
const MAX_WIDTH: f64 = 384.0;
const MIN_WIDTH: f64 = 8.0;
const GAP_WIDTH: usize = 8;
const GOLDEN_TURN: f64 = 0.618_033_988_749_895;
/// The axes that run down and across the slice through each axis.
const PANEL_AXES: [[usize; 2]; 3] = [[1, 2], [0, 2], [0, 1]];
/// The pixels that a voxel is noted for, and its colour on the way to rank 0.
const SAMPLE_BYTES: u64 = 40;

/// One voxel of a slice.
struct Sample {
    /// The slice, and the first row and column that show the voxel.
    pixel: [u16; 3],
    label: u64,
    value: f64,
}

pub(super) struct Preview {
    /// For each axis, the voxel behind each pixel.
    places: [Vec<u64>; 3],
    middle: [u64; 3],
    panel_count: usize,
    samples: Mutex<Vec<Sample>>,
}

impl Preview {
    /// Voxels are drawn in proportion to their size, if that is known.
    pub(super) fn new(metadata: &Metadata) -> Self {
        let (shape, axis_count) = (spatial(&metadata.full_shape()), metadata.spatial_count());
        let usual_size =
            metadata.geometry.spacing.iter().rev().find_map(|size| *size).unwrap_or(1.0);
        let size = |axis: usize| metadata.geometry.size_from_end(2 - axis).unwrap_or(usual_size);
        let extents = [0, 1, 2].map(|axis| shape[axis] as f64 * size(axis));
        let longest = extents[3 - axis_count..].iter().copied().fold(0.0, f64::max);
        let places = [0, 1, 2].map(|axis| {
            let count =
                (MAX_WIDTH * extents[axis] / longest).round().clamp(MIN_WIDTH, MAX_WIDTH) as u128;
            let place =
                |pixel: u128| ((2 * pixel + 1) * u128::from(shape[axis]) / (2 * count)) as u64;
            (0..count).map(place).collect()
        });
        let panel_count = match (metadata.voxel_count(), axis_count) {
            (0, _) => 0,
            (_, 3) => 3,
            _ => 1,
        };
        Self { places, middle: shape.map(|len| len / 2), panel_count, samples: Mutex::default() }
    }

    /// The most memory that the samples of all ranks take.
    pub(super) fn bytes(&self) -> u64 {
        let distinct_count = |axis: usize| self.places[axis].chunk_by(u64::eq).count() as u64;
        let panels = PANEL_AXES[..self.panel_count].iter();
        panels
            .map(|&[down, across]| SAMPLE_BYTES * distinct_count(down) * distinct_count(across))
            .sum()
    }

    /// The slices that pass through `region`.
    fn panels_in(&self, region: &Region) -> impl Iterator<Item = usize> {
        (0..self.panel_count).filter(|&axis| region.0[Z + axis].contains(&self.middle[axis]))
    }

    pub(super) fn shows(&self, region: &Region) -> bool {
        self.panels_in(region).next().is_some()
    }

    /// Notes the voxels of `batch` that it shows.
    pub(super) fn sample<L: Copy + Into<u64>>(&self, batch: &Region, labels: &[L], values: &[f64]) {
        // The first pixel of each voxel of the batch along an axis.
        let pixels = |axis: usize| {
            let places = &self.places[axis];
            let is_first = move |pixel: usize| pixel == 0 || places[pixel - 1] != places[pixel];
            (0..places.len())
                .filter(move |&pixel| is_first(pixel) && batch.0[Z + axis].contains(&places[pixel]))
        };
        let mut samples = self.samples.lock();
        for panel in self.panels_in(batch) {
            let [down, across] = PANEL_AXES[panel];
            let mut place = batch.corner();
            place[Z + panel] = self.middle[panel];
            for row in pixels(down) {
                place[Z + down] = self.places[down][row];
                for column in pixels(across) {
                    place[Z + across] = self.places[across][column];
                    let index = batch.offset_of(place, strides(batch.shape()));
                    let pixel = [panel, row, column].map(|part| part as u16);
                    samples.push(Sample {
                        pixel,
                        label: labels[index].into(),
                        value: values[index],
                    });
                }
            }
        }
    }

    /// Writes the picture. *Collective.*
    pub(super) fn write(self, job: &Job<'_>, file: &File) -> Result<()> {
        let samples = std::mem::take(&mut *self.samples.lock());
        let widest =
            |[low, high]: [f64; 2], other: [f64; 2]| [low.min(other[0]), high.max(other[1])];
        let values = samples.iter().map(|sample| sample.value).filter(|value| value.is_finite());
        let range = values.map(|value| [value; 2]).fold([f64::MAX, f64::MIN], widest);
        let range = job.world.all_reduce(range, widest)?;
        let colours = samples
            .into_iter()
            .map(|Sample { pixel, label, value }| (pixel, colour([label as f64, value], range)));
        let gathered = job.world.gather(&Vec::from_iter(colours))?;
        job.at_head(|| file.write_at(0, &self.encode(gathered.into_iter().flatten().flatten())?))
    }

    fn encode(&self, colours: impl Iterator<Item = ([u16; 3], [u8; 3])>) -> Result<Vec<u8>> {
        let sizes = Vec::from_iter(
            PANEL_AXES[..self.panel_count]
                .iter()
                .map(|axes| axes.map(|axis| self.places[axis].len())),
        );
        let left_of = |panel: usize| {
            GAP_WIDTH + sizes[..panel].iter().map(|[_, width]| width + GAP_WIDTH).sum::<usize>()
        };
        let width = left_of(self.panel_count);
        let height = sizes.iter().map(|&[height, _]| height).max().unwrap_or(0) + 2 * GAP_WIDTH;
        let mut canvas = vec![[0; 3]; width * height];
        // The pixels that show the same voxel as a first one.
        let alike = |axis: usize, first: usize| {
            first..self.places[axis].partition_point(|&place| place <= self.places[axis][first])
        };
        for (pixel, colour) in colours {
            let [panel, row, column] = pixel.map(usize::from);
            let ([down, across], top) = (PANEL_AXES[panel], (height - sizes[panel][0]) / 2);
            for row in alike(down, row) {
                canvas[(top + row) * width + left_of(panel)..][alike(across, column)].fill(colour);
            }
        }
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let written = encoder
            .write_header()
            .and_then(|mut writer| writer.write_image_data(canvas.as_flattened()));
        written.map_err(Error::other).map(|()| bytes)
    }
}

/// Labels that follow each other get hues that are far apart.
fn colour([label, value]: [f64; 2], [low, high]: [f64; 2]) -> [u8; 3] {
    if label == 0.0 {
        return [(170.0 * (value - low) / (high - low)) as u8; 3];
    }
    let hue = (label * GOLDEN_TURN).fract() * 6.0;
    [0.0, 4.0, 2.0].map(|shift| {
        (60.0 + 195.0 * (((hue + shift) % 6.0 - 3.0).abs() - 1.0).clamp(0.0, 1.0)) as u8
    })
}
