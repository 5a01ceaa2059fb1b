//! Finds a chunk of an HDF5 dataset, in any of the six kinds of index.
//!
//! A look-up reads only the blocks on its way, so an index of any size takes little memory.
//!
//! The *HDF5 File Format Specification* has the layouts, in its appendix on the types of indexes
//! for dataset chunks. Two of them are arrays, with an *entry* for each chunk:
//!
//! - A *fixed array* has all entries in one *data block*.
//! - An *extensible array* has an *index block*, which holds the first few entries. It then points
//!   to the first few data blocks, and to *super blocks*, each of which points to further ones.
//!
//! A long data block is cut into *pages*, each with its own checksum. A bitmap says which pages
//! have been written. The names of `rust_hdf5` shorten these words to `dblk`, `sblk` and `elmt`.

use std::cmp::Ordering;
use std::rc::Rc;

use rust_hdf5::format::btree_v1::ChunkBTreeV1Node;
use rust_hdf5::format::chunk_index::btree_v2::{Bt2Header, find_record};
use rust_hdf5::format::chunk_index::extensible_array::{
    EaDblkPath, EaGeometry, EaLoc, ExtensibleArrayDataBlock, ExtensibleArrayHeader,
};
use rust_hdf5::format::chunk_index::fixed_array::FixedArrayHeader;
use rust_hdf5::format::messages::data_layout::{ChunkIndexType, DataLayoutMessage};
use rust_hdf5::format::messages::dataspace::DataspaceMessage;
use rust_hdf5::format::{BlockReader, FormatResult};

use super::file::{Cache, File, as_format_error, defined};
use super::group::{NODE_PREFIX_BYTES, count_in, tree_node_bytes};
use crate::format::Problem;
use crate::format::codec::CHECKSUM_BYTES;
use crate::format::problem::truncated;

const OUT_OF_ORDER: &str = "the B-tree of its chunks is out of order";
const UNLIMITED: u64 = u64::MAX;
/// The size of the mask of skipped filters.
const MASK_BYTES: usize = 4;
/// The size of a chunk's length in a version 1 B-tree.
const LENGTH_BYTES: usize = 4;
const COORDINATE_BYTES: usize = 8;
/// A block of an array starts with its signature, its version, and a byte that tells whether
/// the dataset has filters.
const SIGNATURE_AND_KIND_BYTES: u64 = 6;

/// Where a chunk lies.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) address: u64,
    pub(super) bytes: u64,
    /// Has a bit set for each filter that was not applied.
    pub(super) skipped_mask: u32,
}

enum Kind {
    /// No chunk has been written.
    Empty,
    Single(Extent),
    /// All chunks lie one after the other.
    Implicit {
        address: u64,
    },
    FixedArray(FixedArrayHeader),
    ExtensibleArray(ExtensibleArrayHeader, EaGeometry),
    BTree1 {
        root: u64,
    },
    BTree2(Bt2Header),
}

pub(super) struct Index {
    kind: Kind,
    chunk: Vec<u64>,
    /// The size of a chunk without filters.
    chunk_bytes: u64,
    /// The shape that the dataset may grow to. The arrays number their chunks by it.
    max_shape: Vec<u64>,
}

impl Index {
    /// Opens the index of a chunked `layout`.
    pub(super) fn open(
        file: &File,
        layout: &DataLayoutMessage,
        space: &DataspaceMessage,
        chunk: &[u64],
        chunk_bytes: u64,
    ) -> Result<Self, Problem> {
        let context = &file.context;
        let kind = match *layout {
            DataLayoutMessage::ChunkedV3 { b_tree_address, .. } => {
                defined(b_tree_address).map_or(Kind::Empty, |root| Kind::BTree1 { root })
            }
            DataLayoutMessage::ChunkedV4 {
                index_type,
                index_address: address,
                single_chunk_filter,
                ..
            } if defined(address).is_some() => {
                let header = |len: usize| file.metadata(address, len as u64);
                match index_type {
                    ChunkIndexType::SingleChunk => {
                        let bytes = single_chunk_filter.map_or(chunk_bytes, |own| own.nbytes);
                        let skipped_mask = single_chunk_filter.map_or(0, |own| own.filter_mask);
                        Kind::Single(Extent { address, bytes, skipped_mask })
                    }
                    ChunkIndexType::Implicit => Kind::Implicit { address },
                    ChunkIndexType::FixedArray => {
                        let header = header(FixedArrayHeader::disk_size(context))?;
                        Kind::FixedArray(FixedArrayHeader::decode(&header, context)?)
                    }
                    ChunkIndexType::ExtensibleArray => {
                        let header = header(ExtensibleArrayHeader::disk_size(context))?;
                        let header = ExtensibleArrayHeader::decode(&header, context)?;
                        let geometry = EaGeometry::new(
                            header.idx_blk_elmts,
                            header.data_blk_min_elmts,
                            header.sup_blk_min_data_ptrs,
                            header.max_nelmts_bits,
                            header.max_dblk_page_nelmts_bits,
                        )?;
                        Kind::ExtensibleArray(header, geometry)
                    }
                    ChunkIndexType::BTreeV2 => {
                        let header = header(Bt2Header::disk_size(context))?;
                        Kind::BTree2(Bt2Header::decode(&header, context)?)
                    }
                }
            }
            _ => Kind::Empty,
        };
        let max_shape = space.max_dims.clone().unwrap_or(space.dims.clone());
        Ok(Self { kind, chunk: chunk.to_vec(), chunk_bytes, max_shape })
    }

    /// Finds the chunk at this `place` in the grid of chunks, if it has been written.
    pub(super) fn find(
        &self,
        file: &File,
        cache: &mut Cache,
        place: &[u64],
    ) -> Result<Option<Extent>, Problem> {
        let mut search = Search { file, cache, chunk_bytes: self.chunk_bytes };
        match &self.kind {
            Kind::Empty => Ok(None),
            Kind::Single(extent) if place.iter().all(|&index| index == 0) => Ok(Some(*extent)),
            Kind::Single(_) => Err("its index has only one chunk".into()),
            Kind::Implicit { address } => {
                let address = at(*address, self.number(place)?, self.chunk_bytes);
                Ok(Some(Extent { address, bytes: self.chunk_bytes, skipped_mask: 0 }))
            }
            Kind::FixedArray(header) => search.fixed_array(header, self.number(place)?),
            Kind::ExtensibleArray(header, geometry) => {
                search.extensible_array(header, geometry, self.number(place)?)
            }
            Kind::BTree1 { root } => {
                let corner = place.iter().zip(&self.chunk).map(|(index, width)| index * width);
                search.btree_1(*root, &Vec::from_iter(corner))
            }
            Kind::BTree2(header) => search.btree_2(header, place),
        }
    }

    /// Returns the number of the chunk at `place`: in C order, but an unlimited axis is the
    /// slowest.
    fn number(&self, place: &[u64]) -> Result<u64, Problem> {
        let mut axes = Vec::from_iter(0..place.len());
        axes.sort_by_key(|&axis| self.max_shape[axis] != UNLIMITED);
        let number = axes.into_iter().try_fold(0_u64, |slower, axis| {
            let count = self.max_shape[axis].div_ceil(self.chunk[axis]);
            slower.checked_mul(count)?.checked_add(place[axis])
        });
        Ok(number.ok_or("it has too many chunks")?)
    }
}

/// Returns the position of item `index`, where items of `item_bytes` lie from `start` on. A
/// position that overflows lies outside any file.
fn at(start: u64, index: u64, item_bytes: u64) -> u64 {
    start.saturating_add(index.saturating_mul(item_bytes))
}

/// Returns the bytes of `block` from `start` on.
fn tail(block: &[u8], start: u64) -> Result<&[u8], Problem> {
    block.get(start as usize..).ok_or_else(truncated)
}

/// Returns whether bit `index` is set, where the first bit of a byte is its highest.
fn is_set(bitmap: &[u8], index: u64) -> Result<bool, Problem> {
    let byte = bitmap.get((index / 8) as usize).ok_or_else(truncated)?;
    Ok(byte & (0x80 >> (index % 8)) != 0)
}

/// The entries of an array that share a checksum: a page, or a data block without pages.
struct Entries {
    address: u64,
    prefix_bytes: u64,
    count: u64,
    entry_bytes: u64,
}

impl Entries {
    /// Locates page `index` of the pages at `address`, each of which has room for `full_count`
    /// entries.
    fn page(address: u64, index: u64, full_count: u64, entry_bytes: u64) -> Self {
        let page_bytes = at(CHECKSUM_BYTES as u64, full_count, entry_bytes);
        Self {
            address: at(address, index, page_bytes),
            prefix_bytes: 0,
            count: full_count,
            entry_bytes,
        }
    }
}

/// One look-up.
struct Search<'a> {
    file: &'a File,
    cache: &'a mut Cache,
    chunk_bytes: u64,
}

impl Search<'_> {
    /// Decodes an entry: an address and, if the dataset has filters, a size and a mask.
    fn extent(&self, entry: &[u8]) -> Result<Option<Extent>, Problem> {
        let mut fields = self.file.fields(entry);
        let Some(address) = fields.optional_address()? else { return Ok(None) };
        if fields.rest.is_empty() {
            return Ok(Some(Extent { address, bytes: self.chunk_bytes, skipped_mask: 0 }));
        }
        let bytes = fields.number(fields.rest.len().saturating_sub(MASK_BYTES))?;
        Ok(Some(Extent { address, bytes, skipped_mask: fields.number(MASK_BYTES)? as u32 }))
    }

    fn entry(&mut self, entries: &Entries, index: u64) -> Result<Option<Extent>, Problem> {
        let &Entries { address, prefix_bytes, count, entry_bytes } = entries;
        let block =
            self.cache.read_checked(self.file, address, at(prefix_bytes, count, entry_bytes))?;
        let rest = tail(&block, at(prefix_bytes, index, entry_bytes))?;
        self.extent(self.file.fields(rest).take(entry_bytes as usize)?)
    }

    /// Reads address `index` of those that lie from `start` on in `block`.
    fn address(&self, block: &[u8], start: u64, index: usize) -> Result<Option<u64>, Problem> {
        let start = at(start, index as u64, self.file.address_bytes() as u64);
        self.file.fields(tail(block, start)?).optional_address()
    }

    /// Returns the bytes at the start of each block of an array, up to the address of its header.
    fn prefix_bytes(&self) -> u64 {
        SIGNATURE_AND_KIND_BYTES + self.file.address_bytes() as u64
    }

    fn fixed_array(
        &mut self,
        header: &FixedArrayHeader,
        number: u64,
    ) -> Result<Option<Extent>, Problem> {
        let Some(address) = defined(header.data_blk_addr) else { return Ok(None) };
        let prefix_bytes = self.prefix_bytes();
        let count = header.num_elmts;
        let entry_bytes = header.element_size.into();
        if number >= count {
            return Err("its index has too few chunks".into());
        }
        if !header.is_paged() {
            return self.entry(&Entries { address, prefix_bytes, count, entry_bytes }, number);
        }
        let block_bytes = prefix_bytes + header.npages().div_ceil(8);
        let block = self.cache.read_checked(self.file, address, block_bytes)?;
        let full_count = header.dblk_page_nelmts();
        let page_index = number / full_count;
        if !is_set(tail(&block, prefix_bytes)?, page_index)? {
            return Ok(None);
        }
        let pages_address = address + block_bytes + CHECKSUM_BYTES as u64;
        let page = Entries::page(pages_address, page_index, full_count, entry_bytes);
        let count = full_count.min(count - page_index * full_count);
        self.entry(&Entries { count, ..page }, number % full_count)
    }

    fn extensible_array(
        &mut self,
        header: &ExtensibleArrayHeader,
        geometry: &EaGeometry,
        number: u64,
    ) -> Result<Option<Extent>, Problem> {
        if number >= header.max_idx_set {
            return Ok(None);
        }
        let entry_bytes = header.raw_elmt_size.into();
        let address_bytes = self.file.address_bytes() as u64;
        // The index block has the first entries, then addresses of data blocks and of super blocks.
        let addresses_start = at(self.prefix_bytes(), geometry.idx_blk_elmts(), entry_bytes);
        let address_count = (geometry.ndblk_addrs() + geometry.nsblk_addrs()) as u64;
        let root_bytes = at(addresses_start, address_count, address_bytes);
        let root = self.cache.read_checked(self.file, header.idx_blk_addr, root_bytes)?;
        let EaLoc::Dblk(spot) = geometry.locate(number)? else {
            let rest = tail(&root, at(self.prefix_bytes(), number, entry_bytes))?;
            return self.extent(self.file.fields(rest).take(entry_bytes as usize)?);
        };

        let offset_bytes = ExtensibleArrayDataBlock::block_offset_size(header.max_nelmts_bits);
        let prefix_bytes = self.prefix_bytes() + offset_bytes as u64;
        let full_count = geometry.dblk_page_nelmts();
        let page_index = spot.offset_in_dblk / full_count;
        let data_address = match spot.path {
            EaDblkPath::Direct { idx } => self.address(&root, addresses_start, idx)?,
            EaDblkPath::ViaSblk { sblk_off, local_dblk, ndblks_in_sblk, .. } => {
                let found =
                    self.address(&root, addresses_start, geometry.ndblk_addrs() + sblk_off)?;
                let Some(address) = found else { return Ok(None) };
                // A super block has a bit for each page, and then the addresses of its data blocks.
                let start = prefix_bytes + geometry.sblk_page_init_len(spot.sblk_idx);
                let block_bytes = at(start, ndblks_in_sblk as u64, address_bytes);
                let block = self.cache.read_checked(self.file, address, block_bytes)?;
                let earlier_page_count =
                    geometry.npages(spot.sblk_idx).saturating_mul(local_dblk as u64);
                let bit = earlier_page_count.saturating_add(page_index);
                if spot.paged && !is_set(tail(&block, prefix_bytes)?, bit)? {
                    return Ok(None);
                }
                self.address(&block, start, local_dblk)?
            }
        };
        let Some(address) = data_address else { return Ok(None) };
        if !spot.paged {
            let entries = Entries { address, prefix_bytes, count: spot.dblk_nelmts, entry_bytes };
            return self.entry(&entries, spot.offset_in_dblk);
        }
        // The start of a data block with pages has nothing that is needed, but it must be whole.
        self.cache.read_checked(self.file, address, prefix_bytes)?;
        let pages_address = address + prefix_bytes + CHECKSUM_BYTES as u64;
        let page = Entries::page(pages_address, page_index, full_count, entry_bytes);
        self.entry(&page, spot.offset_in_dblk % full_count)
    }

    /// Reads the node of a version 1 B-tree at `address`, for chunks with `axis_count` axes.
    fn btree_1_node(
        &mut self,
        address: u64,
        axis_count: usize,
    ) -> Result<Rc<ChunkBTreeV1Node>, Problem> {
        // A key has a length, a mask, the corner, and one more coordinate, which is 0 for a chunk.
        let key_bytes = LENGTH_BYTES + MASK_BYTES + (axis_count + 1) * COORDINATE_BYTES;
        let count = count_in(&self.cache.read(self.file, address, NODE_PREFIX_BYTES)?);
        let len = tree_node_bytes(self.file, count, key_bytes);
        self.cache.tree_node(self.file, address, len, |bytes| {
            let node =
                ChunkBTreeV1Node::decode(bytes, self.file.address_bytes(), axis_count, u16::MAX)?;
            if !node.keys[..node.children.len()].is_sorted_by(|a, b| a.offsets < b.offsets) {
                return Err(OUT_OF_ORDER.into());
            }
            Ok(node)
        })
    }

    fn btree_1(&mut self, root: u64, corner: &[u64]) -> Result<Option<Extent>, Problem> {
        let axis_count = corner.len();
        let (mut address, mut parent_level) = (root, None);
        loop {
            let node = self.btree_1_node(address, axis_count)?;
            if parent_level.is_some_and(|level: u8| node.level.checked_add(1) != Some(level)) {
                return Err(OUT_OF_ORDER.into());
            }
            let keys = &node.keys[..node.children.len()];
            let before_count = keys.partition_point(|key| key.offsets[..axis_count] <= *corner);
            let Some(child) = before_count.checked_sub(1) else { return Ok(None) };
            address = node.children[child];
            if node.level == 0 {
                let key = &keys[child];
                let extent =
                    Extent { address, bytes: key.chunk_size.into(), skipped_mask: key.filter_mask };
                return Ok((key.offsets[..axis_count] == *corner).then_some(extent));
            }
            parent_level = Some(node.level);
        }
    }

    fn btree_2(&mut self, header: &Bt2Header, place: &[u64]) -> Result<Option<Extent>, Problem> {
        // A record is an entry, and then the place of its chunk.
        let entry_bytes =
            usize::from(header.record_size).checked_sub(place.len() * COORDINATE_BYTES);
        let entry_bytes = entry_bytes.ok_or("the records of its chunks are too short")?;
        let compare = |_: &mut Self, record: &[u8]| -> Result<Ordering, Problem> {
            let (coordinates, _) = tail(record, entry_bytes as u64)?.as_chunks();
            Ok(place.iter().copied().cmp(coordinates.iter().copied().map(u64::from_le_bytes)))
        };
        match find_record(header, &self.file.context, self, compare)? {
            Some(record) => self.extent(&record[..entry_bytes]),
            None => Ok(None),
        }
    }
}

impl BlockReader for Search<'_> {
    fn read_block(&mut self, address: u64, len: u64) -> FormatResult<Vec<u8>> {
        Ok(self.cache.read(self.file, address, len).map_err(as_format_error)?.to_vec())
    }
}
