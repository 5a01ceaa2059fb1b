//! Voxels without a header.

use std::path::Path;

use super::{Description, Flat};
use crate::Dtype;

/// Reads a name such as `silicium_98x34x34_uint8.raw`, whose sizes start with the fastest axis.
pub(super) fn of_name(path: &Path) -> Option<(Vec<u64>, Dtype)> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let stem = name.strip_suffix(".gz").unwrap_or(&name).strip_suffix(".raw")?;
    let mut parts = stem.rsplit('_');
    let (dtype, _) = Dtype::parse_with_order(parts.next()?).ok()?;
    let shape = parts.next()?.rsplit('x').map(|width| width.parse().ok());
    Some((shape.collect::<Option<_>>()?, dtype))
}

pub(super) fn describe(shape: Vec<u64>, dtype: Dtype, is_big_endian: bool) -> Description {
    Description::flat(shape, dtype, Flat { is_big_endian, is_all: true, ..Flat::default() })
}

pub(super) fn fits(Description { shape, dtype, .. }: &Description, file_bytes: u64) -> bool {
    shape.iter().try_fold(dtype.bytes() as u64, |all, &width| all.checked_mul(width))
        == Some(file_bytes)
}
