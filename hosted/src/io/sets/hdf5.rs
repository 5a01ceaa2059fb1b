//! The little of HDF5's format that striping touches: the superblock, which knows the file's
//! length, and the Subfiling driver's note of the layout, which must agree with the set.

use std::ops::Range;

use gabion_core::io::Layout;

use super::lookup3::lookup3;
use crate::Result;

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
const DRIVER_NAME: &[u8] = b"Subfilin";
/// This many bytes hold any superblock with addresses of up to 8 bytes.
const SUPERBLOCK_BYTES: usize = 80;
const MAX_HEADER_BLOCK_BYTES: u64 = 1 << 20;
const MAX_HEADER_BLOCK_COUNT: usize = 64;
const CONTINUATION_MESSAGE: u64 = 0x10;
const DRIVER_MESSAGE: u64 = 0x14;
/// A superblock lies at offset 0, or behind a user block of a power of two from 512 bytes on.
const USER_BLOCK_BITS: Range<u32> = 9..63;
const VERSION_OFFSET: usize = 8;
const CHECKSUM_BYTES: usize = 4;
/// In a superblock of version 0 or 1, the driver's block has a version, the length of the note at
/// byte 4, and the driver's name at byte 8. The note follows.
const DRIVER_BLOCK_HEADER_BYTES: usize = 16;
/// A driver message has a version, the driver's name and a length before the note.
const DRIVER_MESSAGE_HEADER_BYTES: usize = 11;
/// Where a note has its first copy of the layout, and the length of the subfiles' prefix.
const FIRST_COPY_OFFSET: usize = 12;
const PREFIX_LEN_OFFSET: usize = 28;
/// Where a note has its second copy of the layout, if the prefix is empty.
const SECOND_COPY_OFFSET: usize = 57;
/// A copy is the stripe size and the subfile count, in 8 bytes each.
const COPY_BYTES: usize = 16;

/// Where one version of the superblock has its fields.
struct Fields {
    /// The offset of the two widths.
    widths_at: usize,
    /// The offset of the list of addresses.
    addresses_at: usize,
    /// The index in that list of the driver's block, or of the extension.
    extra_index: usize,
    /// The index in that list of the root group.
    root_index: usize,
}

impl Fields {
    const BASE_INDEX: usize = 0;
    const END_INDEX: usize = 2;

    fn of(version: u8) -> Self {
        match version {
            0 => Self { widths_at: 13, addresses_at: 24, extra_index: 3, root_index: 5 },
            1 => Self { widths_at: 13, addresses_at: 28, extra_index: 3, root_index: 5 },
            _ => Self { widths_at: 9, addresses_at: 12, extra_index: 1, root_index: 3 },
        }
    }
}

/// Fills a buffer from an offset of the logical file, with zeros past its end.
pub(crate) type Reader<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<()>;

pub(crate) struct Superblock {
    /// The length of the whole file; `None` if the superblock is damaged.
    pub(crate) file_bytes: Option<u64>,
    at: u64,
    version: u8,
    /// The width in bytes of an address, and of a length.
    widths: [usize; 2],
    /// The address of the driver's block, or of the extension that holds it.
    extra_address: Option<u64>,
    root_address: Option<u64>,
}

/// Reads a little-endian number of `width` bytes, if `bytes` has one at `at`.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    if !(1..=8).contains(&width) {
        return None;
    }
    let digits = bytes.get(at..at.checked_add(width)?)?;
    Some(digits.iter().rev().fold(0, |number, &digit| number << 8 | u64::from(digit)))
}

fn fetch(read: Reader<'_>, offset: u64, len: u64) -> Option<Vec<u8>> {
    if len > MAX_HEADER_BLOCK_BYTES {
        return None;
    }
    let mut bytes = vec![0; len as usize];
    read(offset, &mut bytes).ok()?;
    Some(bytes)
}

impl Superblock {
    /// Looks at the start of a file of `file_bytes`, and behind any user block.
    pub(crate) fn find(read: Reader<'_>, file_bytes: u64) -> Result<Option<Self>> {
        let mut bytes = [0; SUPERBLOCK_BYTES];
        for at in [0]
            .into_iter()
            .chain(USER_BLOCK_BITS.map(|bit| 1 << bit))
            .take_while(|&at| at < file_bytes)
        {
            read(at, &mut bytes)?;
            if bytes.starts_with(SIGNATURE) {
                return Ok(Some(Self::parse(at, &bytes)));
            }
        }
        Ok(None)
    }

    fn parse(at: u64, bytes: &[u8; SUPERBLOCK_BYTES]) -> Self {
        let version = bytes[VERSION_OFFSET];
        let Fields { widths_at, addresses_at: first, extra_index, root_index } =
            Fields::of(version);
        let widths @ [width, _] = [bytes[widths_at], bytes[widths_at + 1]].map(usize::from);
        let address = |index| {
            number(bytes, first + index * width, width)
                .filter(|&a| a != u64::MAX >> (64 - 8 * width))
        };
        // From version 2 on, a checksum follows the last address.
        let end = first + (root_index + 1) * width;
        let checksum = bytes.get(..end).map(|checked| lookup3(checked).into());
        let is_whole = match version {
            0 | 1 => true,
            2 | 3 => number(bytes, end, CHECKSUM_BYTES) == checksum,
            _ => false,
        };
        let file_bytes = match (address(Fields::BASE_INDEX), address(Fields::END_INDEX)) {
            (Some(base), Some(end)) if is_whole => {
                end.checked_sub(base).and_then(|bytes| bytes.checked_add(at))
            }
            _ => None,
        };
        Self {
            file_bytes,
            at,
            version,
            widths,
            extra_address: address(extra_index),
            root_address: address(root_index),
        }
    }

    /// Returns the room that the file has before its superblock.
    pub(crate) fn user_block_bytes(&self) -> u64 {
        self.at
    }

    /// Returns whether both could be the superblock of one file, at two times.
    pub(crate) fn has_same_root(&self, other: &Self) -> bool {
        (self.at, self.version, self.root_address) == (other.at, other.version, other.root_address)
    }

    /// Returns whether the file lacks even the root group, as the stubs of HDF5's driver do.
    pub(crate) fn is_alone(&self, read: Reader<'_>) -> bool {
        let root = self.root_address.and_then(|root| fetch(read, self.at.checked_add(root)?, 4));
        root.is_some_and(|start| start == [0; 4])
    }

    /// Returns the driver's note, if the file was written through it.
    pub(crate) fn note(&self, read: Reader<'_>) -> Option<Note> {
        let offset = self.at.checked_add(self.extra_address?)?;
        let start = fetch(read, offset, 48)?;
        if self.version < 2 {
            let note_bytes = number(&start, 4, 4)?;
            let bytes = fetch(read, offset, DRIVER_BLOCK_HEADER_BYTES as u64 + note_bytes)?;
            if !bytes[8..].starts_with(DRIVER_NAME) {
                return None;
            }
            return Note::new(offset, bytes, DRIVER_BLOCK_HEADER_BYTES, false);
        }
        // An object header of version 2 has a signature and checksums; one of version 1 has
        // neither.
        let flags = start[5];
        let is_new = start.starts_with(b"OHDR");
        let (first, len) =
            if is_new { first_messages(&start, flags)? } else { old_first_messages(&start)? };
        let mut blocks = vec![(offset, first, len.checked_add(first as u64)?)];
        for _ in 0..MAX_HEADER_BLOCK_COUNT {
            let (offset, first, len) = blocks.pop()?;
            let bytes = fetch(read, offset, len)?;
            for (kind, body) in messages(&bytes, first, is_new.then_some(flags)) {
                let data = &bytes[body.clone()];
                if kind == DRIVER_MESSAGE && data.get(1..)?.starts_with(DRIVER_NAME) {
                    return Note::new(
                        offset,
                        bytes.clone(),
                        body.start + DRIVER_MESSAGE_HEADER_BYTES,
                        is_new,
                    );
                } else if kind == CONTINUATION_MESSAGE {
                    let address = number(data, 0, self.widths[0])?;
                    let len = number(data, self.widths[0], self.widths[1])?;
                    blocks.push((self.at.checked_add(address)?, if is_new { 4 } else { 0 }, len));
                }
            }
        }
        None
    }
}

/// Returns where the messages start in an object header of version 2 with these `flags`, and
/// their length with the checksum.
fn first_messages(header: &[u8], flags: u8) -> Option<(usize, u64)> {
    const HAS_TIMES: u8 = 1 << 5;
    const HAS_ATTRIBUTE_LIMITS: u8 = 1 << 4;
    // The signature, the version and the flags come first.
    let mut size_at = 6;
    if flags & HAS_TIMES != 0 {
        size_at += 16;
    }
    if flags & HAS_ATTRIBUTE_LIMITS != 0 {
        size_at += 4;
    }
    let size_width = 1 << (flags & 3);
    let len = number(header, size_at, size_width)?.checked_add(CHECKSUM_BYTES as u64)?;
    Some((size_at + size_width, len))
}

/// Returns where the messages start in an object header of version 1, and their length.
fn old_first_messages(header: &[u8]) -> Option<(usize, u64)> {
    const PREFIX_BYTES: usize = 16;
    const SIZE_OFFSET: usize = 8;
    Some((PREFIX_BYTES, number(header, SIZE_OFFSET, 4)?))
}

/// Returns the kind and the place of each message in a block. `flags` are those of a version 2
/// header.
fn messages(
    block: &[u8],
    mut at: usize,
    flags: Option<u8>,
) -> impl Iterator<Item = (u64, Range<usize>)> {
    let (kind_width, header_len) =
        flags.map_or((2, 8), |flags| (1, 4 + 2 * usize::from(flags >> 2 & 1)));
    let end = block.len().saturating_sub(if flags.is_some() { 4 } else { 0 });
    std::iter::from_fn(move || {
        let kind = number(block, at, kind_width)?;
        let start = at + header_len;
        at = start + number(block, at + kind_width, 2)? as usize;
        (at <= end).then_some((kind, start..at))
    })
}

/// The part of a file that holds the driver's two copies of the stripe size and the subfile count.
pub(crate) struct Note {
    pub(crate) offset: u64,
    bytes: Vec<u8>,
    copies: [usize; 2],
    has_checksum: bool,
}

impl Note {
    fn new(offset: u64, bytes: Vec<u8>, payload: usize, has_checksum: bool) -> Option<Self> {
        let prefix_len =
            usize::try_from(number(&bytes, payload + PREFIX_LEN_OFFSET, 8)?).ok()?.min(bytes.len());
        let copies = [payload + FIRST_COPY_OFFSET, payload + SECOND_COPY_OFFSET + prefix_len];
        (copies[1] + COPY_BYTES <= bytes.len()).then_some(Self {
            offset,
            bytes,
            copies,
            has_checksum,
        })
    }

    /// Returns the stripe size and the subfile count, by the first copy.
    pub(crate) fn layout(&self) -> [u64; 2] {
        [0, 8].map(|at| number(&self.bytes, self.copies[0] + at, 8).unwrap_or(0))
    }

    /// Returns the note's bytes as they must be in a set of this `layout`.
    pub(crate) fn rewritten(mut self, layout: Layout) -> Vec<u8> {
        let numbers = [layout.stripe_bytes(), layout.subfile_count().into()].map(u64::to_le_bytes);
        for at in self.copies {
            self.bytes[at..at + COPY_BYTES].copy_from_slice(numbers.as_flattened());
        }
        if self.has_checksum
            && let Some((body, checksum)) = self.bytes.split_last_chunk_mut()
        {
            *checksum = lookup3(body).to_le_bytes();
        }
        self.bytes
    }
}
