//! Voxels without a header.

use std::path::Path;

use super::{Description, Flat, Voxels};
use crate::coding::{Coding, Sample};

/// Reads a name such as `silicium_98x34x34_uint8.raw`, whose sizes start with the fastest axis.
pub(super) fn of_name(path: &Path) -> Option<(Vec<u64>, Sample)> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let unpacked = name.strip_suffix(".gz").or(name.strip_suffix(".bz2")).unwrap_or(&name);
    let mut parts = unpacked.strip_suffix(".raw")?.rsplit('_');
    let sample = Coding::parse(parts.next()?).ok()?.sample;
    let shape = parts.next()?.rsplit('x').map(|width| width.parse().ok());
    Some((shape.collect::<Option<_>>()?, sample))
}

pub(super) fn describe(shape: Vec<u64>, coding: Coding) -> Description {
    Description::new("raw", shape, coding, Voxels::Flat(Flat { is_all: true, ..Flat::default() }))
}

pub(super) fn fits(Description { shape, coding, .. }: &Description, file_bytes: u64) -> bool {
    shape.iter().try_fold(coding.sample.bytes() as u64, |all, &width| all.checked_mul(width))
        == Some(file_bytes)
}
