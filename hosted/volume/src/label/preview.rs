//! A picture of the three slices through the middle: values in grey, and components in colour.

use gabion::io::File;
use gabion::{Error, Result};

use crate::array::Array;
use crate::frame::Frame;
use crate::job::Job;

/// The pixels of the longest axis.
const MAX_WIDTH: f64 = 384.0;
const MIN_WIDTH: f64 = 8.0;
const GAP_WIDTH: usize = 8;
const GOLDEN_TURN: f64 = 0.618_033_988_749_895;

/// One slice: each pixel's label and value, row by row.
struct Panel {
    width: usize,
    pixels: Vec<[f64; 2]>,
}

/// Voxels are drawn in proportion to their `spacing`, if that is known.
pub(super) fn write(
    job: &Job<'_>,
    arrays: [&Array; 2],
    spacing: &[f64],
    file: &File,
) -> Result<()> {
    let (frame, axis_count) = (Frame::padded(&arrays[0].shape), arrays[0].shape.len());
    let size =
        |axis: usize| (axis + spacing.len()).checked_sub(3).map_or(1.0, |axis| spacing[axis]);
    let extents = [0, 1, 2].map(|axis| frame.shape[axis] as f64 * size(axis));
    let longest = extents[3 - axis_count..].iter().copied().fold(0.0, f64::max);
    // The voxel behind each pixel.
    let places = [0, 1, 2].map(|axis| {
        let count =
            (MAX_WIDTH * extents[axis] / longest).round().clamp(MIN_WIDTH, MAX_WIDTH) as u64;
        Vec::from_iter((0..count).map(|pixel| {
            (u128::from(2 * pixel + 1) * u128::from(frame.shape[axis]) / u128::from(2 * count))
                as u64
        }))
    });
    let cuts = if frame.len() == 0 {
        0
    } else if axis_count == 3 {
        3
    } else {
        1
    };
    let panels =
        (0..cuts).map(|cut| Panel::read(job, arrays, &places, cut)).collect::<Result<Vec<_>>>()?;
    let values = panels
        .iter()
        .flat_map(|panel| &panel.pixels)
        .map(|pixel| pixel[1])
        .filter(|value| value.is_finite());
    let range =
        values.fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)]);
    let width = panels.iter().map(|panel| panel.width + GAP_WIDTH).sum::<usize>() + GAP_WIDTH;
    let height = panels.iter().map(Panel::height).max().unwrap_or(0) + 2 * GAP_WIDTH;
    let (mut canvas, mut left) = (vec![[0; 3]; width * height], GAP_WIDTH);
    for panel in &panels {
        let lines = canvas.chunks_mut(width).skip((height - panel.height()) / 2);
        for (line, pixels) in lines.zip(panel.pixels.chunks(panel.width)) {
            line[left..].iter_mut().zip(pixels).for_each(|(to, &pixel)| *to = colour(pixel, range));
        }
        left += panel.width + GAP_WIDTH;
    }
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(canvas.as_flattened()))
        .map_err(Error::other)?;
    file.write_at(0, &bytes)
}

impl Panel {
    fn read(
        job: &Job<'_>,
        arrays: [&Array; 2],
        places: &[Vec<u64>; 3],
        cut: usize,
    ) -> Result<Self> {
        let (frame, [down, across]) =
            (Frame::padded(&arrays[0].shape), [[1, 2], [0, 2], [0, 1]][cut]);
        let (mut columns, mut lines, mut pixels) =
            (places[across].clone(), [Vec::new(), Vec::new()], Vec::new());
        columns.dedup();
        for &row in &places[down] {
            let index = |&column: &u64| {
                let mut place = frame.shape.map(|width| width / 2);
                (place[down], place[across]) = (row, column);
                frame.index(place)
            };
            for (array, line) in arrays.iter().zip(&mut lines) {
                array.read_reals(job, columns.iter().map(index).map(|at| at..at + 1), line)?;
            }
            let pixel = |column: &u64| {
                lines.each_ref().map(|line| line[columns.partition_point(|other| other < column)])
            };
            pixels.extend(places[across].iter().map(pixel));
        }
        Ok(Self { width: places[across].len(), pixels })
    }

    fn height(&self) -> usize {
        self.pixels.len() / self.width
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
