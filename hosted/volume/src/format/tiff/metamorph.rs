//! The tags of a MetaMorph stack. It has one directory, and its other planes follow the first.

use tiff::tags::Tag;

use super::directory::Directory;
use super::spacing::Spacing;
use crate::Unit;

/// The tag with one value for each plane. The first is the plane's distance along z.
pub(super) const PLANES: Tag = Tag::Unknown(33_629);
/// The tag with pairs of a setting's number and its value, or the offset of that.
const SETTINGS: Tag = Tag::Unknown(33_628);
const SETTING_BYTES: usize = 8;
const MAX_SETTING_COUNT: u64 = 1024;
const MAX_UNIT_BYTES: u64 = 64;

/// The numbers of some settings.
const IS_CALIBRATED: u64 = 3;
const X_SIZE: u64 = 4;
const Y_SIZE: u64 = 5;
const UNIT: u64 = 6;

/// Finds the voxel size, unless it is missing or damaged.
pub(super) fn spacing(directory: &Directory<'_>) -> Option<Spacing> {
    let file = directory.file;
    let count = directory.count(SETTINGS)?.min(MAX_SETTING_COUNT);
    let settings = file.read(directory.offset_of(SETTINGS)?, count * SETTING_BYTES as u64).ok()?;
    let setting = |wanted: u64| {
        let mut pairs = settings.as_chunks::<SETTING_BYTES>().0.iter().map(|pair| pair.split_at(4));
        let (_, value) = pairs.find(|(number, _)| file.number(number) == wanted)?;
        Some(file.number(value))
    };
    if setting(IS_CALIBRATED)? == 0 {
        return None;
    }
    let word = |offset: u64| Some(file.number(&file.read(offset, 4).ok()?));
    let fraction = |offset: u64| Some(word(offset)? as f64 / word(offset + 4)? as f64);

    // The name of the unit follows its length.
    let unit_offset = setting(UNIT)?;
    let name = file.read(unit_offset + 4, word(unit_offset)?.min(MAX_UNIT_BYTES)).ok()?;
    let unit = Unit::named(String::from_utf8_lossy(&name).trim_end_matches('\0'))?;

    let z = directory.fraction(PLANES).ok()??;
    let y = fraction(setting(Y_SIZE)?)?;
    let x = fraction(setting(X_SIZE)?)?;
    Some(Spacing::new([z, y, x].map(|size| (size, Some(unit)))))
}
