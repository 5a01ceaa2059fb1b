//! TIFF stacks, with tifffile's axes. The last two are the rows and the columns of a page.
//!
//! The `tiff` crate only names the tags. The manual's page on formats says why.

mod calibration;
mod chunk;
mod directory;
mod folder;
mod metamorph;
mod notes;
mod numbering;
mod ome;
mod page;
mod scattered;
mod slices;
mod spacing;
mod stack;
mod write;

use std::ops::Range;

pub(super) use self::directory::is_tiff;
pub(super) use self::folder::describe_folder;
use self::notes::Notes;
pub(super) use self::ome::is_companion;
pub(super) use self::scattered::describe_companion;
pub(super) use self::slices::slices_in;
pub(super) use self::stack::describe;
pub(super) use self::write::{Flavour, layout, slice};
use super::{Description, Voxels};
use crate::Axis;
use crate::coding::Coding;
use crate::region::Region;

/// The axes of a volume that is made of planes.
#[derive(Clone, Default)]
struct Dimensions {
    shape: Vec<u64>,
    /// The name of each axis. It is empty where nothing names the axes.
    names: Vec<Option<Axis>>,
}

impl Dimensions {
    /// Creates those of planes of this `size`, which the `leading` axes count.
    fn of_planes(leading: &[(Axis, u64)], size: [u64; 2]) -> Self {
        let all = leading.iter().copied().chain([Axis::Y, Axis::X].into_iter().zip(size));
        let (names, shape) = all.map(|(axis, len)| (Some(axis), len)).unzip();
        Self { shape, names }
    }

    /// Returns the shape of a chunk of the volume, from that of a chunk of its planes.
    fn chunk(&self, of_planes: [u64; 3]) -> Vec<u64> {
        let mut chunk = vec![1; self.shape.len()];
        for (own, len) in chunk.iter_mut().rev().zip(of_planes.into_iter().rev()) {
            *own = len;
        }
        chunk
    }

    /// Returns the planes, rows and columns of a chunk that has these `ranges`.
    fn locate(&self, ranges: &[Range<u64>]) -> Region<3> {
        let (leading, in_plane) = ranges.split_at(ranges.len() - 2);
        let first = leading
            .iter()
            .zip(&self.shape)
            .fold(0, |slower, (range, len)| slower * len + range.start);
        let depth = leading.last().map_or(1, |range| range.end - range.start);
        Region([first..first + depth, in_plane[0].clone(), in_plane[1].clone()])
    }
}

/// Describes a volume with what the `notes` of its first page say.
fn description(
    format: &'static str,
    Dimensions { shape, names }: Dimensions,
    coding: Coding,
    voxels: Voxels,
    notes: Notes,
) -> Description {
    let channel_count =
        names.iter().position(|&name| name == Some(Axis::C)).map_or(1, |axis| shape[axis]);
    let channels = notes
        .ome
        .map(|image| image.channels)
        .filter(|channels| channels.len() as u64 == channel_count);
    Description {
        geometry: notes.spacing.map(|spacing| spacing.geometry()).unwrap_or_default(),
        names,
        channels: channels.unwrap_or_default(),
        time_step_seconds: notes.time_step_seconds,
        stated_scale: notes.stated_scale,
        warnings: notes.warnings,
        ..Description::new(format, shape, coding, voxels)
    }
}
