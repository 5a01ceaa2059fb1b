//! The headers of NIfTI-1, NIfTI-2 and their forerunner Analyze 7.5, with nibabel's axes and
//! scaling. The `nifti` crate neither reads version 2 nor writes a header alone, and both versions
//! are one table of offsets.

use std::array::from_fn;
use std::path::{Path, PathBuf};

use super::handle::{Depth, Handle, Packing, first_present};
use super::problem::{channels, foreign_values};
use super::{Description, Flat, Original, Problem, Voxels, wrong_axis_count};
use crate::Dtype::{self, F32, F64, I16, I32, I64, U8};
use crate::coding::{Coding, Sample, Scale};
use crate::job::Job;
use crate::metadata::{Geometry, Pose, Resampling};
use crate::region::{C, T};
use crate::{Axis, Metadata, Unit};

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
/// The units of length, by their code from 1 on.
const UNITS: [Unit; 3] = [Unit::METRE, Unit::MILLIMETRE, Unit::MICROMETRE];
/// The codes of units of time, each with its seconds.
const TIME_UNITS: [(usize, f64); 3] = [(8, 1.0), (16, 1e-3), (24, 1e-6)];
const TIME_UNIT_BITS: usize = 0x38;
const VECTOR_INTENT: f64 = 1007.0;
/// The names of the axes, fastest first.
const AXES: [Axis; 5] = [Axis::X, Axis::Y, Axis::Z, Axis::T, Axis::C];
const ALIGNED_SPACE: f64 = 2.0;

/// Where a run of numbers starts, and their type.
type Field = (usize, Dtype);

/// Analyze's greatest and least calibrated value.
const CALIBRATED_RANGE: Field = (124, F32);
/// Analyze's greatest and least stored value.
const STORED_RANGE: Field = (140, I32);
const ANALYZE_UNIT_OFFSET: usize = 56;

struct Version {
    header_bytes: usize,
    magic: (usize, &'static [u8]),
    dimensions: Field,
    intent: Field,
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
        intent: (68, I16),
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
        intent: (504, I32),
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
pub(crate) struct Forms {
    codes: [f64; 2],
    numbers: [f64; 18],
    /// The quaternion's handedness, and then three sizes.
    spacing: [f64; 4],
}

/// A header, at the start of a file.
struct Header<'a> {
    bytes: &'a [u8],
    version: &'static Version,
    is_big_endian: bool,
}

impl<'a> Header<'a> {
    /// Finds the version and the byte order by the length that a header starts with.
    fn of(start: &'a [u8]) -> Option<Self> {
        let choices = VERSIONS.iter().flat_map(|version| [(version, false), (version, true)]);
        let mut headers =
            choices.map(|(version, is_big_endian)| Self { bytes: start, version, is_big_endian });
        headers.find(|header| {
            let len = header.version.header_bytes;
            start.len() >= len && header.get((0, I32), 0) == len as f64
        })
    }

    fn get(&self, (offset, dtype): Field, index: usize) -> f64 {
        dtype.decode(&self.bytes[offset + index * dtype.bytes()..], self.is_big_endian)
    }

    /// Returns whether the header has NIfTI's magic number, which Analyze lacks.
    fn is_nifti(&self) -> bool {
        let (offset, magic) = self.version.magic;
        matches!(self.bytes[offset..], [b'n', b'+' | b'i', digit, 0, ..] if digit == magic[2])
    }

    /// Returns whether the voxels are in an `.img` file beside it.
    fn is_pair(&self) -> bool {
        !self.is_nifti() || self.bytes[self.version.magic.0 + 1] == b'i'
    }

    /// Lists each axis with its length. Those after the third are dropped if that is one.
    fn axes(&self) -> Result<Vec<(Axis, u64)>, Problem> {
        let axis_count = self.get(self.version.dimensions, 0);
        let axes = 1..=axis_count.min(7.0) as usize;
        let widths = Vec::from_iter(axes.map(|axis| self.get(self.version.dimensions, axis)));
        if !(1.0..=7.0).contains(&axis_count) || widths.iter().any(|&width| width < 0.0) {
            return Err("its header has no valid shape".into());
        }
        let shape = Vec::from_iter(widths.iter().map(|&width| width as u64));
        // Programs that write Analyze may count an axis that they do not use as 0 long.
        let is_long = |width: u64| width > 1 || (width == 0 && self.is_nifti());
        if shape.iter().skip(AXES.len()).any(|&width| is_long(width)) {
            return Err(wrong_axis_count(&shape));
        }
        let all = AXES.into_iter().zip(shape);
        Ok(all.filter(|&(axis, width)| axis.is_spatial() || is_long(width)).collect())
    }

    fn time_step_seconds(&self) -> Option<f64> {
        let code = self.get(self.version.units, 0) as usize & TIME_UNIT_BITS;
        let (_, seconds) = TIME_UNITS.iter().find(|unit| unit.0 == code && self.is_nifti())?;
        Some(seconds * self.get(self.version.spacing, 4)).filter(|step| step.is_normal())
    }

    fn dtype(&self) -> Result<Dtype, Problem> {
        let code = self.get(self.version.type_and_bits, 0);
        match (TYPES.iter().find(|known| known.0 == code), code as u16) {
            (Some(&(_, dtype)), _) => Ok(dtype),
            (_, 128) => Err(channels(3)),
            (_, 2304) => Err(channels(4)),
            (_, 32 | 1792 | 2048) => Err(foreign_values("complex numbers")),
            _ => Err(foreign_values(format!("NIfTI's type {code}"))),
        }
    }

    fn scale(&self) -> Result<Option<Scale>, Problem> {
        let [mut slope, mut intercept] = from_fn(|index| self.get(self.version.scale, index));
        if !self.is_nifti() {
            [slope, intercept] = self.analyze_scale(slope, intercept);
        }
        if !slope.is_normal() || [slope, intercept] == [1.0, 0.0] {
            return Ok(None);
        }
        if !intercept.is_finite() {
            return Err("its scale has no valid intercept".into());
        }
        Ok(Some(Scale::new(slope, intercept)))
    }

    /// Returns the slope and the intercept of an Analyze header. SPM keeps a scale where NIfTI
    /// does. Without one, it maps the stored range to the calibrated.
    fn analyze_scale(&self, slope: f64, intercept: f64) -> [f64; 2] {
        if slope.is_normal() {
            return [slope, if intercept.is_finite() { intercept } else { 0.0 }];
        }
        let [greatest, least] = from_fn(|index| self.get(CALIBRATED_RANGE, index));
        let [stored_greatest, stored_least] = from_fn(|index| self.get(STORED_RANGE, index));
        let slope = f64::from((greatest - least) as f32) / (stored_greatest - stored_least);
        [slope, least - slope * stored_least]
    }

    fn geometry(&self, axis_count: usize) -> Geometry {
        let spacing: [f64; 4] = from_fn(|index| self.get(self.version.spacing, index));
        let sizes = spacing[1..=axis_count].into();
        if !self.is_nifti() {
            // Analyze has no reliable orientation, and is in millimetres unless it says otherwise.
            let name = String::from_utf8_lossy(&self.bytes[ANALYZE_UNIT_OFFSET..][..4]);
            let unit = Unit::named(name.trim_end_matches(['\0', '.'])).or(Some(Unit::MILLIMETRE));
            return Geometry::new(sizes, unit);
        }
        let forms = Forms {
            codes: from_fn(|index| self.get(self.version.form_codes, index)),
            numbers: from_fn(|index| self.get(self.version.forms, index)),
            spacing,
        };
        let unit_code = self.get(self.version.units, 0) as usize & 7;
        let unit = unit_code.checked_sub(1).and_then(|index| UNITS.get(index));
        let geometry = Geometry::new(sizes, unit.copied());
        Geometry { pose: forms.pose(axis_count), original: Original::Nifti(forms), ..geometry }
    }

    fn describe(&self) -> Result<Description, Problem> {
        let (names, shape): (Vec<_>, Vec<_>) = self.axes()?.into_iter().unzip();
        let sample = Sample::Plain(self.dtype()?);
        let coding = Coding { scale: self.scale()?, ..Coding::new(sample, self.is_big_endian) };
        let least_offset = if self.is_pair() { 0 } else { self.version.header_bytes as u64 + 4 };
        let offset = least_offset.max(self.get(self.version.offset, 0) as u64);
        let voxels = Voxels::Flat(Flat { offset, is_fortran: true, is_all: false });
        let format = if self.is_nifti() { "nifti" } else { "analyze" };
        Ok(Description {
            geometry: self.geometry(shape.len().min(3)),
            names: names.into_iter().map(Some).collect(),
            time_step_seconds: self.time_step_seconds(),
            ..Description::new(format, shape, coding, voxels)
        })
    }
}

pub(super) fn is_nifti(start: &[u8]) -> bool {
    Header::of(start).is_some_and(|header| header.is_nifti())
}

pub(super) fn is_analyze(start: &[u8], path: &Path) -> bool {
    let is_header = pair_stem(path, "hdr").is_some();
    is_header && Header::of(start).is_some_and(|header| header.version.magic == VERSIONS[0].magic)
}

/// Returns what `path` has before `.extension` and any compressor's extension, if it ends so.
fn pair_stem(path: &Path, extension: &str) -> Option<PathBuf> {
    let ends_in =
        |path: &Path, end: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(end));
    let is_packed = ends_in(path, "gz") || ends_in(path, "bz2");
    let unpacked = if is_packed { path.with_extension("") } else { path.into() };
    ends_in(&unpacked, extension).then(|| unpacked.with_extension(""))
}

/// Finds the other file of the pair that `own` belongs to. One that is packed as `own` is comes
/// first.
fn find_partner(
    job: &Job<'_>,
    own: &Path,
    stem: &Path,
    extension: &str,
) -> gabion::Result<Option<PathBuf>> {
    let mut paths = Vec::new();
    for extension in [extension.to_owned(), extension.to_uppercase()] {
        for packing in ["", ".gz", ".bz2"] {
            paths.push(stem.with_added_extension(format!("{extension}{packing}")));
        }
    }
    paths.sort_by_key(|path| path.extension() != own.extension());
    first_present(job, &paths)
}

/// Finds the header of `path`, if that is the `.img` of a pair. *Collective.*
pub(super) fn header_of(job: &Job<'_>, path: &Path) -> gabion::Result<Option<PathBuf>> {
    match pair_stem(path, "img") {
        Some(stem) => find_partner(job, path, &stem, "hdr"),
        None => Ok(None),
    }
}

/// Reads the header at the `start` of `handle`. The file with the voxels comes first.
pub(super) fn open(
    job: &Job<'_>,
    depth: Depth,
    handle: Handle,
    start: &[u8],
) -> gabion::Result<(Vec<Handle>, Description)> {
    let header = Header::of(start).expect("the format has been recognized");
    let description = header.describe().map_err(|problem| handle.refusal(problem))?;
    if !header.is_pair() {
        return Ok((vec![handle], description));
    }
    let stem = pair_stem(&handle.path, "hdr").unwrap_or_else(|| handle.path.with_extension(""));
    let Some(path) = find_partner(job, &handle.path, &stem, "img")? else {
        let cause =
            format!("its voxels are in {:?}, which is missing", stem.with_added_extension("img"));
        return Err(handle.refusal(Problem::new(cause, "put that file beside it")));
    };
    let mut image = Handle::open(job, &path)?;
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("gz") => image = image.unpack(job, depth, 0, Packing::Gzip)?,
        Some("bz2") => image = image.unpack(job, depth, 0, Packing::Bzip2)?,
        _ => {}
    }
    Ok((vec![image, handle], description))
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

    /// Moves both forms to a grid that has been cropped or coarsened.
    pub(super) fn resample(&mut self, axes: &[Resampling]) {
        let pose_by = |codes| Self { codes, ..self.clone() }.pose(3).expect("one form counts");
        let mut by_quaternion = pose_by([1.0, 0.0]);
        let mut by_matrix = pose_by([0.0, 1.0]);
        by_quaternion.resample(axes);
        by_matrix.resample(axes);
        self.numbers[3..6].copy_from_slice(&by_quaternion.origin);
        self.set_matrix([
            by_matrix.steps[0],
            by_matrix.steps[1],
            by_matrix.steps[2],
            by_matrix.origin,
        ]);
        for (size, axis) in self.spacing[1..].iter_mut().zip(axes) {
            *size *= axis.step;
        }
    }

    fn set_matrix(&mut self, columns: [[f64; 3]; 4]) {
        for (index, number) in self.numbers[6..].iter_mut().enumerate() {
            *number = columns[index % 4][index / 4];
        }
    }

    fn of(geometry: &Geometry) -> Self {
        if let Original::Nifti(forms) = &geometry.original {
            return forms.clone();
        }
        // Beside a unit, a size of 1 would be a statement.
        let unknown = if geometry.unit.is_some() { 0.0 } else { 1.0 };
        let size = |index: usize| index.checked_sub(1).and_then(|axis| geometry.spacing.get(axis));
        let spacing = from_fn(|index| size(index).map_or(1.0, |size| size.unwrap_or(unknown)));
        let mut forms = Self { codes: [0.0; 2], numbers: [0.0; 18], spacing };
        if let Some(Pose { steps, origin }) = &geometry.pose_or_upright(false) {
            forms.codes[1] = ALIGNED_SPACE;
            // A plane's third axis is any that stands on it.
            let [u, v] = [0, 1].map(|axis| steps.get(axis).copied().unwrap_or([0.0, 1.0, 0.0]));
            let normal =
                from_fn(|i| u[(i + 1) % 3] * v[(i + 2) % 3] - u[(i + 2) % 3] * v[(i + 1) % 3]);
            forms.set_matrix([u, v, steps.get(2).copied().unwrap_or(normal), *origin]);
        }
        forms
    }
}

/// Returns the header of an array in Fortran order and this machine's byte order.
pub(super) fn header(metadata: &Metadata) -> Vec<u8> {
    let geometry = &metadata.geometry;
    let dtype = metadata.dtype;
    let full_shape = metadata.full_shape();
    let mut shape = metadata.spatial_shape();
    let has_channels = metadata.position_of(Axis::C).is_some();
    if metadata.is_series() {
        shape.resize(3, 1);
        shape.push(full_shape[T]);
        if has_channels {
            shape.push(full_shape[C]);
        }
    }
    let time_step = metadata.time_step_seconds.filter(|_| metadata.position_of(Axis::T).is_some());
    let version = &VERSIONS[usize::from(shape.iter().any(|&width| width > i16::MAX as u64))];
    let fits = |unit: &Unit| geometry.unit.is_some_and(|own| own.metres() >= unit.metres());
    let unit_index = UNITS.iter().position(fits).unwrap_or(UNITS.len() - 1);
    let unit_code =
        geometry.unit.map_or(0, |_| unit_index + 1) | time_step.map_or(0, |_| TIME_UNITS[0].0);
    let forms = Forms::of(&geometry.in_unit(UNITS[unit_index]));
    let code = TYPES.iter().find(|known| known.1 == dtype).map_or(TYPES[0].0, |known| known.0);
    let widths = (0..7).map(|axis| shape.get(axis).map_or(1.0, |&width| width as f64));
    let mut bytes = vec![0; version.header_bytes + 4];
    for ((offset, stored), numbers) in [
        ((0, I32), &[version.header_bytes as f64][..]),
        (version.dimensions, &Vec::from_iter([shape.len() as f64].into_iter().chain(widths))),
        (version.type_and_bits, &[code, 8.0 * dtype.bytes() as f64]),
        (version.spacing, &[forms.spacing, [time_step.unwrap_or(1.0), 1.0, 1.0, 1.0]].concat()),
        (version.offset, &[bytes.len() as f64]),
        (version.scale, &[1.0, 0.0]),
        (version.units, &[unit_code as f64]),
        (version.intent, &[if has_channels { VECTOR_INTENT } else { 0.0 }]),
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
