//! The links of an HDF5 group, in the symbol table of old files or the messages of new ones.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rust_hdf5::format::btree_v1::BTreeV1Node;
use rust_hdf5::format::local_heap::{
    LocalHeapHeader, local_heap_get_bytes, local_heap_header_size,
};
use rust_hdf5::format::messages::link_info::LinkInfoMessage;
use rust_hdf5::format::messages::{MSG_LINK, MSG_LINK_INFO, MSG_SYMBOL_TABLE};
use rust_hdf5::format::superblock::{SymbolTableCache, symbol_table_entry_size};
use rust_hdf5::format::symbol_table::SymbolTableNode;

use super::file::File;
use super::object::{DenseStorage, Object};
use crate::format::Problem;

/// A node of a symbol table starts with its signature, two more bytes and its count of entries.
pub(super) const NODE_PREFIX_BYTES: u64 = 8;
/// A link's record has the hash of its name, and then its heap ID.
const LINK_ID_RANGE: Range<usize> = 4..11;

#[derive(Clone)]
pub(super) enum Link {
    Hard {
        address: u64,
    },
    Soft {
        path: String,
    },
    External {
        file: PathBuf,
        path: String,
    },
    /// A kind that only the program that wrote it can follow.
    Foreign,
}

/// The links of a group, by name.
pub(super) type Links = BTreeMap<String, Link>;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Reads the links of `object`. Only a group has any.
pub(super) fn links(object: &Object) -> Result<Links, Problem> {
    let file = &*object.file;
    if let Some(table) = object.first(MSG_SYMBOL_TABLE)? {
        return symbol_table(file, &table);
    }
    let mut messages = Result::<Vec<_>, _>::from_iter(object.all(MSG_LINK))?;
    if let Some(info) = object.first(MSG_LINK_INFO)? {
        let (info, _) = LinkInfoMessage::decode(&info, &file.context)?;
        if info.is_dense() {
            let storage =
                DenseStorage::read(file, info.fractal_heap_address, info.name_btree_address)?;
            for record in storage.records() {
                messages.push(storage.message(record, LINK_ID_RANGE)?);
            }
        }
    }
    messages.iter().map(|message| link(file, message)).collect()
}

/// Decodes a link message. The crate's decoder would refuse a name that is not in UTF-8.
fn link(file: &File, message: &[u8]) -> Result<(String, Link), Problem> {
    const LEN_WIDTH_BITS: u8 = 0x03;
    const HAS_CREATION_ORDER: u8 = 0x04;
    const HAS_KIND: u8 = 0x08;
    const HAS_CHARACTER_SET: u8 = 0x10;
    const HARD: u64 = 0;
    const SOFT: u64 = 1;
    const EXTERNAL: u64 = 64;

    let mut fields = file.fields(message);
    let flags = fields.take(2)?[1];
    let bytes_if = |flag: u8, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
    let kind = fields.number(bytes_if(HAS_KIND, 1))?;
    fields.take(bytes_if(HAS_CREATION_ORDER, 8) + bytes_if(HAS_CHARACTER_SET, 1))?;
    let name_bytes = fields.number(1 << (flags & LEN_WIDTH_BITS))?;
    let name = text(fields.take(name_bytes as usize)?);
    if kind == HARD {
        return Ok((name, Link::Hard { address: fields.address()? }));
    }
    let target_bytes = fields.number(2)?;
    let target = fields.take(target_bytes as usize)?;
    let link = match (kind, target) {
        (SOFT, path) => Link::Soft { path: text(path) },
        (EXTERNAL, [_version, names @ ..]) => {
            let mut names = names.split(|&byte| byte == 0);
            let file = OsStr::from_bytes(names.next().unwrap_or_default()).into();
            Link::External { file, path: text(names.next().unwrap_or_default()) }
        }
        _ => Link::Foreign,
    };
    Ok((name, link))
}

/// Reads the links of the table that `message` points to.
fn symbol_table(file: &File, message: &[u8]) -> Result<Links, Problem> {
    let address_bytes = file.address_bytes();
    let length_bytes = file.length_bytes();
    let mut fields = file.fields(message);
    let (tree_address, heap_address) = (fields.address()?, fields.address()?);
    let heap = file.peek(heap_address, local_heap_header_size(address_bytes, length_bytes))?;
    let heap = LocalHeapHeader::decode(&heap, address_bytes, length_bytes)?;
    let names = file.metadata(heap.data_addr, heap.data_size)?;
    let name_at = |offset| local_heap_get_bytes(&names, offset).map(text);

    let entry_bytes = symbol_table_entry_size(address_bytes, length_bytes) as u64;
    let mut links = Links::new();
    for address in leaves(file, tree_address)? {
        let len = NODE_PREFIX_BYTES + entry_count(file, address)? * entry_bytes;
        let leaf = file.metadata(address, len)?;
        for entry in SymbolTableNode::decode(&leaf, address_bytes, length_bytes, u16::MAX)?.entries
        {
            let link = match entry.cache {
                SymbolTableCache::SoftLink { value_offset } => {
                    Link::Soft { path: name_at(value_offset.into())? }
                }
                _ => Link::Hard { address: entry.obj_header_addr },
            };
            links.insert(name_at(entry.name_offset)?, link);
        }
    }
    Ok(links)
}

/// Returns the addresses of the symbol table nodes below the B-tree at `root`.
fn leaves(file: &File, root: u64) -> Result<Vec<u64>, Problem> {
    let address_bytes = file.address_bytes();
    let length_bytes = file.length_bytes();
    let mut pending = vec![root];
    let mut seen = HashSet::from([root]);
    let mut leaves = Vec::new();
    while let Some(address) = pending.pop() {
        let len = tree_node_bytes(file, entry_count(file, address)?, length_bytes);
        let node = file.metadata(address, len)?;
        let node = BTreeV1Node::decode(&node, address_bytes, length_bytes, u16::MAX)?;
        for &child in &node.children {
            if !seen.insert(child) {
                return Err("the B-tree of a group leads in a circle".into());
            }
        }
        let level_below = if node.level == 0 { &mut leaves } else { &mut pending };
        level_below.extend(node.children);
    }
    Ok(leaves)
}

fn entry_count(file: &File, node_address: u64) -> Result<u64, Problem> {
    Ok(count_in(&file.metadata(node_address, NODE_PREFIX_BYTES)?))
}

/// Returns the count of entries in the `prefix` of a node.
pub(super) fn count_in(prefix: &[u8]) -> u64 {
    u16::from_le_bytes([prefix[6], prefix[7]]).into()
}

/// Returns the bytes in use of a version 1 B-tree node: its prefix, its siblings, and keys around
/// its children.
pub(super) fn tree_node_bytes(file: &File, child_count: u64, key_bytes: usize) -> u64 {
    const SIBLING_COUNT: u64 = 2;
    let addresses = (SIBLING_COUNT + child_count) * file.address_bytes() as u64;
    NODE_PREFIX_BYTES + addresses + (child_count + 1) * key_bytes as u64
}
