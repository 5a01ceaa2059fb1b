//! The checkpoint file. Its words are 64 bits, little-endian.
//!
//! 1. The header has the magic, the version, the extents of the index and of the caller's state,
//!    and a CRC-32 of all that.
//! 2. The sections of all blocks follow, in no fixed order and perhaps with gaps.
//! 3. The index starts with the master's grid, as `AnyGrid::to_words` has it. It then has an entry
//!    for each block, by id: the id, the count of sent messages, and the extents of the sections.
//!
//! A master without a grid writes version 1, whose index has only the entries.
//!
//! An extent is an offset, a length and a CRC-32. A block's sections are its link, what its `save`
//! wrote, its delivered messages, and those still to be delivered. A message is an envelope of 16
//! bytes, a length and the payload.

use std::io::{self, BufRead, BufReader, Read};

use bytemuck::{Pod, Zeroable};

use crate::io::File;
use crate::{Error, Result};

const MAGIC: [u8; 16] = *b"\x89GabionBlocks\r\n\x1a";
const VERSION_WITHOUT_GRID: u64 = 1;
const VERSION_WITH_GRID: u64 = 2;
const VERSIONS: [u64; 2] = [VERSION_WITHOUT_GRID, VERSION_WITH_GRID];
pub(super) const BUFFER_BYTES: usize = 256 << 10;
pub(super) const MESSAGE_HEADER_BYTES: u64 = 24;

/// How many sections a block has. The constants below are their indices in the block's entry.
pub(super) const SECTION_COUNT: usize = 4;
pub(super) const LINK: usize = 0;
pub(super) const BLOCK: usize = 1;
/// The section of the delivered messages. The messages that are still to be delivered follow it.
pub(super) const MESSAGES: usize = 2;

// Blocks' own slices are stored as they lie in memory, and so are these records.
const _: () = assert!(cfg!(target_endian = "little"));

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Extent {
    pub(super) offset: u64,
    pub(super) bytes: u64,
    pub(super) checksum: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    pub(super) id: u64,
    pub(super) sent_count: u64,
    pub(super) sections: [Extent; SECTION_COUNT],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    magic: [u8; 16],
    version: u64,
    pub(super) index: Extent,
    pub(super) state: Extent,
    checksum: u64,
}

impl Header {
    pub(super) fn new(index: Extent, state: Extent, has_grid: bool) -> Self {
        let version = if has_grid { VERSION_WITH_GRID } else { VERSION_WITHOUT_GRID };
        let header = Self { magic: MAGIC, version, index, state, checksum: 0 };
        Self { checksum: header.sum(), ..header }
    }

    pub(super) fn has_grid(&self) -> bool {
        self.version == VERSION_WITH_GRID
    }

    fn sum(&self) -> u64 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..size_of::<Self>() - 8]).into()
    }

    pub(super) fn has_magic(&self) -> bool {
        self.magic == MAGIC
    }

    pub(super) fn is_whole(&self) -> bool {
        self.checksum == self.sum()
    }

    pub(super) fn read_unchecked(file: &File) -> Result<Self> {
        let mut header = Self::zeroed();
        file.read_at(0, bytemuck::bytes_of_mut(&mut header)).map(|()| header)
    }

    pub(super) fn read(file: &File) -> Result<Self> {
        let header = Self::read_unchecked(file)?;
        match header {
            _ if !header.has_magic() => Err(refusal(file, "it is not a checkpoint")),
            Self { version, .. } if !VERSIONS.contains(&version) => Err(refusal(
                file,
                &format!("it has format version {version}, and this Gabion reads {VERSIONS:?}"),
            )),
            _ if !header.is_whole() => Err(refusal(file, "its header is damaged")),
            _ => Ok(header),
        }
    }
}

pub(super) fn refusal(file: &File, problem: &str) -> Error {
    Error::file("restore", file.path(), io::Error::new(io::ErrorKind::InvalidData, problem))
}

struct Section<'a>(&'a File, Extent);

impl Read for Section<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Self(file, rest) = self;
        let len = rest.bytes.min(bytes.len() as u64);
        if len > 0 {
            file.read_at(rest.offset, &mut bytes[..len as usize])?;
        }
        (rest.offset, rest.bytes) = (rest.offset + len, rest.bytes - len);
        Ok(len as usize)
    }
}

impl Extent {
    /// Appends `bytes`, which lie right after the extent.
    /// Adds the length and the checksum of `bytes`, which follow those that the extent has.
    pub(super) fn cover(&mut self, bytes: &[u8]) {
        let mut sum = crc32fast::Hasher::new_with_initial(self.checksum as u32);
        sum.update(bytes);
        (self.bytes, self.checksum) = (self.bytes + bytes.len() as u64, sum.finalize().into());
    }

    pub(super) fn reader(self, file: &File) -> impl BufRead {
        BufReader::with_capacity(self.bytes.min(BUFFER_BYTES as u64) as usize, Section(file, self))
    }

    /// Returns whether the extent lies within the file's `size`, and matches its checksum.
    pub(super) fn is_whole(self, file: &File, size: u64) -> Result<bool> {
        if self.bytes > size.saturating_sub(self.offset) {
            return Ok(false);
        }
        let mut reader = self.reader(file);
        let mut seen = Self::default();
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let len = bytes.len();
            seen.cover(bytes);
            reader.consume(len);
        }
        Ok(seen.checksum == self.checksum)
    }

    /// Reads the extent's bytes. It must be known to be whole.
    pub(super) fn read(self, file: &File) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.bytes as usize];
        Section(file, self).read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
