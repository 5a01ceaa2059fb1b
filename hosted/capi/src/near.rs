//! Work that a file's concentrators do near the storage, and buffers that a service lends.

use std::ffi::c_void;

use gabion::Result;
use gabion::io::{LentBuffer, Scan, Summary, ValueType};

use crate::argument::{Growable, In, Out, Owned, refusal};
use crate::file::gabion_file;
use crate::status::{gabion_status, guard};

/// Values of type `uint8_t`.
pub const GABION_VALUE_U8: u32 = 1;
/// Values of type `uint16_t`.
pub const GABION_VALUE_U16: u32 = 2;
/// Values of type `uint32_t`.
pub const GABION_VALUE_U32: u32 = 3;
/// Values of type `uint64_t`.
pub const GABION_VALUE_U64: u32 = 4;
/// Values of type `int8_t`.
pub const GABION_VALUE_I8: u32 = 5;
/// Values of type `int16_t`.
pub const GABION_VALUE_I16: u32 = 6;
/// Values of type `int32_t`.
pub const GABION_VALUE_I32: u32 = 7;
/// Values of type `int64_t`.
pub const GABION_VALUE_I64: u32 = 8;
/// Values of type `float`.
pub const GABION_VALUE_F32: u32 = 9;
/// Values of type `double`.
pub const GABION_VALUE_F64: u32 = 10;

/// What a scan counts besides the number, the extremes and the sum of its values.
#[repr(C)]
pub struct gabion_scan_options {
    /// The `sizeof` this struct.
    pub size: usize,
    /// If not 0, the values are big-endian. Default: little-endian.
    pub is_big_endian: u32,
    /// The number of equal bins, at most 65,536. Default: no histogram.
    pub bin_count: u32,
    /// Where the first bin starts.
    pub low: f64,
    /// Where the last bin ends. It holds this edge too.
    pub high: f64,
    /// The point from which squared distances are summed.
    pub center: f64,
}

// SAFETY: It holds only numbers, and has no padding at its end.
unsafe impl Growable for gabion_scan_options {}

/// What a scan has found. NaN and infinities are counted, and left out of all other figures.
#[repr(C)]
pub struct gabion_summary {
    /// The number of finite values.
    pub count: u64,
    /// The number of values that are NaN.
    pub nan_count: u64,
    /// The number of values that are infinite.
    pub infinite_count: u64,
    /// The least value, as the nearest double. It is NaN if there is none.
    pub min: f64,
    /// The greatest value, in the same way.
    pub max: f64,
    /// The least value of an integer type, without rounding. Cast it to that type.
    pub integer_min: u64,
    /// The greatest value of an integer type, in the same way.
    pub integer_max: u64,
    /// The sum, which is rounded once.
    pub sum: f64,
    /// The sum of the squared distances from the options' `center`.
    pub sum_of_squares: f64,
}

/// Memory that a file's offload service can reach.
pub struct gabion_buffer(LentBuffer);

impl gabion_summary {
    fn of(summary: &Summary) -> Self {
        let [min, max] = summary.extremes().unwrap_or([f64::NAN; 2]);
        let [integer_min, integer_max] = summary.integer_extremes().unwrap_or_default();
        Self {
            count: summary.count(),
            nan_count: summary.nan_count(),
            infinite_count: summary.infinite_counts().iter().sum(),
            min,
            max,
            integer_min: integer_min as u64,
            integer_max: integer_max as u64,
            sum: summary.sum(),
            sum_of_squares: summary.sum_of_squares(),
        }
    }
}

pub(crate) fn value_type_of(constant: u32) -> Result<ValueType> {
    Ok(match constant {
        GABION_VALUE_U8 => ValueType::U8,
        GABION_VALUE_U16 => ValueType::U16,
        GABION_VALUE_U32 => ValueType::U32,
        GABION_VALUE_U64 => ValueType::U64,
        GABION_VALUE_I8 => ValueType::I8,
        GABION_VALUE_I16 => ValueType::I16,
        GABION_VALUE_I32 => ValueType::I32,
        GABION_VALUE_I64 => ValueType::I64,
        GABION_VALUE_F32 => ValueType::F32,
        GABION_VALUE_F64 => ValueType::F64,
        other => return Err(refusal(format!("{other} is no GABION_VALUE_ constant"))),
    })
}

/// Stores the CRC-32C of `bytes` from `offset` on, which the concentrators compute. What lies past
/// the end counts as zeros.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_crc32c(
    file: In<'_, gabion_file>,
    offset: u64,
    bytes: u64,
    crc: Out<'_, u32>,
) -> gabion_status {
    guard(|| crc.put("crc", || file.get("file")?.0.crc32c(offset, bytes)))
}

/// Has the concentrators count `value_count` values from `offset` on, whose type is the
/// `GABION_VALUE_` constant `value_type`. It fills the caller's `summary`, and its `histogram` with
/// one count for each bin. Without bins, `histogram` may be null.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_scan(
    file: In<'_, gabion_file>,
    offset: u64,
    value_count: u64,
    value_type: u32,
    options: In<'_, gabion_scan_options>,
    summary: Out<'_, gabion_summary>,
    histogram: Out<'_, u64>,
) -> gabion_status {
    let count = || {
        let gabion_scan_options { is_big_endian, bin_count, low, high, center, .. } =
            options.options("options")?;
        let mut scan = Scan::new(value_type_of(value_type)?).squares_about(center);
        if bin_count > 0 {
            scan = scan.bins(low, high, bin_count);
        }
        let counts = histogram.slice(bin_count as usize, "histogram")?;
        let found =
            file.get("file")?.0.scan(offset, value_count, &scan.big_endian(is_big_endian != 0))?;
        counts.write_copy_of_slice(found.histogram());
        Ok(gabion_summary::of(&found))
    };
    guard(|| summary.put("summary", count))
}

/// Fills the caller's `data` with a box of the array at `offset`, whose last axis is the fastest.
/// The array has values of `value_bytes`, and `axis_count` axes, at most 7, of the lengths in
/// `shape`. The box has `counts` values from `starts` on. Only the box travels.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_read_box(
    file: In<'_, gabion_file>,
    offset: u64,
    value_bytes: u64,
    axis_count: usize,
    shape: In<'_, u64>,
    starts: In<'_, u64>,
    counts: In<'_, u64>,
    data: Out<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| {
        let axes =
            starts.slice(axis_count, "starts")?.iter().zip(counts.slice(axis_count, "counts")?);
        let ranges =
            Vec::from_iter(axes.map(|(&start, &count)| start..start.saturating_add(count)));
        let file = &file.get("file")?.0;
        let shape = shape.slice(axis_count, "shape")?;
        file.read_box(offset, value_bytes, shape, &ranges, data.zeroed(bytes, "data")?)
    })
}

/// Copies `bytes` from `offset` on to `destination`, from `destination_offset` on. Where one
/// concentrator has both subfiles, no data travels. The two ranges must not overlap in one file.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_copy(
    file: In<'_, gabion_file>,
    offset: u64,
    bytes: u64,
    destination: In<'_, gabion_file>,
    destination_offset: u64,
) -> gabion_status {
    guard(|| {
        let destination = &destination.get("destination")?.0;
        file.get("file")?.0.copy_to(offset, bytes, destination, destination_offset)
    })
}

/// Stores in `data` where `bytes` of zeros lie that the file's offload service can reach, so that
/// transfers from and to them cost no copy. Without a service they are ordinary memory. The caller
/// owns `*buffer`, until `gabion_buffer_free`.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_file_lend_buffer(
    file: In<'_, gabion_file>,
    bytes: usize,
    buffer: Out<'_, *mut gabion_buffer>,
    data: Out<'_, *mut c_void>,
) -> gabion_status {
    let lend = || {
        let mut lent = gabion_buffer(file.get("file")?.0.lend_buffer(bytes)?);
        data.put("data", || Ok(lent.0.as_mut_ptr().cast())).map(|()| lent)
    };
    guard(|| buffer.create("buffer", lend))
}

/// Frees `buffer` and its memory, which no request may be using.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_buffer_free(buffer: Owned<gabion_buffer>) -> gabion_status {
    guard(|| buffer.take("buffer").map(drop))
}
