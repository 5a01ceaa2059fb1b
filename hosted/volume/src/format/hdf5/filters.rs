//! Undoes the filters of an HDF5 chunk.

use rust_hdf5::format::messages::filter::{self, Filter};

use crate::format::Problem;
use crate::format::codec::{Codec, hdf5_filter, packed_limit_bytes};
use crate::format::problem::{missing, truncated};

/// The filters that the crate undoes.
const OF_THE_CRATE: [u16; 11] = [
    filter::FILTER_SHUFFLE,
    filter::FILTER_FLETCHER32,
    filter::FILTER_SZIP,
    filter::FILTER_NBIT,
    filter::FILTER_LZF,
    filter::FILTER_BLOSC,
    filter::FILTER_BLOSC2,
    filter::FILTER_LZ4,
    filter::FILTER_BSHUF,
    filter::FILTER_BITGROOM,
    filter::FILTER_BITROUND,
];

/// Returns the most that filters make of a chunk. LZ4 in tiny blocks adds half as much again.
pub(super) fn limit_bytes(chunk_bytes: usize) -> usize {
    packed_limit_bytes(chunk_bytes.saturating_add(chunk_bytes / 2))
}

/// Undoes `filters`, but for those whose bits are set in `skipped_mask`.
pub(super) fn undo(
    filters: &[Filter],
    skipped_mask: u32,
    mut bytes: Vec<u8>,
    chunk_bytes: usize,
) -> Result<Vec<u8>, Problem> {
    let limit_bytes = limit_bytes(chunk_bytes);
    for (index, filter) in filters.iter().enumerate().rev() {
        if skipped_mask.unbounded_shr(index as u32) & 1 == 1 {
            continue;
        }
        bytes = match filter.id {
            filter::FILTER_DEFLATE => Codec::Zlib.decode(&bytes, limit_bytes)?,
            filter::FILTER_BZIP2 => Codec::Bzip2.decode(&bytes, limit_bytes)?,
            filter::FILTER_ZSTD => Codec::Zstd.decode(&bytes, limit_bytes)?,
            filter::FILTER_SCALEOFFSET => scale_offset(filter, &bytes, limit_bytes)?,
            id if OF_THE_CRATE.contains(&id) => {
                hdf5_filter(id, &filter.cd_values, &bytes, limit_bytes)?
            }
            id => {
                let name = filter.name.as_deref().unwrap_or("unnamed");
                let advice = "copy it with h5repack -f GZIP=1, where HDF5 has that filter";
                return Err(missing(format!("the filter {id} ({name:?})"), advice));
            }
        };
    }
    if bytes.len() != chunk_bytes {
        return Err(format!("it has {} bytes instead of {chunk_bytes}", bytes.len()).into());
    }
    Ok(bytes)
}

/// Undoes the scale-offset filter. Where that could save no bit, it has stored the numbers whole,
/// in its machine's byte order, and the crate would take that for the order of the dataset.
fn scale_offset(filter: &Filter, packed: &[u8], limit_bytes: usize) -> Result<Vec<u8>, Problem> {
    const HEADER_BYTES: usize = 21;
    const DECIMAL_SCALE: u32 = 0;
    const BIG_ENDIAN: u32 = 1;
    let [scale_kind, scale, count, _, number_bytes @ 1..=8, _, order, ..] = filter.cd_values[..]
    else {
        return Err("its scale-offset filter has the wrong parameters".into());
    };
    let bit_count = 8 * number_bytes;
    let has_header = scale_kind == DECIMAL_SCALE || scale != bit_count;
    if !has_header || !packed.starts_with(&bit_count.to_le_bytes()) {
        return hdf5_filter(filter.id, &filter.cd_values, packed, limit_bytes);
    }
    let end = HEADER_BYTES + count as usize * number_bytes as usize;
    let mut numbers = packed.get(HEADER_BYTES..end).ok_or_else(truncated)?.to_vec();
    if (order == BIG_ENDIAN) != cfg!(target_endian = "big") {
        numbers.chunks_exact_mut(number_bytes as usize).for_each(<[u8]>::reverse);
    }
    Ok(numbers)
}
