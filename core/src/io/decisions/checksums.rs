//! The checksum file of a subfile, version 1.
//!
//! It is a header, and then an [`Entry`] for each *piece*: an aligned 4 KiB of the subfile, with
//! zeros past the subfile's end. A kill interrupts a write only between two pages, so it leaves
//! each piece as it was or as it was to be. A writer therefore stores both checksums in the entry,
//! then writes the piece, and then drops the old checksum. At every moment the piece matches one.

use core::ops::Range;

/// The length of a piece.
pub const PIECE_BYTES: usize = 4096;
/// The length of an entry.
pub const ENTRY_BYTES: usize = 8;
/// The length of one checksum in a list that travels with a transfer.
pub const SUM_BYTES: usize = 4;
/// The magic number, and then the version and the length of a piece in 32 bits each.
pub const HEADER: [u8; 24] = *b"\x89GabionCRC32C\r\n\x1a\x01\0\0\0\0\x10\0\0";

/// The CRC-32C of a piece of zeros. It is subtracted from each stored checksum, so that a hole in
/// the checksum file stands for a hole in the subfile.
const ZERO_PIECE_CRC: u32 = 0x98f9_4189;

/// The checksums that a piece may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The CRC-32C before the last write.
    pub before: u32,
    /// The CRC-32C after the last write. Once that write is done, both checksums are the same.
    pub after: u32,
}

impl Entry {
    /// The entry of a piece of zeros.
    pub const ZEROS: Self = Self::settled(ZERO_PIECE_CRC);

    /// Creates the entry of a piece that nobody is writing.
    #[inline]
    pub const fn settled(crc: u32) -> Self {
        Self { before: crc, after: crc }
    }

    /// Returns whether a piece with this `crc` is right.
    #[inline]
    pub fn accepts(self, crc: u32) -> bool {
        crc == self.before || crc == self.after
    }

    /// Returns the entry as it is stored.
    #[inline]
    pub fn encode(self) -> [u8; ENTRY_BYTES] {
        crate::wire::join(self.before ^ ZERO_PIECE_CRC, self.after ^ ZERO_PIECE_CRC).to_le_bytes()
    }

    /// Reads a stored entry.
    #[inline]
    pub fn decode(bytes: [u8; ENTRY_BYTES]) -> Self {
        let (before, after) = crate::wire::split(u64::from_le_bytes(bytes));
        Self { before: before ^ ZERO_PIECE_CRC, after: after ^ ZERO_PIECE_CRC }
    }
}

/// Returns where the piece starts that holds the byte at `offset`.
#[inline]
pub fn piece_start(offset: u64) -> u64 {
    offset - offset % PIECE_BYTES as u64
}

/// Returns the most bytes from `offset` on that end where a piece does, and are at most
/// `max_bytes`, which must be a whole number of pieces.
pub fn bytes_to_piece_end(offset: u64, max_bytes: u64) -> u64 {
    max_bytes - offset % PIECE_BYTES as u64
}

/// Returns where the checksum file has the entry for the byte at `offset` of the subfile.
#[inline]
pub fn entry_offset(offset: u64) -> u64 {
    HEADER.len() as u64 + offset / PIECE_BYTES as u64 * ENTRY_BYTES as u64
}

/// Returns the length of the subfile that a checksum file of `file_bytes` has entries for.
pub fn covered_bytes(file_bytes: u64) -> u64 {
    let entry_count = file_bytes.saturating_sub(HEADER.len() as u64).div_ceil(ENTRY_BYTES as u64);
    entry_count.saturating_mul(PIECE_BYTES as u64).min(crate::io::MAX_FILE_BYTES)
}

/// Returns the length of the list with a checksum for each piece that `bytes` from `offset` on
/// touch.
#[inline]
pub fn list_bytes(offset: u64, bytes: u64) -> u64 {
    let spanned_bytes = (offset % PIECE_BYTES as u64).saturating_add(bytes);
    spanned_bytes.div_ceil(PIECE_BYTES as u64) * SUM_BYTES as u64
}

/// Cuts `len` bytes that lie at `offset` into what comes before the first whole piece, the whole
/// pieces, and the rest. Any of the three may be empty.
#[inline]
pub fn split(offset: u64, len: usize) -> [Range<usize>; 3] {
    let head_len = len.min((offset.wrapping_neg() % PIECE_BYTES as u64) as usize);
    let tail_start = len - (len - head_len) % PIECE_BYTES;
    [0..head_len, head_len..tail_start, tail_start..len]
}
