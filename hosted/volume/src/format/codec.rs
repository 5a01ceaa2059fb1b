//! The compressors and checksums around the chunks of Zarr and HDF5.

use std::io::Read;

use super::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Blosc,
    Zstd,
    Gzip,
    Zlib,
    Lzf,
    Crc32c,
}

impl Codec {
    /// By its name in Zarr.
    pub(super) fn named(name: &str) -> Result<Self, Problem> {
        Ok(match name.trim_start_matches("numcodecs.") {
            "blosc" => Self::Blosc,
            "zstd" => Self::Zstd,
            "gzip" => Self::Gzip,
            "zlib" => Self::Zlib,
            "crc32c" => Self::Crc32c,
            _ => {
                return Err(
                    format!("it needs the codec {name:?}, which Gabion does not have").into()
                );
            }
        })
    }

    /// Stops a little past `expected_bytes`, so that a damaged chunk cannot fill the memory.
    pub(super) fn decode(self, packed: &[u8], expected_bytes: usize) -> Result<Vec<u8>, Problem> {
        let limit_bytes = expected_bytes + expected_bytes / 64 + 1024;
        let read = |stream: &mut dyn Read| {
            let mut bytes = Vec::with_capacity(expected_bytes);
            stream.take(limit_bytes as u64).read_to_end(&mut bytes).map(|_| bytes)
        };
        Ok(match self {
            Self::Blosc => blosc(packed, limit_bytes).ok_or("Blosc cannot unpack it")?,
            Self::Zstd => zstd::bulk::decompress(packed, limit_bytes)?,
            Self::Gzip => read(&mut flate2::bufread::MultiGzDecoder::new(packed))?,
            Self::Zlib => read(&mut flate2::bufread::ZlibDecoder::new(packed))?,
            Self::Lzf => lzf::decompress(packed, limit_bytes).map_err(|cause| cause.to_string())?,
            Self::Crc32c => match packed.split_last_chunk() {
                Some((bytes, sum)) if crc32c::crc32c(bytes).to_le_bytes() == *sum => bytes.into(),
                _ => return Err("it fails its checksum".into()),
            },
        })
    }
}

#[expect(unsafe_code, reason = "Blosc is a C library")]
fn blosc(packed: &[u8], limit_bytes: usize) -> Option<Vec<u8>> {
    let (start, mut len) = (packed.as_ptr().cast(), 0);
    // SAFETY: It reads at most the length that it is given.
    let is_valid = unsafe { blosc_src::blosc_cbuffer_validate(start, packed.len(), &mut len) } == 0;
    let mut bytes = (is_valid && len <= limit_bytes).then(|| vec![0u8; len])?;
    // SAFETY: Blosc has found the buffer safe to unpack, and writes at most `len` bytes.
    let count =
        unsafe { blosc_src::blosc_decompress_ctx(start, bytes.as_mut_ptr().cast(), len, 1) };
    (usize::try_from(count) == Ok(len)).then_some(bytes)
}
