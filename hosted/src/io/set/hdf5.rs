//! The little of HDF5's format that striping touches: the superblock, which knows the file's
//! length, and the Subfiling driver's note of the layout, which must agree with the set.

use std::ops::Range;

use gabion_core::io::Layout;

use super::lookup3::lookup3;
use crate::Result;

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
const DRIVER_NAME: &[u8] = b"Subfilin";
/// Enough for any superblock with addresses of up to 8 bytes.
const SUPERBLOCK_BYTES: usize = 80;
const MAX_CHUNK_BYTES: u64 = 1 << 20;
const MAX_CHUNK_COUNT: usize = 64;
const CONTINUATION_MESSAGE: u64 = 0x10;
const DRIVER_MESSAGE: u64 = 0x14;

/// Fills a buffer from an offset of the logical file, with zeros past its end.
pub(crate) type Reader<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<()>;

pub(crate) struct Superblock {
    /// The length of the whole file; `None` if the superblock is damaged.
    pub(crate) file_bytes: Option<u64>,
    at: u64,
    version: u8,
    /// Of an address, and of a length.
    widths: [usize; 2],
    /// The driver's block, or the extension that holds it.
    extra_address: Option<u64>,
    root_address: Option<u64>,
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let digits = bytes.get(at..at.checked_add(width)?).filter(|_| (1..=8).contains(&width))?;
    Some(digits.iter().rev().fold(0, |number, &digit| number << 8 | u64::from(digit)))
}

fn fetch(read: Reader<'_>, offset: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; Some(len).filter(|&len| len <= MAX_CHUNK_BYTES)? as usize];
    read(offset, &mut bytes).ok().map(|()| bytes)
}

impl Superblock {
    /// Looks at the start of a file of `file_bytes`, and behind any user block.
    pub(crate) fn find(read: Reader<'_>, file_bytes: u64) -> Result<Option<Self>> {
        let mut bytes = [0; SUPERBLOCK_BYTES];
        for at in
            [0].into_iter().chain((9..63).map(|bit| 1 << bit)).take_while(|&at| at < file_bytes)
        {
            read(at, &mut bytes)?;
            if bytes.starts_with(SIGNATURE) {
                return Ok(Some(Self::parse(at, &bytes)));
            }
        }
        Ok(None)
    }

    fn parse(at: u64, bytes: &[u8; SUPERBLOCK_BYTES]) -> Self {
        let version = bytes[8];
        let (widths_at, first, extra_index, root_index) = match version {
            0 => (13, 24, 3, 5),
            1 => (13, 28, 3, 5),
            _ => (9, 12, 1, 3),
        };
        let widths @ [width, _] = [bytes[widths_at], bytes[widths_at + 1]].map(usize::from);
        let address = |index| {
            number(bytes, first + index * width, width)
                .filter(|&a| a != u64::MAX >> (64 - 8 * width))
        };
        let end = first + 4 * width;
        let is_whole = version < 2
            || (version < 4
                && number(bytes, end, 4) == bytes.get(..end).map(|b| lookup3(b).into()));
        let file_bytes = address(0)
            .zip(address(2))
            .and_then(|(base, end)| end.checked_sub(base)?.checked_add(at));
        Self {
            file_bytes: file_bytes.filter(|_| is_whole),
            at,
            version,
            widths,
            extra_address: address(extra_index),
            root_address: address(root_index),
        }
    }

    /// The room that the file has before its superblock.
    pub(crate) fn user_block_bytes(&self) -> u64 {
        self.at
    }

    /// Whether both could be the superblock of one file, at two times.
    pub(crate) fn has_same_root(&self, other: &Self) -> bool {
        (self.at, self.version, self.root_address) == (other.at, other.version, other.root_address)
    }

    /// Whether the file lacks even the root group, as the stubs of HDF5's driver do.
    pub(crate) fn is_alone(&self, read: Reader<'_>) -> bool {
        let root = self.root_address.and_then(|root| fetch(read, self.at.checked_add(root)?, 4));
        root.is_some_and(|start| start == [0; 4])
    }

    /// The driver's note, if the file was written through it.
    pub(crate) fn note(&self, read: Reader<'_>) -> Option<Note> {
        let offset = self.at.checked_add(self.extra_address?)?;
        let start = fetch(read, offset, 48)?;
        if self.version < 2 {
            let bytes = fetch(read, offset, 16 + number(&start, 4, 4)?)?;
            return bytes[8..]
                .starts_with(DRIVER_NAME)
                .then(|| Note::new(offset, bytes, 16, false))?;
        }
        // An object header of version 2 has a signature and checksums; one of version 1 has
        // neither.
        let (flags, is_new) = (start[5], start.starts_with(b"OHDR"));
        let size_at = 6 + 16 * usize::from(flags >> 5 & 1) + 4 * usize::from(flags >> 4 & 1);
        let (first, len) = match is_new {
            true => (
                size_at + (1 << (flags & 3)),
                number(&start, size_at, 1 << (flags & 3))?.checked_add(4)?,
            ),
            false => (16, number(&start, 8, 4)?),
        };
        let mut chunks = vec![(offset, first, len.checked_add(first as u64)?)];
        for _ in 0..MAX_CHUNK_COUNT {
            let (offset, first, len) = chunks.pop()?;
            let bytes = fetch(read, offset, len)?;
            for (kind, body) in messages(&bytes, first, is_new.then_some(flags)) {
                let data = &bytes[body.clone()];
                if kind == DRIVER_MESSAGE && data.get(1..)?.starts_with(DRIVER_NAME) {
                    return Note::new(offset, bytes.clone(), body.start + 11, is_new);
                } else if kind == CONTINUATION_MESSAGE {
                    let (address, len) = (
                        number(data, 0, self.widths[0])?,
                        number(data, self.widths[0], self.widths[1])?,
                    );
                    chunks.push((self.at.checked_add(address)?, if is_new { 4 } else { 0 }, len));
                }
            }
        }
        None
    }
}

/// The kind and the place of each message in a chunk. `flags` are those of a version 2 header.
fn messages(
    chunk: &[u8],
    mut at: usize,
    flags: Option<u8>,
) -> impl Iterator<Item = (u64, Range<usize>)> {
    let (kind_width, header_len) =
        flags.map_or((2, 8), |flags| (1, 4 + 2 * usize::from(flags >> 2 & 1)));
    let end = chunk.len().saturating_sub(if flags.is_some() { 4 } else { 0 });
    std::iter::from_fn(move || {
        let (kind, start) = (number(chunk, at, kind_width)?, at + header_len);
        at = start + number(chunk, at + kind_width, 2)? as usize;
        (at <= end).then_some((kind, start..at))
    })
}

/// The piece of a file that holds the driver's two copies of the stripe size and subfile count.
pub(crate) struct Note {
    pub(crate) offset: u64,
    bytes: Vec<u8>,
    copies: [usize; 2],
    has_checksum: bool,
}

impl Note {
    fn new(offset: u64, bytes: Vec<u8>, payload: usize, has_checksum: bool) -> Option<Self> {
        let prefix_len = usize::try_from(number(&bytes, payload + 28, 8)?).ok()?.min(bytes.len());
        let copies = [payload + 12, payload + 57 + prefix_len];
        (copies[1] + 16 <= bytes.len()).then_some(Self { offset, bytes, copies, has_checksum })
    }

    /// The stripe size and the subfile count, by the first copy.
    pub(crate) fn layout(&self) -> [u64; 2] {
        [0, 8].map(|at| number(&self.bytes, self.copies[0] + at, 8).unwrap_or(0))
    }

    /// The same piece as it must be in a set of this `layout`.
    pub(crate) fn rewritten(mut self, layout: Layout) -> Vec<u8> {
        let numbers = [layout.stripe_bytes(), layout.subfile_count().into()].map(u64::to_le_bytes);
        self.copies
            .iter()
            .for_each(|&at| self.bytes[at..at + 16].copy_from_slice(numbers.as_flattened()));
        if let Some((body, checksum)) =
            self.bytes.split_last_chunk_mut().filter(|_| self.has_checksum)
        {
            *checksum = lookup3(body).to_le_bytes();
        }
        self.bytes
    }
}
