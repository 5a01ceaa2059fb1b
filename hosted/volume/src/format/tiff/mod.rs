//! TIFF stacks, with tifffile's axes: pages, rows and columns.
//!
//! The `tiff` crate only names the tags and writes. The manual's page on formats says why.

mod calibration;
mod chunk;
mod directory;
mod folder;
mod metamorph;
mod notes;
mod numbering;
mod page;
mod slices;
mod spacing;
mod stack;
mod write;

pub(super) use self::directory::is_tiff;
pub(super) use self::folder::describe_folder;
use self::notes::Notes;
pub(super) use self::slices::slices_in;
pub(super) use self::stack::describe;
pub(super) use self::write::header;
use super::{Description, Voxels};
use crate::coding::Coding;

/// Describes a volume with what the `notes` of its first page say.
fn description(shape: Vec<u64>, coding: Coding, voxels: Voxels, notes: Notes) -> Description {
    let geometry = notes.spacing.map(|spacing| spacing.geometry(shape.len()));
    Description {
        geometry: geometry.unwrap_or_default(),
        stated_scale: notes.stated_scale,
        warnings: notes.warnings,
        ..Description::new(shape, coding, voxels)
    }
}
