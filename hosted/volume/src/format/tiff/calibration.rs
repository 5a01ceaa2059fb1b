//! What the samples of a page stand for.

use tiff::tags::Tag;

use super::directory::Directory;
use crate::coding::{Sample, Scale};
use crate::format::{Problem, StatedScale};

const GDAL_METADATA: Tag = Tag::Unknown(42_112);

#[derive(PartialEq)]
pub(super) struct Calibration {
    pub(super) sample: Sample,
    pub(super) scale: Option<Scale>,
}

impl Calibration {
    /// Checks that a slice with the `other` calibration can follow one with this.
    pub(super) fn require_same(&self, other: &Self) -> Result<(), Problem> {
        if self == other {
            return Ok(());
        }
        let cause = "its values are calibrated otherwise than those of the first slice";
        Err(Problem::new(cause, "make all slices 32-bit in Fiji, which applies that"))
    }
}

/// Finds the scale and the offset in GDAL's metadata.
pub(super) fn gdal_scale(directory: &Directory<'_>) -> Result<Option<StatedScale>, Problem> {
    let text = directory.text(GDAL_METADATA)?;
    let Ok(document) = roxmltree::Document::parse(&text) else { return Ok(None) };
    let number = |role: &str| {
        let item = document.descendants().find(|node| node.attribute("role") == Some(role))?;
        item.text()?.trim().parse::<f64>().ok().filter(|number| number.is_finite())
    };
    let slope = number("scale").unwrap_or(1.0);
    let intercept = number("offset").unwrap_or(0.0);
    if (slope, intercept) == (1.0, 0.0) {
        return Ok(None);
    }
    let mut scale = Scale::new(slope, intercept);
    let no_data = directory.text(Tag::GdalNodata)?.parse::<f64>().ok();
    scale.missing.extend(no_data.filter(|value| !value.is_nan()));
    let statement = format!("GDAL scales a value x as {intercept} + {slope} x");
    Ok(Some(StatedScale { statement, scale: Some(scale) }))
}
