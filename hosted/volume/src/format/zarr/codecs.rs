//! The filters and compressors that an array's metadata names, as steps from bytes to bytes.

use serde_json::Value;

use super::delta::Delta;
use super::fields::{REWRITE, field, name_of};
use crate::format::Problem;
use crate::format::codec::{Checksum, Codec, packed_limit_bytes};
use crate::format::problem::missing;

pub(super) enum Step {
    Bytes(Codec),
    Delta(Delta),
    /// A filter that rounded the values, and so leaves nothing to undo.
    Rounding,
}

impl Step {
    /// Reads a `codec` of either version, which has this `configuration`.
    pub(super) fn parse(codec: &Value, configuration: &Value) -> Result<Self, Problem> {
        let checksum = |kind, default_location: &str| {
            let location = configuration["location"].as_str().unwrap_or(default_location);
            Codec::Checksum { kind, is_at_start: location == "start" }
        };
        let keeps_type =
            configuration.get("astype").is_none_or(|own| *own == configuration["dtype"]);
        let name = name_of(codec);
        Ok(Self::Bytes(match name.trim_start_matches("numcodecs.") {
            "blosc" => Codec::Blosc,
            "bz2" => Codec::Bzip2,
            "gzip" => Codec::Gzip,
            "lz4" => Codec::Lz4,
            "zlib" => Codec::Zlib,
            "zstd" => Codec::Zstd,
            "shuffle" => {
                let element_bytes: Option<u32> = field(configuration, "elementsize")?;
                Codec::Shuffle { element_bytes: element_bytes.unwrap_or(4).max(1) }
            }
            "adler32" => checksum(Checksum::Adler32, "start"),
            "crc32" => checksum(Checksum::Crc32, "start"),
            "crc32c" => checksum(Checksum::Crc32c, "end"),
            "fletcher32" => checksum(Checksum::Fletcher32, "end"),
            "jenkins_lookup3" if configuration["prefix"].is_null() => {
                let seed: Option<u32> = field(configuration, "initval")?;
                checksum(Checksum::Jenkins { seed: seed.unwrap_or(0) }, "end")
            }
            "delta" => return Delta::parse(configuration).map(Self::Delta),
            "bitround" | "quantize" if keeps_type => return Ok(Self::Rounding),
            "quantize" => {
                return Err(missing("the codec \"quantize\" with an \"astype\"", REWRITE));
            }
            _ => return Err(missing(format!("the codec {name:?}"), REWRITE)),
        }))
    }

    /// Returns the largest size that this step can make of `bytes`.
    fn limit_bytes(&self, bytes: usize) -> usize {
        match self {
            Self::Bytes(Codec::Shuffle { .. }) | Self::Rounding => bytes,
            Self::Bytes(_) => packed_limit_bytes(bytes),
            Self::Delta(delta) => delta.encoded_bytes(bytes),
        }
    }
}

/// Returns the most that a chunk of `chunk_bytes` can take after `steps`, with room for a poor
/// compressor.
pub(super) fn stored_limit_bytes(steps: &[Step], chunk_bytes: usize) -> usize {
    limit_bytes(steps, chunk_bytes).saturating_mul(2)
}

/// Returns the most that `steps` make of `chunk_bytes`. Many steps must not add up to any size.
fn limit_bytes(steps: &[Step], chunk_bytes: usize) -> usize {
    const MAX_GROWTH: usize = 8;
    let grown_bytes = steps.iter().fold(chunk_bytes, |bytes, step| step.limit_bytes(bytes));
    grown_bytes.min(packed_limit_bytes(chunk_bytes.saturating_mul(MAX_GROWTH)))
}

/// Undoes the steps of one chunk after the other, and uses its memory again.
#[derive(Default)]
pub(super) struct Decoder {
    zstd: Option<zstd::bulk::Decompressor<'static>>,
    spare: Vec<u8>,
}

impl Decoder {
    /// Undoes `steps`, which were applied to a chunk of `chunk_bytes` and gave `bytes`.
    pub(super) fn decode(
        &mut self,
        steps: &[Step],
        bytes: &mut Vec<u8>,
        chunk_bytes: usize,
    ) -> Result<(), Problem> {
        for (index, step) in steps.iter().enumerate().rev() {
            let limit_bytes = limit_bytes(&steps[..index], chunk_bytes);
            match step {
                Step::Bytes(Codec::Zstd) => self.unzstd(bytes, limit_bytes)?,
                &Step::Bytes(Codec::Checksum { kind, is_at_start }) => {
                    kind.strip(bytes, is_at_start)?
                }
                Step::Bytes(codec) => *bytes = codec.decode(bytes, limit_bytes)?,
                Step::Delta(delta) => *bytes = delta.decode(std::mem::take(bytes), limit_bytes)?,
                Step::Rounding => {}
            }
        }
        match bytes.len() {
            len if len == chunk_bytes => Ok(()),
            len => Err(format!("it holds {len} bytes, and not {chunk_bytes}").into()),
        }
    }

    fn unzstd(&mut self, bytes: &mut Vec<u8>, limit_bytes: usize) -> Result<(), Problem> {
        self.spare.clear();
        self.spare.reserve_exact(limit_bytes);
        let unpacked =
            self.zstd.get_or_insert_default().decompress_to_buffer(bytes, &mut self.spare);
        unpacked.map_err(|cause| cause.to_string())?;
        std::mem::swap(bytes, &mut self.spare);
        Ok(())
    }
}
