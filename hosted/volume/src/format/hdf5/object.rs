//! The header of an HDF5 object: the messages that make it a group, a dataset or a type.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rust_hdf5::format::chunk_index::btree_v2::{Bt2Header, collect_btree_v2_records};
use rust_hdf5::format::fractal_heap::{
    FractalHeapHeader, HeapId, collect_managed_blocks, read_heap_object, read_object,
};
use rust_hdf5::format::messages::superblock_ext::SharedMessageTableMessage;
use rust_hdf5::format::messages::{
    MSG_FLAG_SHARED, MSG_OBJ_HEADER_CONTINUATION, MSG_SHARED_MESSAGE_TABLE,
};
use rust_hdf5::format::object_header::{OCHK_SIGNATURE, OHDR_SIGNATURE};
use rust_hdf5::format::sohm::{SharedLocation, SharedMessagePointer, SohmMasterTable};

use super::file::{File, MAX_METADATA_BYTES, strip_checksum};
use crate::format::Problem;
use crate::format::codec::CHECKSUM_BYTES;

const MAX_PREFIX_BYTES: usize = 34;
const V1_PREFIX_BYTES: u64 = 16;
/// More than the table of shared messages takes with all of its eight indices.
const MAX_SHARED_TABLE_BYTES: usize = 512;

/// The flags of a version 2 header.
const SIZE_WIDTH_BITS: u64 = 0x03;
const HAS_CREATION_ORDER: u64 = 0x04;
const HAS_PHASE_CHANGE: u64 = 0x10;
const HAS_TIMES: u64 = 0x20;

/// How the messages of a header are framed.
#[derive(Clone, Copy)]
struct Framing {
    is_version_1: bool,
    kind_bytes: usize,
    /// The bytes between a message's flags and its body.
    spare_bytes: usize,
}

struct Message {
    kind: u16,
    /// Whether the body only says where the message is.
    is_shared: bool,
    body: Vec<u8>,
}

pub(super) struct Object {
    pub(super) file: Arc<File>,
    messages: Vec<Message>,
}

impl Object {
    pub(super) fn read(file: &Arc<File>, address: u64) -> Result<Self, Problem> {
        let (framing, first_block) = first_block(file, address)?;
        let mut blocks = VecDeque::from([first_block]);
        let mut seen = HashSet::new();
        let mut header_bytes: u64 = 0;
        let mut messages = Vec::new();
        while let Some(block) = blocks.pop_front() {
            for message in framing.messages(file, &block)? {
                if message.kind != MSG_OBJ_HEADER_CONTINUATION {
                    messages.push(message);
                    continue;
                }
                let mut fields = file.fields(&message.body);
                let address = fields.address()?;
                let len = fields.number(file.length_bytes())?;
                header_bytes = header_bytes.saturating_add(len);
                if !seen.insert(address) || header_bytes > MAX_METADATA_BYTES {
                    return Err("an object's header has no end".into());
                }
                blocks.push_back(framing.continuation(file.metadata(address, len)?)?);
            }
        }
        Ok(Self { file: file.clone(), messages })
    }

    pub(super) fn has(&self, kind: u16) -> bool {
        self.messages.iter().any(|message| message.kind == kind)
    }

    /// Returns the bodies of the messages of this `kind`.
    pub(super) fn all(&self, kind: u16) -> impl Iterator<Item = Result<Vec<u8>, Problem>> {
        self.messages.iter().filter(move |message| message.kind == kind).map(move |message| {
            if message.is_shared {
                self.shared(kind, &message.body)
            } else {
                Ok(message.body.clone())
            }
        })
    }

    pub(super) fn first(&self, kind: u16) -> Result<Option<Vec<u8>>, Problem> {
        self.all(kind).next().transpose()
    }

    /// Follows `pointer` to a message in another object, or in the file's heap of shared messages.
    pub(super) fn shared(&self, kind: u16, pointer: &[u8]) -> Result<Vec<u8>, Problem> {
        let pointer = SharedMessagePointer::decode(pointer, &self.file.context)?;
        if pointer.location == SharedLocation::Sohm {
            return self.shared_in_heap(kind, &pointer.heap_id);
        }
        Self::read(&self.file, pointer.oh_addr)?.into_unshared(kind)
    }

    pub(super) fn shared_in_heap(&self, kind: u16, id: &[u8]) -> Result<Vec<u8>, Problem> {
        const NO_HEAP: &str = "it has a shared message, but no heap of them";
        let (mut file, context) = (&*self.file, &self.file.context);
        let extension = Self::read(&self.file, file.extension.ok_or(NO_HEAP)?)?;
        let pointer = extension.into_unshared(MSG_SHARED_MESSAGE_TABLE)?;
        let pointer = SharedMessageTableMessage::decode(&pointer, context)?;
        let table = file.peek(pointer.table_address, MAX_SHARED_TABLE_BYTES)?;
        let table = SohmMasterTable::decode(&table, context, pointer.nindexes)?;
        let heap_address = table.heap_addr(kind).ok_or(NO_HEAP)?;
        let heap = heap_at(file, heap_address)?;
        Ok(read_object(&HeapId::parse(id, &heap, context)?, &heap, context, &mut file)?)
    }

    fn into_unshared(self, kind: u16) -> Result<Vec<u8>, Problem> {
        let mut messages = self.messages.into_iter();
        let found = messages.find(|message| message.kind == kind && !message.is_shared);
        Ok(found.ok_or("a shared message is not where it should be")?.body)
    }
}

/// Reads the messages that start the header at `address`.
fn first_block(file: &File, address: u64) -> Result<(Framing, Vec<u8>), Problem> {
    let prefix = file.peek(address, MAX_PREFIX_BYTES)?;
    let mut fields = file.fields(&prefix);
    if !prefix.starts_with(&OHDR_SIGNATURE) {
        if fields.take(8)?[0] != 1 {
            return Err(format!("it has no object at the address {address}").into());
        }
        let block = file.metadata(address + V1_PREFIX_BYTES, fields.number(4)?)?;
        return Ok((Framing { is_version_1: true, kind_bytes: 2, spare_bytes: 3 }, block));
    }
    let _signature_and_version = fields.take(5)?;
    let flags = fields.number(1)?;
    let bytes_if = |flag: u64, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
    fields.take(bytes_if(HAS_TIMES, 16) + bytes_if(HAS_PHASE_CHANGE, 4))?;
    let message_bytes = fields.number(1 << (flags & SIZE_WIDTH_BITS))?;
    let prefix_bytes = prefix.len() - fields.rest.len();
    let block_bytes = message_bytes.saturating_add((prefix_bytes + CHECKSUM_BYTES) as u64);
    let block = file.metadata(address, block_bytes)?;
    let spare_bytes = bytes_if(HAS_CREATION_ORDER, 2);
    let framing = Framing { is_version_1: false, kind_bytes: 1, spare_bytes };
    Ok((framing, strip_checksum(&block)?[prefix_bytes..].to_vec()))
}

impl Framing {
    /// Returns the part of a further `block` that holds messages.
    fn continuation(self, block: Vec<u8>) -> Result<Vec<u8>, Problem> {
        if self.is_version_1 {
            return Ok(block);
        }
        let messages = strip_checksum(&block)?.strip_prefix(&OCHK_SIGNATURE);
        Ok(messages.ok_or("an object's header goes on in the wrong place")?.to_vec())
    }

    fn messages(self, file: &File, block: &[u8]) -> Result<Vec<Message>, Problem> {
        const SIZE_AND_FLAG_BYTES: usize = 3;
        let mut fields = file.fields(block);
        let mut messages = Vec::new();
        // A block may end in a gap that is too short for a message.
        while fields.rest.len() >= self.kind_bytes + SIZE_AND_FLAG_BYTES + self.spare_bytes {
            let kind = fields.number(self.kind_bytes)? as u16;
            let body_bytes = fields.number(2)? as usize;
            let is_shared = fields.take(1)?[0] & MSG_FLAG_SHARED != 0;
            fields.take(self.spare_bytes)?;
            messages.push(Message { kind, is_shared, body: fields.take(body_bytes)?.to_vec() });
        }
        Ok(messages)
    }
}

/// Reads the header of a fractal heap. The crate would overflow on one whose IDs have no length.
fn heap_at(mut file: &File, address: u64) -> Result<FractalHeapHeader, Problem> {
    if let [b'F', b'R', b'H', b'P', _version, 0, 0] = file.peek(address, 7)?[..] {
        return Err("the IDs of a heap have no length".into());
    }
    let context = &file.context;
    Ok(FractalHeapHeader::read(address, context, &mut file)?)
}

/// The links or attributes of an object that has too many for its header. They lie in a heap, and
/// a B-tree has a record of each.
pub(super) struct DenseStorage<'a> {
    file: &'a File,
    heap: FractalHeapHeader,
    blocks: Vec<rust_hdf5::format::fractal_heap::ManagedBlock>,
    records: Vec<u8>,
    record_bytes: usize,
}

impl<'a> DenseStorage<'a> {
    pub(super) fn read(
        mut file: &'a File,
        heap_address: u64,
        tree_address: u64,
    ) -> Result<Self, Problem> {
        let context = &file.context;
        let heap = heap_at(file, heap_address)?;
        let blocks = collect_managed_blocks(&heap, context, &mut file)?;
        let tree = file.metadata(tree_address, Bt2Header::disk_size(context) as u64)?;
        let tree = Bt2Header::decode(&tree, context)?;
        let records = collect_btree_v2_records(&tree, context, &mut file)?;
        Ok(Self { file, heap, blocks, records, record_bytes: tree.record_size.max(1).into() })
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.records.chunks_exact(self.record_bytes)
    }

    /// Reads the message whose heap ID is at `id_range` in `record`.
    pub(super) fn message(
        &self,
        record: &[u8],
        id_range: Range<usize>,
    ) -> Result<Vec<u8>, Problem> {
        let (mut file, context) = (self.file, &self.file.context);
        let id = record.get(id_range).ok_or("a record of a B-tree is too short")?;
        let id = HeapId::parse(id, &self.heap, context)?;
        Ok(read_heap_object(&id, &self.heap, context, &self.blocks, &mut file)?)
    }
}
