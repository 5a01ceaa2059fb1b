//! The compressors and checksums around chunks. Each checksum that a stream has is checked.

use std::io::Read;

use flate2::{Decompress, FlushDecompress, Status};
use rust_hdf5::format::messages::filter::{self, Filter, FilterPipeline};

use super::Problem;

pub(super) const CHECKSUM_BYTES: usize = 4;
const WRONG_SUM: &str = "it fails its checksum";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Blosc,
    Bzip2,
    Gzip,
    /// One block after its unpacked length, as numcodecs writes it.
    Lz4,
    Zlib,
    Zstd,
    /// The first bytes of all elements of this size, then their second bytes, and so on.
    Shuffle {
        element_bytes: u32,
    },
    Checksum {
        kind: Checksum,
        is_at_start: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Checksum {
    Adler32,
    Crc32,
    Crc32c,
    Fletcher32,
    Jenkins { seed: u32 },
}

/// Returns the most that a codec makes of `bytes` that it cannot compress.
pub(super) fn packed_limit_bytes(bytes: usize) -> usize {
    const MAX_HEADER_BYTES: usize = 1024;
    bytes.saturating_add(bytes / 4).saturating_add(MAX_HEADER_BYTES)
}

impl Codec {
    /// Unpacks `packed`. It fails rather than give over `limit_bytes`, so that a damaged chunk
    /// cannot fill the memory.
    pub(super) fn decode(self, packed: &[u8], limit_bytes: usize) -> Result<Vec<u8>, Problem> {
        match self {
            Self::Blosc => hdf5_filter(filter::FILTER_BLOSC, &[], packed, limit_bytes),
            Self::Bzip2 => read_all(bzip2::bufread::MultiBzDecoder::new(packed), limit_bytes),
            Self::Gzip => read_all(flate2::bufread::MultiGzDecoder::new(packed), limit_bytes),
            Self::Lz4 => lz4(packed, limit_bytes),
            Self::Zlib => inflate(packed, limit_bytes),
            Self::Zstd => zstd::bulk::decompress(packed, limit_bytes).map_err(damage),
            Self::Shuffle { element_bytes } => {
                hdf5_filter(filter::FILTER_SHUFFLE, &[element_bytes], packed, limit_bytes)
            }
            Self::Checksum { kind, is_at_start } => {
                let mut bytes = packed.to_vec();
                kind.strip(&mut bytes, is_at_start).map(|()| bytes)
            }
        }
    }
}

impl Checksum {
    /// Takes the checksum out of `packed`, if it is right.
    pub(super) fn strip(self, packed: &mut Vec<u8>, is_at_start: bool) -> Result<(), Problem> {
        let parts = if is_at_start {
            packed.split_first_chunk::<CHECKSUM_BYTES>().map(|(sum, bytes)| (bytes, sum))
        } else {
            packed.split_last_chunk()
        };
        let (bytes, stored_sum) = parts.ok_or(WRONG_SUM)?;
        let sum = match self {
            Self::Adler32 => adler2::adler32_slice(bytes),
            Self::Crc32 => crc32fast::hash(bytes),
            Self::Crc32c => crc32c::crc32c(bytes),
            Self::Jenkins { seed } => rust_hdf5::format::checksum::jenkins_lookup3(bytes, seed),
            Self::Fletcher32 => {
                *packed = hdf5_filter(filter::FILTER_FLETCHER32, &[], packed, packed.len())?;
                return Ok(());
            }
        };
        if sum.to_le_bytes() != *stored_sum {
            return Err(WRONG_SUM.into());
        }
        let start = if is_at_start { 0 } else { bytes.len() };
        packed.drain(start..start + CHECKSUM_BYTES);
        Ok(())
    }
}

/// Undoes one of HDF5's filters, with its `parameters`.
pub(super) fn hdf5_filter(
    id: u16,
    parameters: &[u32],
    packed: &[u8],
    limit_bytes: usize,
) -> Result<Vec<u8>, Problem> {
    let filters = vec![Filter { id, flags: 0, cd_values: parameters.into(), name: None }];
    filter::reverse_filters_masked_bounded(&FilterPipeline { filters }, packed, 0, limit_bytes)
        .map_err(damage)
}

fn damage(cause: impl ToString) -> Problem {
    cause.to_string().into()
}

fn too_long(limit_bytes: usize) -> Problem {
    format!("it unpacks to over {limit_bytes} bytes").into()
}

/// Reads to the end of `stream`, where its checksum is.
fn read_all(stream: impl Read, limit_bytes: usize) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::with_capacity(limit_bytes);
    stream.take(limit_bytes as u64 + 1).read_to_end(&mut bytes).map_err(damage)?;
    if bytes.len() > limit_bytes { Err(too_long(limit_bytes)) } else { Ok(bytes) }
}

fn inflate(packed: &[u8], limit_bytes: usize) -> Result<Vec<u8>, Problem> {
    // With a byte to spare, a stream that just fills the limit still gets to its checksum.
    let mut bytes = Vec::with_capacity(limit_bytes + 1);
    let mut stream = Decompress::new(true);
    // A call takes at most 4 GiB, so go on for as long as one gets further.
    loop {
        let read_bytes = stream.total_in();
        let written_bytes = bytes.len();
        let rest = &packed[read_bytes as usize..];
        let status = stream.decompress_vec(rest, &mut bytes, FlushDecompress::None);
        if bytes.len() > limit_bytes {
            return Err(too_long(limit_bytes));
        }
        if status.map_err(damage)? == Status::StreamEnd {
            return Ok(bytes);
        }
        if (stream.total_in(), bytes.len()) == (read_bytes, written_bytes) {
            return Err("its Deflate stream ends before its checksum".into());
        }
    }
}

fn lz4(packed: &[u8], limit_bytes: usize) -> Result<Vec<u8>, Problem> {
    let (len, block) = lz4_flex::block::uncompressed_size(packed).map_err(damage)?;
    if len > limit_bytes {
        return Err(too_long(limit_bytes));
    }
    lz4_flex::block::decompress(block, len).map_err(damage)
}
