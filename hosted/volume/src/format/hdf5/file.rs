//! The superblock of an HDF5 file, and the blocks of metadata that lie at its addresses.

use std::collections::HashMap;
use std::rc::Rc;

use rust_hdf5::format::btree_v1::ChunkBTreeV1Node;
use rust_hdf5::format::checksum::checksum_metadata;
use rust_hdf5::format::global_heap::GlobalHeapCollection;
use rust_hdf5::format::superblock::{
    FLAG_SWMR_WRITE, FLAG_WRITE_ACCESS, HDF5_SIGNATURE, SuperblockV0V1, SuperblockV2V3,
    detect_superblock_version,
};
use rust_hdf5::format::{BlockReader, FormatContext, FormatError, FormatResult};

use crate::coding::unsigned;
use crate::format::Problem;
use crate::format::codec::CHECKSUM_BYTES;
use crate::format::handle::Handle;
use crate::format::problem::truncated;

const MAX_SUPERBLOCK_BYTES: usize = 256;
/// The most of one block of metadata, and of all blocks of one object header.
pub(super) const MAX_METADATA_BYTES: u64 = 64 << 20;
pub(super) const MAX_CACHE_BYTES: usize = 256 << 10;

pub(in crate::format) fn is_hdf5(handle: &Handle) -> gabion::Result<bool> {
    Ok(find_superblock(handle)?.is_some())
}

/// Finds the superblock. It is at 0, or after a user block of 512 bytes times a power of two.
fn find_superblock(handle: &Handle) -> gabion::Result<Option<u64>> {
    let offsets = [0].into_iter().chain((9..63).map(|bits| 1 << bits));
    for offset in offsets.take_while(|&offset| offset < handle.bytes) {
        if handle.peek(offset, HDF5_SIGNATURE.len())? == HDF5_SIGNATURE {
            return Ok(Some(offset));
        }
    }
    Ok(None)
}

impl From<FormatError> for Problem {
    fn from(error: FormatError) -> Self {
        match error {
            FormatError::ChecksumMismatch { .. } => wrong_sum(),
            FormatError::BufferTooShort { .. } => truncated(),
            FormatError::UnsupportedFeature(feature) => {
                crate::format::problem::missing(feature, REPACK)
            }
            other => format!("its HDF5 metadata is damaged: {other}").into(),
        }
    }
}

/// The advice for a dataset that HDF5 reads, and Gabion does not.
pub(super) const REPACK: &str = "copy the values into a plain dataset, such as with h5py";

fn wrong_sum() -> Problem {
    "its HDF5 metadata fails a checksum".into()
}

/// Returns `block` without the checksum at its end, if that is right.
pub(super) fn strip_checksum(block: &[u8]) -> Result<&[u8], Problem> {
    match block.split_last_chunk::<CHECKSUM_BYTES>() {
        Some((bytes, sum)) if checksum_metadata(bytes).to_le_bytes() == *sum => Ok(bytes),
        _ => Err(wrong_sum()),
    }
}

pub(super) struct File {
    pub(super) handle: Handle,
    /// The file's index among the open files.
    pub(super) index: usize,
    /// The offset at which addresses start.
    base: u64,
    pub(super) context: FormatContext,
    /// The address of the root group.
    pub(super) root: u64,
    /// The address of the object that continues the superblock.
    pub(super) extension: Option<u64>,
    /// Whether a writer has the file open, or has died with it open.
    pub(super) is_unfinished: bool,
}

impl File {
    pub(super) fn new(handle: Handle, index: usize) -> Result<Self, Problem> {
        let base = find_superblock(&handle)?.ok_or("it is no HDF5 file")?;
        let start = handle.peek(base, MAX_SUPERBLOCK_BYTES)?;
        let file = if detect_superblock_version(&start)? < 2 {
            let block = SuperblockV0V1::decode(&start)?;
            let (sizeof_addr, sizeof_size) = (block.sizeof_offsets, block.sizeof_lengths);
            let context = FormatContext { sizeof_addr, sizeof_size };
            let root = block.root_symbol_table_entry.obj_header_addr;
            Self { handle, index, base, context, root, extension: None, is_unfinished: false }
        } else {
            let block = SuperblockV2V3::decode(&start)?;
            let (sizeof_addr, sizeof_size) = (block.sizeof_offsets, block.sizeof_lengths);
            let context = FormatContext { sizeof_addr, sizeof_size };
            let root = block.root_group_object_header_address;
            let extension = defined(block.superblock_extension_address);
            // Only version 3 keeps these flags up to date.
            let flags = block.file_consistency_flags & (FLAG_WRITE_ACCESS | FLAG_SWMR_WRITE);
            let is_unfinished = block.version >= 3 && flags != 0;
            Self { handle, index, base, context, root, extension, is_unfinished }
        };
        if file.address_bytes().max(file.length_bytes()) > size_of::<u64>() {
            return Err(Problem::new("its addresses have over 64 bits", REPACK));
        }
        Ok(file)
    }

    pub(super) fn address_bytes(&self) -> usize {
        self.context.sizeof_addr.into()
    }

    pub(super) fn length_bytes(&self) -> usize {
        self.context.sizeof_size.into()
    }

    /// Returns the offset in the file of `address`.
    pub(super) fn offset(&self, address: u64) -> u64 {
        self.base.saturating_add(address)
    }

    /// Reads exactly `len` bytes of metadata.
    pub(super) fn metadata(&self, address: u64, len: u64) -> Result<Vec<u8>, Problem> {
        if len > MAX_METADATA_BYTES {
            return Err(format!("a block of its metadata claims {len} bytes").into());
        }
        self.handle.read(self.offset(address), len)
    }

    /// Reads at most `len` bytes.
    pub(super) fn peek(&self, address: u64, len: usize) -> Result<Vec<u8>, Problem> {
        Ok(self.handle.peek(self.offset(address), len)?)
    }

    /// Names this file in a `problem` of its own, unless it is the one that the user named.
    pub(super) fn blame(&self, problem: Problem) -> Problem {
        if self.index == 0 { problem } else { problem.within(format!("in {:?}", self.handle.path)) }
    }

    pub(super) fn fields<'a>(&self, bytes: &'a [u8]) -> Fields<'a> {
        Fields { rest: bytes, address_bytes: self.address_bytes() }
    }
}

impl BlockReader for &File {
    fn read_block(&mut self, address: u64, len: u64) -> FormatResult<Vec<u8>> {
        let len = len.min(self.handle.bytes.saturating_sub(self.offset(address)));
        self.metadata(address, len).map_err(as_format_error)
    }
}

impl File {
    /// Returns the object with this `index` in the global heap at `address`.
    pub(super) fn heap_object(&self, address: u64, index: u32) -> Result<Option<Vec<u8>>, Problem> {
        const PREFIX_BYTES: usize = 16;
        let heap_bytes =
            GlobalHeapCollection::decode_size(&self.peek(address, PREFIX_BYTES)?, &self.context)?;
        let (heap, _) = GlobalHeapCollection::decode(
            &self.metadata(address, heap_bytes as u64)?,
            &self.context,
        )?;
        Ok(heap.get_object(index as u16).map(<[u8]>::to_vec))
    }
}

pub(super) fn as_format_error(problem: Problem) -> FormatError {
    FormatError::InvalidData(problem.cause().into())
}

/// Returns `address`, or `None` if it is HDF5's undefined address.
pub(super) fn defined(address: u64) -> Option<u64> {
    (address != rust_hdf5::format::UNDEF_ADDR).then_some(address)
}

/// Reads the fields of a structure, one after the other.
pub(super) struct Fields<'a> {
    pub(super) rest: &'a [u8],
    address_bytes: usize,
}

impl<'a> Fields<'a> {
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8], Problem> {
        self.rest.split_off(..len).ok_or_else(truncated)
    }

    /// Reads a little-endian number of `len` bytes.
    pub(super) fn number(&mut self, len: usize) -> Result<u64, Problem> {
        Ok(unsigned(self.take(len)?, false))
    }

    /// Reads an address that may be undefined.
    pub(super) fn optional_address(&mut self) -> Result<Option<u64>, Problem> {
        let undefined = u64::MAX >> (64 - 8 * self.address_bytes);
        let address = self.address()?;
        Ok((address != undefined).then_some(address))
    }

    pub(super) fn address(&mut self) -> Result<u64, Problem> {
        self.number(self.address_bytes)
    }
}

/// The blocks of chunk indices that one thread has lately read.
#[derive(Default)]
pub(super) struct Cache {
    blocks: HashMap<BlockKey, Rc<[u8]>>,
    bytes: usize,
    /// Decoded nodes of version 1 B-trees. The one that was used last comes last.
    tree_nodes: Vec<(BlockKey, Rc<ChunkBTreeV1Node>)>,
}

#[derive(PartialEq, Eq, Hash)]
struct BlockKey {
    file_index: usize,
    address: u64,
    len: u64,
}

impl Cache {
    /// Reads `len` bytes.
    pub(super) fn read(
        &mut self,
        file: &File,
        address: u64,
        len: u64,
    ) -> Result<Rc<[u8]>, Problem> {
        let key = BlockKey { file_index: file.index, address, len };
        self.get_or_read(key, || Ok(file.metadata(address, len)?.into()))
    }

    /// Reads `len` bytes, and checks them against the checksum that follows.
    pub(super) fn read_checked(
        &mut self,
        file: &File,
        address: u64,
        len: u64,
    ) -> Result<Rc<[u8]>, Problem> {
        let key = BlockKey { file_index: file.index, address, len };
        self.get_or_read(key, || {
            let block = file.metadata(address, len.saturating_add(CHECKSUM_BYTES as u64))?;
            Ok(strip_checksum(&block)?.into())
        })
    }

    /// Has `decode` make a node of `len` bytes, unless it has lately done so.
    pub(super) fn tree_node(
        &mut self,
        file: &File,
        address: u64,
        len: u64,
        decode: impl FnOnce(&[u8]) -> Result<ChunkBTreeV1Node, Problem>,
    ) -> Result<Rc<ChunkBTreeV1Node>, Problem> {
        /// This many nodes hold the path from the root to a leaf, if they have the usual size.
        const NODE_COUNT: usize = 8;
        const MAX_NODE_BYTES: u64 = 8 << 10;
        let key = BlockKey { file_index: file.index, address, len };
        let node = match self.tree_nodes.iter().position(|(own, _)| *own == key) {
            Some(index) => self.tree_nodes.remove(index).1,
            None => Rc::new(decode(&self.read(file, address, len)?)?),
        };
        if self.tree_nodes.len() == NODE_COUNT {
            self.tree_nodes.remove(0);
        }
        if len <= MAX_NODE_BYTES {
            self.tree_nodes.push((key, node.clone()));
        }
        Ok(node)
    }

    fn get_or_read(
        &mut self,
        key: BlockKey,
        read: impl FnOnce() -> Result<Rc<[u8]>, Problem>,
    ) -> Result<Rc<[u8]>, Problem> {
        if let Some(block) = self.blocks.get(&key) {
            return Ok(block.clone());
        }
        if self.bytes > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        let block = read()?;
        self.bytes += block.len();
        self.blocks.insert(key, block.clone());
        Ok(block)
    }
}
