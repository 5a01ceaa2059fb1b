//! Writes an HDF5 file with one chunked dataset, `/data`, in the format of HDF5 1.10.
//!
//! All its structures come before the chunks: the superblock, the root group, a heap with the names
//! of the axes, the dataset, and a fixed array with the address of each chunk.

use std::io::Write;

use gabion::Result;
use rust_hdf5::format::checksum::checksum_metadata;
use rust_hdf5::format::messages::filter::{FILTER_DEFLATE, FILTER_ZSTD};
use rust_hdf5::format::messages::{MSG_ATTRIBUTE, MSG_DATA_LAYOUT, MSG_DATASPACE, MSG_DATATYPE};
use rust_hdf5::format::messages::{
    MSG_FILL_VALUE, MSG_FILTER_PIPELINE, MSG_GROUP_INFO, MSG_LINK, MSG_LINK_INFO,
};

use crate::engine::Order;
use crate::format::Problem;
use crate::format::codec::CHECKSUM_BYTES;
use crate::format::compressor::{Compressor, Kind};
use crate::format::output::{Chunking, Header, Layout, NextExtent};
use crate::metadata::Naming;
use crate::region::{Shape, tile_counts, voxel_count};
use crate::{Dtype, Metadata, Unit};

const UNDEFINED: u64 = u64::MAX;
const DATASET_NAME: &[u8] = b"data";
/// The places of the structures. Each has room to spare.
const ROOT_ADDRESS: u64 = 48;
const HEAP_ADDRESS: u64 = 256;
/// HDF5 allows no smaller heap.
const HEAP_BYTES: u64 = 4096;
const DATASET_ADDRESS: u64 = HEAP_ADDRESS + HEAP_BYTES;
const INDEX_ADDRESS: u64 = DATASET_ADDRESS + 1024;
const ENTRIES_ADDRESS: u64 = INDEX_ADDRESS + 64;
/// The index has a checksum for each page of two to this power entries.
const PAGE_BITS: u8 = 10;
const PAGE_LEN: u64 = 1 << PAGE_BITS;
/// The signature, version and kind of the block of entries, and the address of the index.
const ENTRIES_PREFIX_BYTES: u64 = 14;
const MASK_BYTES: u64 = 4;

/// Returns how a volume lies in an HDF5 file, in chunks of this shape.
pub(in crate::format) fn layout(
    metadata: &Metadata,
    chunk: Shape,
    compressor: Compressor,
) -> Result<Layout, Problem> {
    let compressor = match compressor.kind {
        Kind::Gzip => Compressor { kind: Kind::Zlib, ..compressor },
        Kind::Blosc | Kind::Lzw => {
            return Err("the compressors of HDF5 are gzip, zstd and none".into());
        }
        _ => compressor,
    };
    Ok(Layout {
        order: Order::ending_in(metadata.slots()),
        dtype: metadata.dtype,
        header: Box::new(Structures { metadata: metadata.clone(), chunk, compressor }),
        chunking: Some(Chunking { chunk, is_sparse: true, compressor }),
    })
}

struct Structures {
    metadata: Metadata,
    chunk: Shape,
    compressor: Compressor,
}

/// The fields of a structure, which are little-endian.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn number(self, number: u64, len: usize) -> Self {
        self.bytes(&number.to_le_bytes()[..len])
    }

    fn numbers(self, numbers: &[u64], len: usize) -> Self {
        numbers.iter().fold(self, |fields, &number| fields.number(number, len))
    }

    fn with_checksum(self) -> Vec<u8> {
        let sum = checksum_metadata(&self.0);
        self.number(sum.into(), CHECKSUM_BYTES).0
    }
}

fn fields(start: &[u8]) -> Fields {
    Fields::default().bytes(start)
}

/// Returns an object header of version 2, whose size has two bytes.
fn object(messages: &[(u16, Vec<u8>)]) -> Vec<u8> {
    let mut body = Fields::default();
    for (kind, message) in messages {
        body = body
            .number((*kind).into(), 1)
            .number(message.len() as u64, 2)
            .bytes(&[0])
            .bytes(message);
    }
    fields(b"OHDR\x02\x01").number(body.0.len() as u64, 2).bytes(&body.0).with_checksum()
}

fn root_group() -> Vec<u8> {
    let link =
        fields(&[1, 0, DATASET_NAME.len() as u8]).bytes(DATASET_NAME).number(DATASET_ADDRESS, 8);
    let no_heap_of_links = fields(&[0, 0]).numbers(&[UNDEFINED; 2], 8);
    object(&[(MSG_LINK_INFO, no_heap_of_links.0), (MSG_GROUP_INFO, vec![0, 0]), (MSG_LINK, link.0)])
}

/// Returns a simple dataspace of version 2.
fn dataspace(shape: &[u64]) -> Vec<u8> {
    fields(&[2, shape.len() as u8, 0, 1]).numbers(shape, 8).0
}

/// Returns a datatype in this machine's byte order. Bool is the enumeration that h5py has for it.
fn datatype(dtype: Dtype) -> Vec<u8> {
    const INTEGER: u8 = 0x10;
    const FLOAT: u8 = 0x11;
    const ENUMERATION: u8 = 0x38;
    const SIGNED: u8 = 0x08;
    const IMPLIED_LEADING_BIT: u8 = 0x20;
    let size = dtype.bytes() as u64;
    let order = u8::from(cfg!(target_endian = "big"));
    let number = |start: &[u8]| fields(start).number(size, 4).number(0, 2).number(8 * size, 2);
    let float = |mantissa_bits: u8, exponent_bits: u8| {
        let start = number(&[FLOAT, order | IMPLIED_LEADING_BIT, mantissa_bits + exponent_bits, 0]);
        start
            .bytes(&[mantissa_bits, exponent_bits, 0, mantissa_bits])
            .number((1 << (exponent_bits - 1)) - 1, 4)
    };
    match dtype {
        Dtype::Bool => fields(&[ENUMERATION, 2, 0, 0])
            .number(1, 4)
            .bytes(&datatype(Dtype::I8))
            .bytes(b"FALSE\0TRUE\0\x00\x01"),
        Dtype::F32 => float(23, 8),
        Dtype::F64 => float(52, 11),
        _ if dtype.range()[0] < 0 => number(&[INTEGER, order | SIGNED, 0, 0]),
        _ => number(&[INTEGER, order, 0, 0]),
    }
    .0
}

/// Returns an attribute of version 3, with `count` values.
fn attribute(name: &str, datatype: &[u8], count: usize, values: &[u8]) -> (u16, Vec<u8>) {
    let space = dataspace(&[count as u64]);
    let start = fields(&[3, 0])
        .numbers(&[name.len() + 1, datatype.len(), space.len()].map(|len| len as u64), 2);
    (
        MSG_ATTRIBUTE,
        start
            .bytes(&[0])
            .bytes(name.as_bytes())
            .bytes(&[0])
            .bytes(datatype)
            .bytes(&space)
            .bytes(values)
            .0,
    )
}

impl Structures {
    fn chunk_count(&self) -> u64 {
        voxel_count(&tile_counts(self.metadata.full_shape(), self.chunk))
    }

    fn is_compressed(&self) -> bool {
        self.compressor.kind != Kind::None
    }

    /// Returns the bytes in which an entry has the size of a compressed chunk. HDF5 fixes this
    /// rule.
    fn size_bytes(&self) -> usize {
        let chunk_bytes = voxel_count(&self.chunk) * self.metadata.dtype.bytes() as u64;
        (1 + (chunk_bytes.ilog2() as usize + 8) / 8).min(8)
    }

    fn entry_bytes(&self) -> u64 {
        8 + if self.is_compressed() { self.size_bytes() as u64 + MASK_BYTES } else { 0 }
    }

    /// Returns the pages of the index, if it has too many entries to do without.
    fn page_count(&self) -> Option<u64> {
        (self.chunk_count() > PAGE_LEN).then(|| self.chunk_count().div_ceil(PAGE_LEN))
    }

    /// Returns a global heap with the name of each axis, from index 1 on.
    fn heap(&self) -> Vec<u8> {
        let mut heap = fields(b"GCOL\x01\0\0\0").number(HEAP_BYTES, 8);
        for (index, axis) in (1..).zip(&self.metadata.axes) {
            heap =
                heap.number(index, 8).number(1, 8).bytes(axis.to_string().as_bytes()).number(0, 7);
        }
        let free_bytes = HEAP_BYTES - heap.0.len() as u64;
        heap.number(0, 8).number(free_bytes, 8).0
    }

    fn attributes(&self) -> Vec<(u16, Vec<u8>)> {
        let Metadata { axes, naming, geometry, .. } = &self.metadata;
        let mut attributes = Vec::new();
        if *naming == Naming::Stated || (*naming == Naming::Usual && self.metadata.is_series()) {
            const VARIABLE_STRING: [u8; 8] = [0x19, 1, 0, 0, 16, 0, 0, 0];
            let string = fields(&VARIABLE_STRING).bytes(&datatype(Dtype::U8)).0;
            let reference =
                |all: Fields, index| all.number(1, 4).number(HEAP_ADDRESS, 8).number(index, 4);
            let references = (1..=axes.len() as u64).fold(Fields::default(), reference);
            attributes.push(attribute("DIMENSION_LABELS", &string, axes.len(), &references.0));
        }
        if geometry.unit.is_some() {
            let sizes = Vec::from_iter(
                geometry.in_unit(Unit::MICROMETRE).spacing.iter().map(|size| size.unwrap_or(0.0)),
            );
            attributes.push(attribute(
                "element_size_um",
                &datatype(Dtype::F64),
                sizes.len(),
                bytemuck::cast_slice(&sizes),
            ));
        }
        attributes
    }

    fn dataset(&self) -> Vec<u8> {
        const CHUNKED: u8 = 2;
        const FIXED_ARRAY: u8 = 3;
        // Chunks get their room as they are written, and the others read as zero.
        const FILL_FLAGS: u8 = 0x0b;
        let Metadata { shape, dtype, .. } = &self.metadata;
        let mut chunk = self.metadata.contract(&self.chunk);
        chunk.push(dtype.bytes() as u64);
        let width_bytes = chunk.iter().map(|len| len.ilog2() as usize / 8 + 1).max().unwrap_or(1);
        let layout = fields(&[4, CHUNKED, 0, chunk.len() as u8, width_bytes as u8])
            .numbers(&chunk, width_bytes);
        let mut messages = vec![
            (MSG_DATASPACE, dataspace(shape)),
            (MSG_DATATYPE, datatype(*dtype)),
            (MSG_FILL_VALUE, vec![3, FILL_FLAGS]),
            (MSG_DATA_LAYOUT, layout.bytes(&[FIXED_ARRAY, PAGE_BITS]).number(INDEX_ADDRESS, 8).0),
        ];
        if self.is_compressed() {
            // Only a filter that is not HDF5's own has the length of its name, which is none.
            let start = match self.compressor.kind {
                Kind::Zstd => fields(&[2, 1]).numbers(&[FILTER_ZSTD.into(), 0], 2),
                _ => fields(&[2, 1]).number(FILTER_DEFLATE.into(), 2),
            };
            messages.push((
                MSG_FILTER_PIPELINE,
                start.numbers(&[0, 1], 2).number(self.compressor.level.into(), 4).0,
            ));
        }
        messages.extend(self.attributes());
        object(&messages)
    }

    /// Adds the entries of the next `count` chunks to `block`.
    fn entries(
        &self,
        mut block: Fields,
        count: u64,
        next_extent: &mut NextExtent<'_>,
    ) -> Result<Vec<u8>> {
        for _ in 0..count {
            let extent = next_extent()?;
            block = block.number(if extent.bytes == 0 { UNDEFINED } else { extent.offset }, 8);
            if self.is_compressed() {
                block =
                    block.number(extent.bytes, self.size_bytes()).number(0, MASK_BYTES as usize);
            }
        }
        Ok(block.with_checksum())
    }
}

impl Header for Structures {
    fn bytes(&self) -> u64 {
        let pages_bytes =
            self.page_count().map_or(0, |count| count.div_ceil(8) + count * CHECKSUM_BYTES as u64);
        ENTRIES_ADDRESS
            + ENTRIES_PREFIX_BYTES
            + CHECKSUM_BYTES as u64
            + pages_bytes
            + self.chunk_count() * self.entry_bytes()
    }

    fn write(
        &self,
        out: &mut dyn Write,
        file_bytes: u64,
        next_extent: &mut NextExtent<'_>,
    ) -> Result<()> {
        let chunk_count = self.chunk_count();
        let entry_kind = u8::from(self.is_compressed());
        let superblock = fields(b"\x89HDF\r\n\x1a\n\x03\x08\x08\0")
            .numbers(&[0, UNDEFINED, file_bytes, ROOT_ADDRESS], 8);
        let index = fields(b"FAHD\0")
            .bytes(&[entry_kind, self.entry_bytes() as u8, PAGE_BITS])
            .numbers(&[chunk_count, ENTRIES_ADDRESS], 8);
        let mut start = vec![0; ENTRIES_ADDRESS as usize];
        for (address, bytes) in [
            (0, superblock.with_checksum()),
            (ROOT_ADDRESS, root_group()),
            (HEAP_ADDRESS, self.heap()),
            (DATASET_ADDRESS, self.dataset()),
            (INDEX_ADDRESS, index.with_checksum()),
        ] {
            start[address as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        out.write_all(&start)?;
        let prefix = fields(b"FADB\0").bytes(&[entry_kind]).number(INDEX_ADDRESS, 8);
        let Some(page_count) = self.page_count() else {
            return Ok(out.write_all(&self.entries(prefix, chunk_count, next_extent)?)?);
        };
        // A bit for each page says that it has been written.
        out.write_all(
            &prefix.bytes(&vec![u8::MAX; page_count.div_ceil(8) as usize]).with_checksum(),
        )?;
        for first in (0..chunk_count).step_by(PAGE_LEN as usize) {
            out.write_all(&self.entries(
                Fields::default(),
                PAGE_LEN.min(chunk_count - first),
                next_extent,
            )?)?;
        }
        Ok(())
    }
}
