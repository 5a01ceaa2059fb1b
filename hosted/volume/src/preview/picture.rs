//! The panels of a preview, and their colours.

use gabion::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::Metadata;
use crate::region::spatial;

/// The pixels of the longest axis.
const MAX_WIDTH: f64 = 384.0;
const MIN_WIDTH: f64 = 8.0;
const GAP_WIDTH: usize = 8;
/// The grey of the greatest value. Under labels it is darker, so that they stand out.
const WHITE: f64 = 255.0;
const DIMMED_WHITE: f64 = 170.0;
/// The axes that run down and across the slice through each axis.
pub(super) const PANEL_AXES: [[usize; 2]; 3] = [[1, 2], [0, 2], [0, 1]];

/// One voxel of a panel.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sample {
    /// The first row that shows it, and the one after the last.
    pub(super) rows: [u16; 2],
    pub(super) columns: [u16; 2],
    /// Its value, or the hue of its label.
    pub(super) value: f64,
}

pub(crate) struct Picture {
    /// The pixels along z, y and x.
    pixel_counts: [usize; 3],
    pub(super) panel_count: usize,
    /// The pixels. They stay empty on a rank that paints nothing.
    canvas: Vec<[u8; 3]>,
}

/// Returns the hue of the label with these `bytes`, from 0 to 1. Labels that follow each other are
/// a golden turn apart.
pub(super) fn hue(bytes: &[u8]) -> f64 {
    const GOLDEN_TURN: u64 = 0x9e37_79b9_7f4a_7c15;
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bits.wrapping_mul(GOLDEN_TURN) as f64 / u64::MAX as f64
}

fn colour_of(hue: f64) -> [u8; 3] {
    [0.0, 4.0, 2.0].map(|shift| {
        (60.0 + 195.0 * (((6.0 * hue + shift) % 6.0 - 3.0).abs() - 1.0).clamp(0.0, 1.0)) as u8
    })
}

impl Picture {
    /// Creates an empty picture of a volume. Voxels are drawn in proportion to their size, if that
    /// is known.
    pub(super) fn new(metadata: &Metadata) -> Self {
        let shape = spatial(&metadata.full_shape());
        let axis_count = metadata.spatial_count();
        let usual_size =
            metadata.geometry.spacing.iter().rev().find_map(|size| *size).unwrap_or(1.0);
        let size = |axis: usize| metadata.geometry.size_from_end(2 - axis).unwrap_or(usual_size);
        let extents = [0, 1, 2].map(|axis| shape[axis] as f64 * size(axis));
        let longest = extents[3 - axis_count..].iter().copied().fold(0.0, f64::max);
        let pixel_count = |extent: f64| {
            (MAX_WIDTH * extent / longest).round().clamp(MIN_WIDTH, MAX_WIDTH) as usize
        };
        let panel_count = match (metadata.voxel_count(), axis_count) {
            (0, _) => 0,
            (_, 3) => 3,
            _ => 1,
        };
        Self { pixel_counts: extents.map(pixel_count), panel_count, canvas: Vec::new() }
    }

    /// Returns the voxel behind each pixel along an `axis` of this `len`.
    pub(super) fn places(&self, axis: usize, len: u64) -> Vec<u64> {
        let count = self.pixel_counts[axis] as u128;
        (0..count).map(|pixel| ((2 * pixel + 1) * u128::from(len) / (2 * count)) as u64).collect()
    }

    /// Returns the height and the width of each panel.
    fn panel_sizes(&self) -> impl Iterator<Item = [usize; 2]> {
        PANEL_AXES[..self.panel_count].iter().map(|axes| axes.map(|axis| self.pixel_counts[axis]))
    }

    fn left_of(&self, panel: usize) -> usize {
        let widths = self.panel_sizes().take(panel).map(|[_, width]| width + GAP_WIDTH);
        GAP_WIDTH + widths.sum::<usize>()
    }

    fn size(&self) -> [usize; 2] {
        let tallest = self.panel_sizes().map(|[height, _]| height).max().unwrap_or(0);
        [tallest + 2 * GAP_WIDTH, self.left_of(self.panel_count)]
    }

    fn paint(&mut self, panels: &[Vec<Sample>], colour: impl Fn(f64) -> [u8; 3]) {
        let [height, width] = self.size();
        for (panel, samples) in panels.iter().enumerate() {
            let top = (height - self.pixel_counts[PANEL_AXES[panel][0]]) / 2;
            let left = self.left_of(panel);
            for &Sample { rows: [first_row, end_row], columns: [first, end], value } in samples {
                self.canvas.resize(height * width, [0; 3]);
                for row in usize::from(first_row)..usize::from(end_row) {
                    let pixels = &mut self.canvas[(top + row) * width + left..];
                    pixels[usize::from(first)..usize::from(end)].fill(colour(value));
                }
            }
        }
    }

    /// Paints the samples of each panel in grey, from black for the least that is finite.
    pub(super) fn paint_values(&mut self, panels: &[Vec<Sample>], is_dimmed: bool) {
        let values =
            panels.iter().flatten().map(|sample| sample.value).filter(|value| value.is_finite());
        let low = values.clone().fold(f64::MAX, f64::min);
        let high = values.fold(f64::MIN, f64::max);
        // A constant is black if it is zero, and else white.
        let low = if low == high { 0.0 } else { low };
        let white = if is_dimmed { DIMMED_WHITE } else { WHITE };
        self.paint(panels, |value| {
            [(white * ((value - low) / (high - low)).clamp(0.0, 1.0)) as u8; 3]
        });
    }

    pub(super) fn paint_labels(&mut self, panels: &[Vec<Sample>]) {
        self.paint(panels, colour_of);
    }

    /// Returns the picture as a PNG file.
    pub(crate) fn encode(mut self) -> Result<Vec<u8>> {
        let [height, width] = self.size();
        self.canvas.resize(height * width, [0; 3]);
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let written = encoder
            .write_header()
            .and_then(|mut writer| writer.write_image_data(self.canvas.as_flattened()));
        written.map_err(Error::other).map(|()| bytes)
    }
}
