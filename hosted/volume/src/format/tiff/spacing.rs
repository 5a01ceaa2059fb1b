//! The size of a voxel, from a description or from the tags for the resolution.

use tiff::tags::Tag;

use super::directory::Directory;
use crate::Unit;
use crate::format::Problem;
use crate::metadata::Geometry;

const INCH_CODE: u64 = 2;
/// The dots per inch that programs write if they know none.
const PLACEHOLDERS: [f64; 3] = [1.0, 72.0, 96.0];

#[derive(Clone)]
pub(super) struct Spacing {
    /// The sizes along z, y and x, each with its unit.
    lengths: [(f64, Option<Unit>); 3],
}

impl Spacing {
    pub(super) fn new(lengths: [(f64, Option<Unit>); 3]) -> Self {
        Self { lengths }
    }

    /// Reads the pixels per unit of length. They say nothing of z.
    pub(super) fn of_resolution(directory: &Directory<'_>) -> Result<Option<Self>, Problem> {
        let Some(x_density) = directory.fraction(Tag::XResolution)? else { return Ok(None) };
        let y_density = directory.fraction(Tag::YResolution)?.unwrap_or(x_density);
        let unit_code = directory.number(Tag::ResolutionUnit)?.unwrap_or(INCH_CODE);
        let unit_micrometres = match unit_code {
            INCH_CODE if PLACEHOLDERS.contains(&x_density) && x_density == y_density => {
                return Ok(None);
            }
            INCH_CODE => 25_400.0,
            3 => 10_000.0,
            // tifffile adds these two to the standard's units.
            4 => 1_000.0,
            5 => 1.0,
            _ => return Ok(None),
        };
        if !x_density.is_normal() || !y_density.is_normal() {
            return Ok(None);
        }
        let length = |density: f64| (unit_micrometres / density, Some(Unit::MICROMETRE));
        Ok(Some(Self { lengths: [(f64::NAN, None), length(y_density), length(x_density)] }))
    }

    pub(super) fn geometry(&self) -> Geometry {
        Geometry::of_lengths(&self.lengths)
    }
}
