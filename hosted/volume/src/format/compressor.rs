//! The compressors of an output.

use std::io::Write;
use std::str::FromStr;

use flate2::{Compress, Compression, FlushCompress, Status};
use gabion::{Error, Result};
use rust_hdf5::format::messages::filter::{self, Filter, FilterPipeline};

use crate::VolumeError;

/// The numbers that Blosc has for shuffling by bytes, and for LZ4.
const BLOSC_SHUFFLE: u32 = 1;
const BLOSC_LZ4: u32 = 1;

/// How the chunks of an output are compressed.
///
/// It is read from a name, which a level may follow: `zstd`, `gzip:6`, `blosc`, `lzw` or `none`.
/// `deflate` and `zlib` mean `gzip`. Blosc shuffles, and uses LZ4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compressor {
    pub(super) kind: Kind,
    pub(super) level: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    None,
    Zstd,
    Gzip,
    /// The same stream as gzip, in the frame that TIFF and HDF5 give it.
    Zlib,
    Blosc,
    Lzw,
}

impl FromStr for Compressor {
    type Err = VolumeError;

    fn from_str(text: &str) -> Result<Self, VolumeError> {
        let text = text.trim().to_ascii_lowercase();
        let (name, level) =
            text.split_once(':').map_or((&*text, None), |(name, level)| (name, Some(level)));
        let (usual, max_level) = match name {
            "none" | "raw" => (Self::NONE, 0),
            "zstd" => (Self::ZSTD, 19),
            "gzip" | "deflate" | "zlib" => (Self::GZIP, 9),
            "blosc" => (Self { kind: Kind::Blosc, level: 5 }, 9),
            "lzw" => (Self { kind: Kind::Lzw, level: 0 }, 0),
            _ => {
                return Err(VolumeError::Argument(
                    "the compressors are zstd, gzip, blosc, lzw and none".into(),
                ));
            }
        };
        match level.map(str::parse) {
            None => Ok(usual),
            Some(Ok(level)) if (1..=max_level).contains(&level) => Ok(Self { level, ..usual }),
            _ if max_level == 0 => Err(VolumeError::Argument(format!("{name} has no levels"))),
            _ => Err(VolumeError::Argument(format!("the levels of {name} are 1 to {max_level}"))),
        }
    }
}

impl Compressor {
    pub(super) const NONE: Self = Self { kind: Kind::None, level: 0 };
    pub(super) const ZSTD: Self = Self { kind: Kind::Zstd, level: 1 };
    pub(super) const GZIP: Self = Self { kind: Kind::Gzip, level: 2 };

    /// Returns the largest size that `bytes` can have after compression.
    pub(super) fn bound(self, bytes: u64) -> u64 {
        const FRAME_BYTES: u64 = 256;
        match self.kind {
            Kind::None => bytes,
            // A code of twelve bits may stand for a single byte.
            Kind::Lzw => bytes + bytes / 2 + bytes / 512 + FRAME_BYTES,
            _ => bytes + bytes / 8 + FRAME_BYTES,
        }
    }

    /// Returns the memory of the compressor's state while it compresses `bytes` at a time.
    pub(super) fn state_bytes(self, bytes: u64) -> u64 {
        const SMALL_STATE_BYTES: u64 = 512 << 10;
        const LARGE_STATE_BYTES: u64 = 2 << 20;
        // From level 4 on, zstd's match tables grow with its input, up to a limit.
        const TABLE_BYTES_PER_BYTE: u64 = 32;
        const MAX_TABLES_BYTES: u64 = 96 << 20;
        match (self.kind, self.level) {
            (Kind::None, _) => 0,
            (Kind::Zstd, 2..=3) => LARGE_STATE_BYTES,
            (Kind::Zstd, 4..) => {
                let tables_bytes = bytes.saturating_mul(TABLE_BYTES_PER_BYTE);
                LARGE_STATE_BYTES + tables_bytes.min(MAX_TABLES_BYTES)
            }
            _ => SMALL_STATE_BYTES,
        }
    }
}

/// One thread's compressor.
pub(super) struct Encoder {
    state: State,
    packed: Vec<u8>,
    compressor: Compressor,
}

enum State {
    None,
    Zstd(zstd::bulk::Compressor<'static>),
    Gzip,
    Zlib(Compress),
    Blosc(FilterPipeline),
    Lzw,
}

impl Encoder {
    /// Creates an encoder for voxels of this size. A zstd frame gets a checksum.
    pub(super) fn new(compressor: Compressor, voxel_bytes: usize) -> std::io::Result<Self> {
        let level = compressor.level;
        let state = match compressor.kind {
            Kind::None => State::None,
            Kind::Zstd => {
                let mut state = zstd::bulk::Compressor::new(level as i32)?;
                state.include_checksum(true)?;
                State::Zstd(state)
            }
            Kind::Gzip => State::Gzip,
            Kind::Zlib => State::Zlib(Compress::new(Compression::new(level), true)),
            Kind::Blosc => {
                // The first two are versions, and the fourth is the size of a chunk, which is not
                // used.
                let cd_values = vec![2, 2, voxel_bytes as u32, 0, level, BLOSC_SHUFFLE, BLOSC_LZ4];
                State::Blosc(FilterPipeline {
                    filters: vec![Filter {
                        id: filter::FILTER_BLOSC,
                        flags: 0,
                        cd_values,
                        name: None,
                    }],
                })
            }
            Kind::Lzw => State::Lzw,
        };
        Ok(Self { state, packed: Vec::new(), compressor })
    }

    /// Leaves the checksum out of zstd frames, where another covers them.
    pub(super) fn without_checksum(mut self) -> std::io::Result<Self> {
        if let State::Zstd(state) = &mut self.state {
            state.include_checksum(false)?;
        }
        Ok(self)
    }

    /// Compresses `bytes`. The result may be extended, and is valid until the next call.
    pub(super) fn encode(&mut self, bytes: &[u8]) -> Result<&mut Vec<u8>> {
        const TRAILER_BYTES: usize = 8;
        let Self { state, packed, compressor } = self;
        packed.clear();
        packed.reserve_exact(compressor.bound(bytes.len() as u64) as usize + TRAILER_BYTES);
        match state {
            State::None => packed.extend_from_slice(bytes),
            State::Zstd(state) => drop(state.compress_to_buffer(bytes, packed)?),
            State::Gzip => {
                let mut stream =
                    flate2::write::GzEncoder::new(&mut *packed, Compression::new(compressor.level));
                stream.write_all(bytes)?;
                stream.finish()?;
            }
            State::Zlib(state) => {
                state.reset();
                if state.compress_vec(bytes, packed, FlushCompress::Finish).map_err(Error::other)?
                    != Status::StreamEnd
                {
                    return Err(Error::other("Deflate has made more of a chunk than it may"));
                }
            }
            State::Blosc(pipeline) => {
                *packed = filter::apply_filters(pipeline, bytes).map_err(Error::other)?
            }
            State::Lzw => {
                let mut state =
                    weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
                state.into_vec(packed).encode_all(bytes).status.map_err(Error::other)?;
            }
        }
        Ok(packed)
    }
}
