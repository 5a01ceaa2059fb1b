//! The headers of NIfTI-1 and NIfTI-2, with nibabel's axes and scaling. The `nifti` crate neither
//! reads version 2 nor writes a header alone, and both versions are one table of offsets.

use std::array::from_fn;
use std::path::Path;

use super::geometry::{Original, Pose};
use super::handle::Handle;
use super::{Axes, Description, Flat, Geometry, Problem, channels, foreign_values, time_series};
use crate::Dtype::{self, F32, F64, I16, I32, I64, U8};
use crate::array::Coding;
use crate::job::Job;

const TYPES: [(f64, Dtype); 10] = [
    (2.0, U8),
    (4.0, I16),
    (8.0, I32),
    (16.0, F32),
    (64.0, F64),
    (256.0, Dtype::I8),
    (512.0, Dtype::U16),
    (768.0, Dtype::U32),
    (1024.0, I64),
    (1280.0, Dtype::U64),
];
/// In metres, by code from 1.
const UNITS: [f64; 3] = [1.0, 1e-3, 1e-6];
const ALIGNED_SPACE: f64 = 2.0;

/// Where a run of numbers starts, and their type.
type Field = (usize, Dtype);

struct Version {
    header_bytes: usize,
    magic: (usize, &'static [u8]),
    dimensions: Field,
    type_and_bits: Field,
    spacing: Field,
    offset: Field,
    scale: Field,
    units: Field,
    form_codes: Field,
    /// The quaternion's six numbers, and then the matrix's twelve.
    forms: Field,
}

const VERSIONS: [Version; 2] = [
    Version {
        header_bytes: 348,
        magic: (344, b"n+1\0"),
        dimensions: (40, I16),
        type_and_bits: (70, I16),
        spacing: (76, F32),
        offset: (108, F32),
        scale: (112, F32),
        units: (123, U8),
        form_codes: (252, I16),
        forms: (256, F32),
    },
    Version {
        header_bytes: 540,
        magic: (4, b"n+2\0\r\n\x1a\n"),
        dimensions: (16, I64),
        type_and_bits: (12, I16),
        spacing: (104, F64),
        offset: (168, I64),
        scale: (176, F64),
        units: (500, I32),
        form_codes: (344, I32),
        forms: (352, F64),
    },
];

/// Both of a header's ways to place its voxels.
#[derive(Clone, Debug)]
pub(super) struct Forms {
    codes: [f64; 2],
    numbers: [f64; 18],
    /// The quaternion's handedness, and then three sizes.
    spacing: [f64; 4],
}

/// The version, and whether the file is big-endian.
fn version_of(start: &[u8]) -> Option<(&'static Version, bool)> {
    let mut choices = VERSIONS.iter().flat_map(|version| [(version, false), (version, true)]);
    choices.find(|&(Version { header_bytes, magic: (at, magic), .. }, is_big_endian)| {
        start.len() >= *header_bytes
            && I32.decode(start, is_big_endian) == *header_bytes as f64
            && matches!(start[*at..], [b'n', b'+' | b'i', digit, 0, ..] if digit == magic[2])
    })
}

pub(super) fn is_nifti(start: &[u8]) -> bool {
    version_of(start).is_some()
}

/// Whether the voxels are in an `.img` file beside it.
pub(super) fn is_pair(start: &[u8]) -> bool {
    version_of(start).is_some_and(|(version, _)| start[version.magic.0 + 1] == b'i')
}

pub(super) fn open_image(job: &Job<'_>, header: &Path) -> gabion::Result<Handle> {
    if header.extension().is_some_and(|extension| extension == "gz") {
        return Handle::open(job, &header.with_extension("").with_extension("img.gz"))?
            .gunzip(job, 0);
    }
    Handle::open(job, &header.with_extension("img"))
}

pub(super) fn parse(start: &[u8]) -> Result<Description, Problem> {
    let (version, is_big_endian) = version_of(start).ok_or("it is not a NIfTI file")?;
    let get = |(offset, dtype): Field, index: usize| {
        dtype.decode(&start[offset + index * dtype.bytes()..], is_big_endian)
    };
    let widths =
        (1..=get(version.dimensions, 0).min(8.0) as usize).map(|at| get(version.dimensions, at));
    if !(1..=7).contains(&widths.clone().count()) || widths.clone().any(|width| width < 0.0) {
        return Err("its header has no valid shape".into());
    }
    let mut shape = Vec::from_iter(widths.map(|width| width as u64));
    match shape.split_off(shape.len().min(3))[..] {
        [frames @ (0 | 2..), ..] => return Err(time_series(frames)),
        ref rest if rest.iter().any(|&width| width != 1) => {
            return Err(channels(rest.iter().max().unwrap_or(&0)));
        }
        _ => Axes::of(&shape, false)?,
    };
    let code = get(version.type_and_bits, 0);
    let stored = match (TYPES.iter().find(|known| known.0 == code), code as u16) {
        (Some(&(_, dtype)), _) => dtype,
        (_, 128) => return Err(channels(3)),
        (_, 2304) => return Err(channels(4)),
        (_, 32 | 1792 | 2048) => return Err(foreign_values("complex numbers")),
        _ => return Err(foreign_values(format!("NIfTI's type {code}"))),
    };
    let (dtype, coding) = match from_fn(|index| get(version.scale, index)) {
        [slope, intercept] if !slope.is_normal() || [slope, intercept] == [1.0, 0.0] => {
            (stored, Coding::Plain)
        }
        [_, intercept] if !intercept.is_finite() => {
            return Err("its scale has no valid intercept".into());
        }
        scale => (F64, Coding::Scaled(stored, scale)),
    };
    let least = if is_pair(start) { 0 } else { version.header_bytes as u64 + 4 };
    let offset = least.max(get(version.offset, 0) as u64);
    let forms = Forms {
        codes: from_fn(|index| get(version.form_codes, index)),
        numbers: from_fn(|index| get(version.forms, index)),
        spacing: from_fn(|index| get(version.spacing, index)),
    };
    let unit =
        (get(version.units, 0) as usize & 7).checked_sub(1).and_then(|index| UNITS.get(index));
    let geometry = Geometry::new(forms.spacing[1..=shape.len()].into(), unit.copied());
    let geometry =
        Geometry { pose: forms.pose(shape.len()), original: Original::Nifti(forms), ..geometry };
    let flat = Flat { offset, coding, is_big_endian, is_fortran: true, is_all: false };
    Ok(Description { geometry, ..Description::flat(shape, dtype, flat) })
}

impl Forms {
    fn pose(&self, axis_count: usize) -> Option<Pose> {
        let [b, c, d, x, y, z, ref rows @ ..] = self.numbers;
        if self.codes[1] > 0.0 {
            let column = |index: usize| from_fn(|row| rows[4 * row + index]);
            return Some(Pose { steps: (0..axis_count).map(column).collect(), origin: column(3) });
        }
        let a = (1.0 - b * b - c * c - d * d).max(0.0).sqrt();
        let columns = [
            [a * a + b * b - c * c - d * d, 2.0 * (b * c + a * d), 2.0 * (b * d - a * c)],
            [2.0 * (b * c - a * d), a * a + c * c - b * b - d * d, 2.0 * (c * d + a * b)],
            [2.0 * (b * d + a * c), 2.0 * (c * d - a * b), a * a + d * d - b * b - c * c],
        ];
        let sign = |axis| if axis == 2 && self.spacing[0] < 0.0 { -1.0 } else { 1.0 };
        let step =
            |axis: usize| columns[axis].map(|part| part * self.spacing[axis + 1] * sign(axis));
        (self.codes[0] > 0.0)
            .then(|| Pose { steps: (0..axis_count).map(step).collect(), origin: [x, y, z] })
    }

    fn of(geometry: &Geometry) -> Self {
        if let Original::Nifti(forms) = &geometry.original {
            return forms.clone();
        }
        let size = |index: usize| index.checked_sub(1).and_then(|axis| geometry.spacing.get(axis));
        let spacing = from_fn(|index| size(index).copied().unwrap_or(1.0));
        let mut forms = Self { codes: [0.0; 2], numbers: [0.0; 18], spacing };
        if let Some(Pose { steps, origin }) = &geometry.pose {
            forms.codes[1] = ALIGNED_SPACE;
            // A plane's third axis is any that stands on it.
            let [u, v] = [0, 1].map(|axis| steps.get(axis).copied().unwrap_or([0.0, 1.0, 0.0]));
            let normal =
                from_fn(|i| u[(i + 1) % 3] * v[(i + 2) % 3] - u[(i + 2) % 3] * v[(i + 1) % 3]);
            let columns = [u, v, steps.get(2).copied().unwrap_or(normal), *origin];
            (0..12).for_each(|at| forms.numbers[6 + at] = columns[at % 4][at / 4]);
        }
        forms
    }
}

/// The header of an array in Fortran order and this machine's byte order.
pub(super) fn header(shape: &[u64], dtype: Dtype, geometry: &Geometry) -> Vec<u8> {
    let version = &VERSIONS[usize::from(shape.iter().any(|&width| width > i16::MAX as u64))];
    let fits = |unit: &f64| geometry.unit.is_some_and(|own| own >= *unit);
    let unit_index = UNITS.iter().position(fits).unwrap_or(UNITS.len() - 1);
    let forms = Forms::of(&geometry.in_unit(UNITS[unit_index]));
    let code = TYPES.iter().find(|known| known.1 == dtype).map_or(TYPES[0].0, |known| known.0);
    let widths = (0..7).map(|axis| shape.get(axis).map_or(1.0, |&width| width as f64));
    let mut bytes = vec![0; version.header_bytes + 4];
    for ((offset, stored), numbers) in [
        ((0, I32), &[version.header_bytes as f64][..]),
        (version.dimensions, &Vec::from_iter([shape.len() as f64].into_iter().chain(widths))),
        (version.type_and_bits, &[code, 8.0 * dtype.bytes() as f64]),
        (version.spacing, &[forms.spacing, [1.0; 4]].concat()),
        (version.offset, &[bytes.len() as f64]),
        (version.scale, &[1.0, 0.0]),
        (version.units, &[geometry.unit.map_or(0.0, |_| unit_index as f64 + 1.0)]),
        (version.form_codes, &forms.codes),
        (version.forms, &forms.numbers),
    ] {
        let field = Vec::from_iter(numbers.iter().flat_map(|&number| stored.encode(number)));
        bytes[offset..][..field.len()].copy_from_slice(&field);
    }
    let (at, magic) = version.magic;
    bytes[at..][..magic.len()].copy_from_slice(magic);
    bytes
}
