//! Long messages as fragments, so that a relay passes one on while the next arrives.
//!
//! Each fragment is compressed by itself, by whoever cut it, and only if that makes it shorter.

use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::{GroupError, MAX_MESSAGE_BYTES, Name};

/// Long enough that a packet's own cost vanishes, and short enough to stay in the cache.
pub(super) const FRAGMENT_BYTES: usize = 256 << 10;
const MIN_COMPRESSED_BYTES: usize = 4 << 10;
/// After this many messages that did not need it, the spare buffer is freed.
const MAX_IDLE_COUNT: u32 = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Fragment {
    pub(super) bytes: Bytes,
    /// The length of the whole message.
    pub(super) total_bytes: u64,
    pub(super) is_last: bool,
    pub(super) is_compressed: bool,
}

impl Fragment {
    /// Returns this fragment without its bytes, for a receiver that only needs its place in the
    /// order.
    pub(super) fn without_bytes(&self) -> Self {
        Self { is_last: self.is_last, ..Self::default() }
    }
}

/// Cuts a message into fragments, one at a time.
#[derive(Debug)]
pub(super) struct Fragmenter {
    rest: Bytes,
    total_bytes: u64,
    fragment_bytes: usize,
    compresses: bool,
}

impl Fragmenter {
    /// Starts to cut `message`. It stays whole if nobody relays or compresses it, because it would
    /// only have to be copied together again.
    pub(super) fn new(message: Bytes, is_relayed: bool, compresses: bool) -> Self {
        let fragment_bytes = if is_relayed || compresses { FRAGMENT_BYTES } else { usize::MAX };
        Self { total_bytes: message.len() as u64, rest: message, fragment_bytes, compresses }
    }

    pub(super) fn cut(&mut self) -> Fragment {
        let is_last = self.rest.len() <= self.fragment_bytes;
        let mut bytes = if is_last {
            mem::take(&mut self.rest)
        } else {
            self.rest.split_to(self.fragment_bytes)
        };
        let mut is_compressed = false;
        if self.compresses && bytes.len() >= MIN_COMPRESSED_BYTES {
            let compressed = lz4_flex::block::compress(&bytes);
            is_compressed = compressed.len() < bytes.len() - bytes.len() / 8;
            if is_compressed {
                // A plain copy, because the compressor's buffer is as long as its input.
                bytes = Bytes::copy_from_slice(&compressed);
            } else {
                // The rest is likely to be like this fragment, and not worth the time.
                self.compresses = false;
            }
        }
        Fragment { bytes, total_bytes: self.total_bytes, is_last, is_compressed }
    }
}

/// Puts fragments together. Fresh memory costs more than the copy does, so the buffer of one long
/// message serves for the next if its reader has let go of it.
#[derive(Debug, Default)]
pub(super) struct Reassembler {
    spare: Bytes,
    idle_count: u32,
}

impl Reassembler {
    /// Adds a fragment from `name` to the `partial` message, and yields the message once it is
    /// whole.
    pub(super) fn join(
        &mut self,
        name: Name,
        partial: &mut Vec<u8>,
        fragment: Fragment,
    ) -> Result<Option<Bytes>, GroupError> {
        let Fragment { bytes, total_bytes, is_last, is_compressed } = fragment;
        if is_last && !is_compressed && partial.is_empty() && bytes.len() as u64 == total_bytes {
            if !self.spare.is_empty() {
                self.idle_count += 1;
            }
            if self.idle_count > MAX_IDLE_COUNT {
                *self = Self::default();
            }
            return Ok(Some(bytes));
        }
        let too_long = GroupError::TooLong { bytes: total_bytes };
        let broken = GroupError::Protocol { name };
        if total_bytes > MAX_MESSAGE_BYTES {
            return Err(too_long);
        }
        let total = usize::try_from(total_bytes).map_err(|_| too_long)?;
        let lacking = total.checked_sub(partial.len()).ok_or(broken)?;
        if partial.is_empty() && self.spare.is_unique() && lacking >= self.spare.len() / 2 {
            *partial = mem::take(&mut self.spare).into();
            partial.clear();
        }
        partial.try_reserve_exact(lacking).map_err(|_| too_long)?;
        let start = partial.len();
        if is_compressed {
            partial.resize(start + lacking.min(FRAGMENT_BYTES), 0);
            let decompressed = lz4_flex::block::decompress_into(&bytes, &mut partial[start..]);
            if !decompressed.is_ok_and(|len| start + len == partial.len()) {
                return Err(broken);
            }
        } else {
            partial.extend_from_slice(&bytes);
        }
        let is_whole = partial.len() == total;
        if partial.len() > total || is_last != is_whole {
            return Err(broken);
        }
        if !is_whole {
            return Ok(None);
        }
        *self = Self { spare: mem::take(partial).into(), idle_count: 0 };
        Ok(Some(self.spare.clone()))
    }
}
