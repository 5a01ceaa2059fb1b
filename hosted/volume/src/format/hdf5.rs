//! A dataset of an HDF5 file, read through `gabion::io`. A subfiling set is thus read in place.

use std::collections::HashSet;
use std::sync::Arc;

use gabion::io::File;
use hdf5_reader::group::Group;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};
use hdf5_reader::{
    ByteOrder, Dataset, Datatype, FilterRegistry, H5Type, Hdf5File, OpenOptions, SliceInfo,
    SliceInfoElem, Storage, StorageBuffer,
};

use super::codec::Codec;
use super::handle::Handle;
use super::{Axes, Description, Flat, Geometry, Problem, Voxels, foreign_values, listing, only};
use crate::Dtype;
use crate::stage::{Chunks, Reader};

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
const PLUGINS: [(u16, Codec); 3] =
    [(32_000, Codec::Lzf), (32_001, Codec::Blosc), (32_015, Codec::Zstd)];
/// Deflate, shuffle, Fletcher-32, szip, N-bit, scale-offset and LZ4.
const BUILT_IN: [u16; 7] = [1, 2, 3, 4, 5, 6, 32_004];
const VIRTUAL: &str = "it is a virtual dataset; name one of its sources";
const MAX_GROUP_COUNT: usize = 10_000;

type Outcome<T> = hdf5_reader::error::Result<T>;

/// The signature is at 0, or after a user block of 512 bytes times a power of two.
pub(super) fn is_hdf5(handle: &Handle) -> gabion::Result<bool> {
    for offset in
        [0].into_iter().chain((9..63).map(|bits| 1 << bits)).take_while(|&at| at < handle.bytes)
    {
        if handle.peek(offset, SIGNATURE.len())? == SIGNATURE {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Bytes(Arc<File>, u64);

impl Storage for Bytes {
    fn len(&self) -> u64 {
        self.1
    }

    fn read_range(&self, offset: u64, len: usize) -> Outcome<StorageBuffer> {
        if len as u64 > self.1.saturating_sub(offset) {
            return Err(std::io::Error::other("the file is truncated or damaged").into());
        }
        let mut bytes = vec![0; len];
        self.0.read_at(offset, &mut bytes).map_err(std::io::Error::from)?;
        Ok(StorageBuffer::from_vec(bytes))
    }
}

pub(super) fn describe(handle: &Handle, name: Option<&str>) -> Result<Description, Problem> {
    let mut filters = FilterRegistry::new();
    for (id, codec) in PLUGINS {
        let decode = move |_: &_, packed: &[u8], _| {
            Ok(codec.decode(packed, CHUNK_BYTES.get()).map_err(std::io::Error::other)?)
        };
        filters.register(id, Box::new(decode));
    }
    // Each chunk is read once, so a cache would only take memory.
    let options = OpenOptions::default().with_chunk_cache_bytes(0).with_filter_registry(filters);
    let storage = Arc::new(Bytes(handle.file.clone(), handle.bytes));
    let file = Hdf5File::from_storage_with_options(storage, options.with_max_chunk_bytes(1 << 32))?;
    let plain =
        |problem: Problem| problem.to_string().replace("unsupported layout class 3", VIRTUAL);
    let dataset = choose(&file, name).map_err(plain)?;
    let ((dtype, is_big_endian), axes) =
        (dtype(dataset.dtype())?, Axes::of(dataset.shape(), false)?);
    let (shape, mut offset) = (axes.pick(dataset.shape()), None);
    for message in &file.get_or_parse_header(dataset.address())?.messages {
        match message {
            HdfMessage::DataLayout(found) => {
                if let DataLayout::Contiguous { address, .. } = found.layout
                    && address < u64::MAX
                {
                    offset = address.checked_add(file.superblock().base_address);
                }
                require_plain_numbering(&dataset, &found.layout)?;
            }
            HdfMessage::FilterPipeline(pipeline) => {
                let is_known =
                    |id| BUILT_IN.contains(&id) || PLUGINS.iter().any(|known| known.0 == id);
                if let Some(filter) = pipeline.filters.iter().find(|filter| !is_known(filter.id)) {
                    let name = filter.name.as_deref().unwrap_or("unnamed");
                    return Err(format!(
                        "it needs the filter {} ({name:?}), which Gabion does not have",
                        filter.id
                    )
                    .into());
                }
            }
            HdfMessage::ExternalFiles(_) => return Err("its voxels are in external files".into()),
            _ => {}
        }
    }
    let voxels = match offset {
        Some(offset) => Voxels::Flat(Flat { offset, is_big_endian, ..Flat::default() }),
        None => Voxels::Chunked(Box::new(Chunked { dataset, axes, dtype, is_big_endian })),
    };
    Ok(Description { shape, dtype, geometry: Geometry::default(), voxels })
}

/// HDF5 numbers the chunks of these two indices by the greatest shape, and the crate by the present one.
fn require_plain_numbering(dataset: &Dataset, layout: &DataLayout) -> Result<(), Problem> {
    let DataLayout::Chunked {
        dims,
        chunk_indexing: Some(ChunkIndexing::Implicit | ChunkIndexing::FixedArray { .. }),
        ..
    } = layout
    else {
        return Ok(());
    };
    let counts = |shape: &[u64]| {
        Vec::from_iter(
            shape
                .iter()
                .zip(dims)
                .skip(1)
                .map(|(width, &chunk)| width.div_ceil(chunk.max(1).into())),
        )
    };
    if dataset.max_dims().is_none_or(|greatest| counts(greatest) == counts(dataset.shape())) {
        return Ok(());
    }
    Err("its chunk index is laid out for a larger, fixed maximum shape; copy it into a dataset without one".into())
}

fn choose(file: &Hdf5File, name: Option<&str>) -> Result<Dataset, Problem> {
    if let Some(name) = name {
        return file.dataset(name).map_err(|cause| match names(file.root_group()) {
            Ok(all) if !all.iter().any(|known| known[1..] == *name.trim_start_matches('/')) => {
                format!("it has no dataset {name:?}, but {}", listing(all)).into()
            }
            _ => cause.into(),
        });
    }
    Ok(file.dataset(&only(names(file.root_group())?)?)?)
}

/// The paths of all datasets. Links may lead in circles.
fn names(root: Outcome<Group>) -> Result<Vec<String>, Problem> {
    let (mut groups, mut seen, mut all) =
        (vec![(String::new(), root?)], HashSet::new(), Vec::new());
    while let Some((path, group)) = groups.pop() {
        if seen.len() == MAX_GROUP_COUNT {
            return Err(
                format!("it has over {MAX_GROUP_COUNT} groups, so choose with --dataset").into()
            );
        } else if seen.insert(group.address()) {
            let (group_names, dataset_names) = group.member_names()?;
            all.extend(dataset_names.iter().map(|name| format!("{path}/{name}")));
            for name in group_names {
                groups.push((format!("{path}/{name}"), group.group(&name)?));
            }
        }
    }
    Ok(all)
}

fn dtype(stored: &Datatype) -> Result<(Dtype, bool), Problem> {
    let (kind, size, order) = match stored {
        Datatype::FixedPoint { size, signed, byte_order } => {
            (if *signed { "int" } else { "uint" }, size, byte_order)
        }
        Datatype::FloatingPoint { size, byte_order } => ("float", size, byte_order),
        Datatype::Enum { base, members } => {
            let is_bool = members.iter().map(|member| &*member.name).eq(["FALSE", "TRUE"]);
            return dtype(base).map(|(own, order)| {
                (if is_bool && own == Dtype::I8 { Dtype::Bool } else { own }, order)
            });
        }
        Datatype::Compound { .. } => return Err(foreign_values("records or complex numbers")),
        Datatype::String { .. } | Datatype::VarLen { .. } => {
            return Err(foreign_values("text or lists"));
        }
        _ => return Err(foreign_values("values that are no single numbers")),
    };
    let name = format!("{kind}{}", 8 * u32::from(*size));
    let (dtype, _) =
        Dtype::parse_with_order(&name).map_err(|_| foreign_values(format!("{name} values")))?;
    Ok((dtype, *order == ByteOrder::BigEndian))
}

thread_local! {
    /// The size of the chunks that this thread decodes. The crate does not tell a filter.
    static CHUNK_BYTES: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// A voxel of any type, as it is stored.
#[derive(Clone, Copy)]
struct Stored<const N: usize>([u8; N]);

impl<const N: usize> H5Type for Stored<N> {
    fn hdf5_type() -> Datatype {
        Datatype::Opaque { size: N as u32, tag: String::new() }
    }

    fn from_bytes(bytes: &[u8], _: &Datatype) -> Outcome<Self> {
        Ok(Self(*bytes.first_chunk().ok_or_else(|| std::io::Error::other("a voxel is cut off"))?))
    }

    fn element_size(_: &Datatype) -> usize {
        N
    }

    fn decode_vec(bytes: &[u8], _: &Datatype, count: usize) -> Option<Outcome<Vec<Self>>> {
        Some(Ok(bytes.as_chunks().0.get(..count)?.iter().copied().map(Self).collect()))
    }
}

struct Chunked {
    dataset: Dataset,
    axes: Axes,
    dtype: Dtype,
    is_big_endian: bool,
}

impl Chunked {
    fn read<const N: usize>(&self, slice: &SliceInfo) -> Result<Vec<u8>, Problem> {
        let (voxels, _) = self.dataset.read_slice::<Stored<N>>(slice)?.into_raw_vec_and_offset();
        Ok(Vec::from_iter(voxels.into_iter().map(|voxel| voxel.0)).into_flattened())
    }
}

impl Chunks for Chunked {
    /// A dataset without chunks is tiny, or has never been written.
    fn shape(&self) -> Vec<u64> {
        let shape =
            self.dataset.chunks().map(|shape| Vec::from_iter(shape.into_iter().map(u64::from)));
        self.axes.pick(
            &shape
                .filter(|shape| shape.len() >= self.axes.stored_count)
                .unwrap_or(self.dataset.shape().iter().map(|&width| width.clamp(1, 32)).collect()),
        )
    }

    fn stored_len(&self) -> u64 {
        let widths = self.dataset.chunks().into_iter().flatten().take(self.axes.stored_count);
        widths.fold(1, |all: u64, width| all.saturating_mul(width.into()))
    }

    fn is_big_endian(&self) -> bool {
        self.is_big_endian
    }

    fn reader(&self) -> Reader<'_> {
        CHUNK_BYTES.set(self.stored_len() as usize * self.dtype.bytes());
        Box::new(|region| {
            let ranges = self.axes.expand(region).into_iter();
            let ranges = ranges.map(|range| SliceInfoElem::Slice {
                start: range.start,
                end: range.end,
                step: 1,
            });
            let slice = SliceInfo { selections: ranges.collect() };
            match self.dtype.bytes() {
                1 => self.read::<1>(&slice),
                2 => self.read::<2>(&slice),
                4 => self.read::<4>(&slice),
                _ => self.read::<8>(&slice),
            }
        })
    }
}
