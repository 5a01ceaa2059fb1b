//! Long messages as pieces, so that a relay passes one on while the next arrives.
//!
//! Each piece is compressed by itself, by whoever cut it, and only if that makes it shorter.

use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::{GroupError, MAX_MESSAGE_BYTES, Name};

/// Long enough that a packet's own cost vanishes, and short enough to stay in the cache.
pub(super) const PIECE_BYTES: usize = 256 << 10;
const MIN_PACKED_BYTES: usize = 4 << 10;
/// After this many messages that did not need it, the spare buffer is freed.
const SPARE_LIFE: u32 = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) bytes: Bytes,
    /// The length of the whole message.
    pub(super) total_bytes: u64,
    pub(super) is_last: bool,
    pub(super) is_packed: bool,
}

impl Piece {
    /// The same piece for a receiver that needs its place in the order, but not its bytes.
    pub(super) fn hollow(&self) -> Self {
        Self { is_last: self.is_last, ..Self::default() }
    }
}

/// What is left of a message to cut.
#[derive(Debug)]
pub(super) struct Cutter {
    rest: Bytes,
    total_bytes: u64,
    piece_bytes: usize,
    packs: bool,
}

impl Cutter {
    /// A message that nobody relays or compresses gains nothing from being cut, and would have to
    /// be copied together again.
    pub(super) fn new(message: Bytes, is_relayed: bool, packs: bool) -> Self {
        let piece_bytes = if is_relayed || packs { PIECE_BYTES } else { usize::MAX };
        Self { total_bytes: message.len() as u64, rest: message, piece_bytes, packs }
    }

    pub(super) fn cut(&mut self) -> Piece {
        let is_last = self.rest.len() <= self.piece_bytes;
        let mut bytes =
            if is_last { mem::take(&mut self.rest) } else { self.rest.split_to(self.piece_bytes) };
        let mut is_packed = false;
        if self.packs && bytes.len() >= MIN_PACKED_BYTES {
            let packed = lz4_flex::block::compress(&bytes);
            is_packed = packed.len() < bytes.len() - bytes.len() / 8;
            if is_packed {
                // A plain copy, because the compressor's buffer is as long as its input.
                bytes = Bytes::copy_from_slice(&packed);
            } else {
                // The rest is likely to be like this piece, and not worth the time.
                self.packs = false;
            }
        }
        Piece { bytes, total_bytes: self.total_bytes, is_last, is_packed }
    }
}

/// Puts pieces together. Fresh memory costs more than the copy does, so the buffer of one long
/// message serves for the next if its reader has let go of it.
#[derive(Debug, Default)]
pub(super) struct Joiner {
    spare: Bytes,
    idle_count: u32,
}

impl Joiner {
    /// Adds a piece from `name` to the `partial` message, and yields the message once it is whole.
    pub(super) fn join(
        &mut self,
        name: Name,
        partial: &mut Vec<u8>,
        piece: Piece,
    ) -> Result<Option<Bytes>, GroupError> {
        let Piece { bytes, total_bytes, is_last, is_packed } = piece;
        if is_last && !is_packed && partial.is_empty() && bytes.len() as u64 == total_bytes {
            self.idle_count += u32::from(!self.spare.is_empty());
            if self.idle_count > SPARE_LIFE {
                *self = Self::default();
            }
            return Ok(Some(bytes));
        }
        let (too_long, broken) =
            (GroupError::TooLong { bytes: total_bytes }, GroupError::Protocol { name });
        let total = usize::try_from(total_bytes).ok().filter(|_| total_bytes <= MAX_MESSAGE_BYTES);
        let lacking = total.ok_or(too_long)?.checked_sub(partial.len()).ok_or(broken)?;
        if partial.is_empty() && self.spare.is_unique() && lacking >= self.spare.len() / 2 {
            *partial = mem::take(&mut self.spare).into();
            partial.clear();
        }
        partial.try_reserve_exact(lacking).map_err(|_| too_long)?;
        let start = partial.len();
        if is_packed {
            partial.resize(start + lacking.min(PIECE_BYTES), 0);
            let unpacked = lz4_flex::block::decompress_into(&bytes, &mut partial[start..]);
            unpacked.ok().filter(|&len| start + len == partial.len()).ok_or(broken)?;
        } else {
            partial.extend_from_slice(&bytes);
        }
        if is_last != (partial.len() >= start + lacking) || partial.len() > start + lacking {
            return Err(broken);
        }
        Ok(is_last.then(|| {
            *self = Self { spare: mem::take(partial).into(), idle_count: 0 };
            self.spare.clone()
        }))
    }
}
