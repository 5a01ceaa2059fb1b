//! The header of MRC 2014, with mrcfile's axes: sections, rows and columns.

use std::array::from_fn;

use mrc::{FileEndian, Header};

use super::problem::{channels, foreign_values, time_series};
use super::{Description, Flat, Original, Problem, Voxels, raw};
use crate::coding::{Coding, Sample};
use crate::metadata::{Geometry, Pose};
use crate::{Axis, Dtype, Unit};

const MODES: [(i32, Dtype); 4] =
    [(0, Dtype::I8), (1, Dtype::I16), (2, Dtype::F32), (6, Dtype::U16)];
const HEADER_BYTES: usize = 1024;
const MAGIC_OFFSET: usize = 208;
/// Where a header says its byte order.
const STAMP_OFFSET: usize = 212;
/// IMOD writes this number into a header, followed by flags.
const IMOD_STAMP: f64 = 1_146_047_817.0;
const IMOD_STAMP_OFFSET: usize = 152;
const IMOD_SIGNED_BYTES: u32 = 1;
/// DeltaVision writes this int16 into a header, which then also counts times and channels.
const DELTAVISION_ID: f64 = -16_224.0;
const DELTAVISION_ID_OFFSET: usize = 96;
const DELTAVISION_TIMES_OFFSET: usize = 180;
const DELTAVISION_CHANNELS_OFFSET: usize = 196;

pub(super) fn is_mrc(start: &[u8]) -> bool {
    start.len() >= HEADER_BYTES && start[MAGIC_OFFSET..].starts_with(b"MAP")
}

/// Returns whether this is MRC from before the year 2000, which has no magic number. Its header
/// must account for the whole file, if the size of that is known.
pub(super) fn is_old_mrc(start: &[u8], file_bytes: Option<u64>) -> bool {
    let Ok(description @ Description { voxels: Voxels::Flat(flat), .. }) = &parse_mrc(start) else {
        return false;
    };
    match file_bytes {
        Some(bytes) => bytes > flat.offset && raw::fits(description, bytes - flat.offset),
        None => !description.shape.contains(&0),
    }
}

/// Decodes a header in either byte order. Old programs leave out the stamp of the byte order, and
/// some write a wrong one. The mode and the number of the first axis are small, so they tell the
/// order too.
fn decode_header(start: &[u8]) -> Result<Header, Problem> {
    let mut bytes: [u8; HEADER_BYTES] = *start.first_chunk().ok_or("it is not an MRC file")?;
    let header = Header::decode_from_bytes(&bytes);
    let is_swapped = |number: i32| number != 0 && (1..256).contains(&number.swap_bytes());
    if !is_swapped(header.mode) && !is_swapped(header.mapc) {
        return Ok(header);
    }
    let is_big_endian = header.detect_endian() != FileEndian::BigEndian;
    bytes[STAMP_OFFSET..][..2].fill(if is_big_endian { 0x11 } else { 0x44 });
    Ok(Header::decode_from_bytes(&bytes))
}

/// Returns the type of mode 0, which is int8 by the standard, and a warning if that is in doubt.
fn byte_type(header: &Header, start: &[u8], is_big_endian: bool) -> (Dtype, Option<String>) {
    let word =
        |index: usize| Dtype::U32.decode(&start[IMOD_STAMP_OFFSET + 4 * index..], is_big_endian);
    if word(0) == IMOD_STAMP {
        let is_signed = word(1) as u32 & IMOD_SIGNED_BYTES != 0;
        return (if is_signed { Dtype::I8 } else { Dtype::U8 }, None);
    }
    let (least, greatest) = (header.dmin, header.dmax);
    if least >= 0.0 && greatest >= least && (128.0..=255.0).contains(&greatest) {
        let warning =
            format!("its header has a maximum of {greatest}, so its bytes are read as unsigned");
        return (Dtype::U8, Some(warning));
    }
    (Dtype::I8, None)
}

pub(super) fn parse(start: &[u8]) -> Result<Description, Problem> {
    let description = parse_mrc(start)?;
    let short =
        |offset: usize| Dtype::I16.decode(&start[offset..], description.coding.is_big_endian);
    if is_mrc(start) || short(DELTAVISION_ID_OFFSET) != DELTAVISION_ID {
        return Ok(description);
    }
    let frame_count = short(DELTAVISION_TIMES_OFFSET);
    let channel_count = short(DELTAVISION_CHANNELS_OFFSET);
    if frame_count > 1.0 {
        return Err(time_series(frame_count));
    }
    if channel_count > 1.0 {
        return Err(channels(channel_count));
    }
    let spacing = description.geometry.spacing;
    let geometry = Geometry { spacing, unit: Some(Unit::MICROMETRE), ..Geometry::default() };
    Ok(Description { geometry, ..description })
}

/// Reads what the header of MRC shares with that of DeltaVision.
fn parse_mrc(start: &[u8]) -> Result<Description, Problem> {
    let header = decode_header(start)?;
    let is_big_endian = header.detect_endian() == FileEndian::BigEndian;
    let known = MODES.iter().find(|known| known.0 == header.mode);
    let (sample, warning) = match (known, header.mode) {
        (_, 0) => {
            let (dtype, warning) = byte_type(&header, start, is_big_endian);
            (Sample::Plain(dtype), warning)
        }
        (Some(&(_, dtype)), _) => (Sample::Plain(dtype), None),
        (_, 12) => (Sample::Half, None),
        (_, 3 | 4) => return Err(foreign_values("complex numbers")),
        (_, 16) => return Err(channels(3)),
        (_, mode) => return Err(foreign_values(format!("MRC's mode {mode}"))),
    };
    let sizes =
        [header.nz, header.ny, header.nx, header.nsymbt].map(|size| u64::try_from(size).ok());
    let [Some(z), Some(y), Some(x), Some(extra_bytes)] = sizes else {
        return Err("its header has a negative size".into());
    };
    if header.is_volume_stack() && header.nz != header.mz {
        return Err(Problem::new(
            "it is a stack of several volumes, such as a time series, which Gabion cannot read",
            "save each by itself",
        ));
    }
    let shape = Vec::from(&[z, y, x][usize::from(header.ispg == 0 && z == 1)..]);
    let flat = Flat { offset: HEADER_BYTES as u64 + extra_bytes, ..Flat::default() };
    Ok(Description {
        names: directions(&header)[3 - shape.len()..]
            .iter()
            .map(|&axis| Some([Axis::X, Axis::Y, Axis::Z][axis]))
            .collect(),
        geometry: geometry(header, shape.len()),
        warnings: Vec::from_iter(warning),
        ..Description::new("mrc", shape, Coding::new(sample, is_big_endian), Voxels::Flat(flat))
    })
}

/// Returns which of x, y and z the sections, the rows and the columns run along.
fn directions(header: &Header) -> [usize; 3] {
    let map = [header.maps, header.mapr, header.mapc];
    if (1..=3).all(|axis| map.contains(&axis)) {
        map.map(|axis| axis as usize - 1)
    } else {
        [2, 1, 0]
    }
}

fn geometry(header: Header, axis_count: usize) -> Geometry {
    let map = directions(&header);
    let sizes = header.voxel_size().map(f64::from);
    let axes = &map[3 - axis_count..];
    let geometry =
        Geometry::new(axes.iter().map(|&axis| sizes[axis]).collect(), Some(Unit::ANGSTROM));
    let step = |&axis: &usize| from_fn(|index| if index == axis { sizes[axis] } else { 0.0 });
    let mut origin = header.origin.map(f64::from);
    if origin == [0.0; 3] {
        let starts = [header.nzstart, header.nystart, header.nxstart];
        for (axis, start) in map.into_iter().zip(starts) {
            origin[axis] = f64::from(start) * sizes[axis];
        }
    }
    let is_upright = header.cell_angles() == [90.0; 3] && sizes.iter().all(|size| size.is_normal());
    let pose = is_upright.then(|| Pose { steps: axes.iter().map(step).collect(), origin });
    Geometry { pose, original: Original::Mrc(header.into()), ..geometry }
}

/// Returns the type in which MRC holds `dtype`.
pub(super) fn stored(dtype: Dtype) -> Dtype {
    match dtype {
        Dtype::Bool | Dtype::I8 => Dtype::I8,
        Dtype::U8 | Dtype::U16 => Dtype::U16,
        Dtype::I16 => Dtype::I16,
        _ => Dtype::F32,
    }
}

pub(super) fn header(shape: &[u64], dtype: Dtype, geometry: &Geometry) -> Result<Vec<u8>, Problem> {
    let width = |count| i32::try_from(shape.iter().rev().nth(count).copied().unwrap_or(1));
    let too_long = |_| "an axis of MRC has fewer than 2^31 voxels";
    let [nx, ny, nz] =
        [width(0).map_err(too_long)?, width(1).map_err(too_long)?, width(2).map_err(too_long)?];
    let mut header = match &geometry.original {
        Original::Mrc(original) => **original,
        _ => placed([nx, ny, nz], shape.len(), &geometry.in_unit(Unit::ANGSTROM)),
    };
    (header.nx, header.ny, header.nz, header.nsymbt, header.extra) = (nx, ny, nz, 0, [0; 100]);
    header.mode = MODES.iter().find(|known| known.1 == dtype).ok_or("MRC has no such type")?.0;
    // These say that the range, the mean and the deviation have not been worked out.
    (header.dmin, header.dmax, header.dmean, header.rms) = (0.0, -1.0, -2.0, -1.0);
    header.map = *b"MAP ";
    header.set_file_endian(FileEndian::native());
    header.set_nversion(20141);
    let mut bytes = [0; HEADER_BYTES];
    header.encode_to_bytes(&mut bytes);
    Ok(bytes.into())
}

/// Creates a header that places the voxels as `geometry` says. MRC can swap axes, but can neither
/// flip nor turn them.
fn placed(widths: [i32; 3], axis_count: usize, geometry: &Geometry) -> Header {
    let upright = geometry.pose_or_upright(true).and_then(|pose| {
        let mut axes = pose.upright_directions()?;
        axes.reverse();
        axes.extend(Vec::from_iter((0..3).filter(|axis| !axes.contains(axis))));
        Some((<[usize; 3]>::try_from(axes).ok()?, pose.origin))
    });
    let (axes, origin) = upright.unwrap_or(([0, 1, 2], [0.0; 3]));
    let mut header = Header::new();
    let mut counts = [0; 3];
    let mut lengths = [0.0; 3];
    for (index, axis) in axes.into_iter().enumerate() {
        let size = if index < axis_count {
            geometry.size_from_end(index).unwrap_or(0.0)
        } else {
            geometry.size_from_end(0).unwrap_or(0.0)
        };
        (counts[axis], lengths[axis]) = (widths[index], (size * f64::from(widths[index])) as f32);
    }
    [header.mx, header.my, header.mz] = counts;
    [header.xlen, header.ylen, header.zlen] = lengths;
    [header.mapc, header.mapr, header.maps] = axes.map(|axis| axis as i32 + 1);
    (header.origin, header.ispg) = (origin.map(|part| part as f32), (axis_count == 3).into());
    header
}

/// Returns whether `geometry` comes from an MRC file, whose header then names the axes again.
pub(super) fn is_original(geometry: &Geometry) -> bool {
    matches!(geometry.original, Original::Mrc(_))
}
