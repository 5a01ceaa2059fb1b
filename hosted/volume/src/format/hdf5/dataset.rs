//! An HDF5 dataset. However it is stored, it is read as a grid of chunks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rust_hdf5::format::messages::data_layout::DataLayoutMessage;
use rust_hdf5::format::messages::dataspace::DataspaceMessage;
use rust_hdf5::format::messages::datatype::DatatypeMessage;
use rust_hdf5::format::messages::fill_value::{FILL_TIME_NEVER, FillValueMessage};
use rust_hdf5::format::messages::filter::{Filter, FilterPipeline};
use rust_hdf5::format::messages::{
    MSG_DATA_LAYOUT, MSG_DATASPACE, MSG_DATATYPE, MSG_EXTERNAL_FILE_LIST, MSG_FILL_VALUE,
    MSG_FILL_VALUE_OLD, MSG_FILTER_PIPELINE,
};

use super::element::Element;
use super::file::{Cache, File, defined};
use super::filters;
use super::gather::{self, Pick, Samples, strides_bytes};
use super::index::Index;
use super::mapping::Mappings;
use super::object::Object;
use super::tree::{Node, NodeId, Tree};
use crate::coding::{Coding, Sample};
use crate::engine::Chunk;
use crate::format::{Problem, show_shape};

/// The size of the pieces in which a dataset without chunks is read.
const SLAB_BYTES: u64 = 256 << 10;
/// How deep virtual datasets may lie in each other.
const MAX_DEPTH: usize = 8;

enum Storage {
    /// Nothing has been written.
    Empty,
    Compact(Vec<u8>),
    Contiguous {
        address: u64,
    },
    Chunked {
        index: Box<Index>,
        filters: Vec<Filter>,
        are_edges_filtered: bool,
    },
    Virtual(Mappings),
}

pub(super) struct Dataset {
    file: Arc<File>,
    /// The dataset's path and file, for messages.
    pub(super) name: String,
    pub(super) shape: Vec<u64>,
    /// The shape of the pieces in which the dataset is best read.
    pub(super) chunk: Vec<u64>,
    pub(super) element: Element,
    /// The stored number that stands wherever none has been written.
    fill: Vec<u8>,
    storage: Storage,
}

/// Opens each dataset once, however many mappings name it.
pub(super) struct Datasets<'t, 'a, 'w> {
    pub(super) tree: &'t mut Tree<'a, 'w>,
    opened: HashMap<NodeId, Arc<Dataset>>,
    depth: usize,
}

impl<'t, 'a, 'w> Datasets<'t, 'a, 'w> {
    pub(super) fn new(tree: &'t mut Tree<'a, 'w>) -> Self {
        Self { tree, opened: HashMap::new(), depth: 0 }
    }

    /// Opens the dataset at `node`, which `path` has led to. *Collective.*
    pub(super) fn open(&mut self, node: &Node, path: &str) -> Result<Arc<Dataset>, Problem> {
        if let Some(dataset) = self.opened.get(&node.id()) {
            return Ok(dataset.clone());
        }
        if self.depth == MAX_DEPTH {
            return Err(
                format!("its virtual datasets lie over {MAX_DEPTH} deep, or in a circle").into()
            );
        }
        let object = node.object()?;
        let layout = layout_of(&object).map_err(|problem| node.file.blame(problem))?;
        let mut dataset =
            Dataset::new(&object, &layout, path).map_err(|problem| node.file.blame(problem))?;
        if let DataLayoutMessage::Virtual { heap_address, heap_index, .. } = layout {
            self.depth += 1;
            let mappings =
                Mappings::open(self, &node.file, heap_address, heap_index, &mut dataset.shape)?;
            self.depth -= 1;
            dataset.chunk = mappings.chunk().unwrap_or(dataset.chunk);
            dataset.storage = Storage::Virtual(mappings);
        }
        let dataset = Arc::new(dataset);
        self.opened.insert(node.id(), dataset.clone());
        Ok(dataset)
    }
}

impl Dataset {
    /// Creates the dataset of `object`. A virtual one is still empty.
    fn new(object: &Object, layout: &DataLayoutMessage, path: &str) -> Result<Self, Problem> {
        let element = Element::of(&datatype_of(object)?)?;
        let space = shape_of(object)?;
        if space.is_null() {
            return Err(Problem::new("the dataset holds nothing", "choose an array"));
        }
        if object.has(MSG_EXTERNAL_FILE_LIST) {
            let advice = "read that as a raw file, or copy the dataset with h5repack -l CHUNK=...";
            return Err(Problem::new("the dataset is stored in an external raw file", advice));
        }
        let shape = space.dims.clone();
        let needed_bytes = product(&shape, element.stored_bytes);
        let mut chunk = slab(&shape, element.stored_bytes);
        let storage = match layout {
            DataLayoutMessage::Compact { data, .. } if data.len() as u64 == needed_bytes => {
                Storage::Compact(data.clone())
            }
            &DataLayoutMessage::Contiguous { address, size, .. } if size >= needed_bytes => {
                defined(address).map_or(Storage::Empty, |address| Storage::Contiguous { address })
            }
            DataLayoutMessage::ChunkedV3 { chunk_dims, .. }
            | DataLayoutMessage::ChunkedV4 { chunk_dims, .. }
                if chunk_dims.len() == shape.len() + 1 && !chunk_dims.contains(&0) =>
            {
                // The last of these widths is the size of a number.
                chunk = chunk_dims[..shape.len()].to_vec();
                let chunk_bytes = product(&chunk, element.stored_bytes);
                Storage::Chunked {
                    index: Box::new(Index::open(
                        &object.file,
                        layout,
                        &space,
                        &chunk,
                        chunk_bytes,
                    )?),
                    filters: filters_of(object)?,
                    are_edges_filtered: !layout.dont_filter_partial_bound_chunks(),
                }
            }
            DataLayoutMessage::Virtual { .. } => Storage::Empty,
            _ => {
                return Err(
                    format!("its storage does not fit its shape, {}", show_shape(&shape)).into()
                );
            }
        };
        let fill = fill_of(object, layout)?.unwrap_or(vec![0; element.stored_bytes]);
        if fill.len() != element.stored_bytes {
            return Err("its fill value does not fit its type".into());
        }
        let name = format!("{path:?} in {:?}", object.file.handle.path);
        Ok(Self { file: object.file.clone(), name, shape, chunk, element, fill, storage })
    }

    /// Returns the offset and the coding of its samples, if they lie in its file as one flat array.
    pub(super) fn flat(&self) -> Option<(u64, Coding)> {
        let Storage::Contiguous { address } = self.storage else { return None };
        Some((self.file.offset(address), self.element.coding()?))
    }

    /// Returns the size of the largest chunk that is decoded when it is read as `wanted` samples.
    pub(super) fn largest_chunk_bytes(&self, wanted: Sample) -> u64 {
        match &self.storage {
            Storage::Virtual(mappings) => mappings.largest_chunk_bytes(wanted),
            _ if wanted == self.element.sample => product(&self.chunk, wanted.bytes()),
            _ => product(&self.chunk, size_of::<f64>()),
        }
    }

    pub(super) fn mappings(&self) -> Option<&Mappings> {
        if let Storage::Virtual(mappings) = &self.storage { Some(mappings) } else { None }
    }

    /// Copies what `picks` choose into `target`, as `wanted` samples.
    pub(super) fn gather(
        &self,
        cache: &mut Cache,
        picks: &[Pick],
        wanted: Sample,
        target: &mut [u8],
    ) -> Result<(), Problem> {
        let fill = self.element.convert(self.fill.clone(), wanted)?;
        if let Storage::Virtual(mappings) = &self.storage {
            gather::fill(&fill, &Vec::from_iter(picks), target);
            return mappings.gather(cache, picks, wanted, target);
        }
        let strides_bytes = &strides_bytes(&self.chunk, wanted.bytes());
        let parts = Vec::from_iter(
            picks.iter().zip(&self.chunk).map(|(pick, &width)| pick.by_chunk(width)),
        );
        for number in 0..parts.iter().map(Vec::len).product() {
            let (place, picks) = combination(&parts, number);
            let Some(stored) = self.named_chunk(cache, &place)? else {
                gather::fill(&fill, &picks, target);
                continue;
            };
            let bytes = &self.element.convert(stored, wanted)?;
            gather::copy(
                Samples { bytes, strides_bytes, sample_bytes: wanted.bytes() },
                &picks,
                target,
            );
        }
        Ok(())
    }

    /// Loads the chunk that holds `ranges` as it is stored, if the dataset has chunks. Returns
    /// whether it has.
    pub(super) fn read_whole_chunk(
        &self,
        cache: &mut Cache,
        ranges: &[Range<u64>],
        chunk: &mut Chunk,
    ) -> Result<bool, Problem> {
        if !matches!(self.storage, Storage::Chunked { .. }) {
            return Ok(false);
        }
        let place = Vec::from_iter(
            ranges.iter().zip(&self.chunk).map(|(range, width)| range.start / width),
        );
        let sample = self.element.sample;
        match self.named_chunk(cache, &place)? {
            Some(stored) => {
                chunk.samples = self.element.convert(stored, sample)?;
                chunk.set_dense(self.chunk.iter().copied());
            }
            None => {
                chunk.set_uniform(&self.element.convert(self.fill.clone(), sample)?, ranges.len())
            }
        }
        Ok(true)
    }

    /// As [`stored_chunk`](Self::stored_chunk), and a problem names the chunk.
    fn named_chunk(&self, cache: &mut Cache, place: &[u64]) -> Result<Option<Vec<u8>>, Problem> {
        self.stored_chunk(cache, place).map_err(|problem| {
            self.file.blame(problem.within(format!("the chunk at {:?}", self.corner(place))))
        })
    }

    /// Returns the first voxel of the chunk at `place` in the grid.
    fn corner(&self, place: &[u64]) -> Vec<u64> {
        place.iter().zip(&self.chunk).map(|(index, width)| index * width).collect()
    }

    /// Returns the stored numbers of the chunk at `place` in the grid, if it has been written.
    fn stored_chunk(&self, cache: &mut Cache, place: &[u64]) -> Result<Option<Vec<u8>>, Problem> {
        let number_bytes = self.element.stored_bytes;
        let chunk_bytes = product(&self.chunk, number_bytes);
        let corner = self.corner(place);
        let inside =
            (0..place.len()).map(|axis| self.chunk[axis].min(self.shape[axis] - corner[axis]));
        let inside_bytes = product(&Vec::from_iter(inside), number_bytes);
        let flat_start = || {
            let index =
                corner.iter().zip(&self.shape).fold(0, |slower, (at, width)| slower * width + at);
            index * number_bytes as u64
        };
        let read = |address: u64, len: u64| self.file.handle.read(self.file.offset(address), len);
        match &self.storage {
            Storage::Empty | Storage::Virtual(_) => Ok(None),
            Storage::Compact(data) => {
                Ok(Some(data[flat_start() as usize..][..inside_bytes as usize].to_vec()))
            }
            Storage::Contiguous { address } => {
                Ok(Some(read(address.saturating_add(flat_start()), inside_bytes)?))
            }
            Storage::Chunked { index, filters, are_edges_filtered } => {
                let Some(extent) = index.find(&self.file, cache, place)? else { return Ok(None) };
                if extent.bytes > filters::limit_bytes(chunk_bytes as usize) as u64 {
                    return Err(format!("it claims {} bytes", extent.bytes).into());
                }
                let is_filtered = *are_edges_filtered || inside_bytes == chunk_bytes;
                let filters = if is_filtered { &filters[..] } else { &[] };
                let packed = read(extent.address, extent.bytes)?;
                filters::undo(filters, extent.skipped_mask, packed, chunk_bytes as usize).map(Some)
            }
        }
    }
}

/// Takes one of the `parts` along each axis. `number` counts these combinations in C order.
fn combination(parts: &[Vec<(u64, Pick)>], mut number: usize) -> (Vec<u64>, Vec<&Pick>) {
    let mut chosen = Vec::new();
    for along_axis in parts.iter().rev() {
        let (index, pick) = &along_axis[number % along_axis.len()];
        chosen.push((*index, pick));
        number /= along_axis.len();
    }
    chosen.into_iter().rev().unzip()
}

/// Returns the bytes of an array of this `shape`, or the largest number if they are more.
fn product(shape: &[u64], number_bytes: usize) -> u64 {
    shape.iter().copied().fold(number_bytes as u64, u64::saturating_mul)
}

/// Returns the shape of pieces that each lie in one stretch of a flat array.
fn slab(shape: &[u64], number_bytes: usize) -> Vec<u64> {
    let mut room = SLAB_BYTES / number_bytes as u64;
    let mut slab = shape.to_vec();
    for width in slab.iter_mut().rev() {
        *width = (*width).clamp(1, room);
        room /= *width;
    }
    slab
}

fn required(object: &Object, kind: u16) -> Result<Vec<u8>, Problem> {
    Ok(object.first(kind)?.ok_or("a dataset lacks its type, its shape or its layout")?)
}

pub(super) fn datatype_of(object: &Object) -> Result<DatatypeMessage, Problem> {
    Ok(DatatypeMessage::decode(&required(object, MSG_DATATYPE)?, &object.file.context)?.0)
}

pub(super) fn shape_of(object: &Object) -> Result<DataspaceMessage, Problem> {
    Ok(DataspaceMessage::decode(&required(object, MSG_DATASPACE)?, &object.file.context)?.0)
}

fn layout_of(object: &Object) -> Result<DataLayoutMessage, Problem> {
    const CONTIGUOUS: u8 = 1;
    let message = required(object, MSG_DATA_LAYOUT)?;
    // Up to HDF5 1.6 a contiguous layout has no size, and the crate decodes it only with one.
    if let [version @ (1 | 2), _rank, CONTIGUOUS, _, _, _, _, _, rest @ ..] = &message[..] {
        let address = object.file.fields(rest).optional_address()?.unwrap_or(u64::MAX);
        return Ok(DataLayoutMessage::Contiguous {
            version: *version,
            address,
            size: u64::MAX - 1,
        });
    }
    Ok(DataLayoutMessage::decode(&message, &object.file.context)?.0)
}

fn filters_of(object: &Object) -> Result<Vec<Filter>, Problem> {
    let Some(message) = object.first(MSG_FILTER_PIPELINE)? else { return Ok(Vec::new()) };
    Ok(FilterPipeline::decode(&message)?.0.filters)
}

/// Reads the fill value of a dataset. `None` stands for zero.
fn fill_of(object: &Object, layout: &DataLayoutMessage) -> Result<Option<Vec<u8>>, Problem> {
    let value = if let Some(message) = object.first(MSG_FILL_VALUE)? {
        let (message, _) = FillValueMessage::decode(&message)?;
        let is_virtual = matches!(layout, DataLayoutMessage::Virtual { .. });
        let is_used = is_virtual || message.fill_write_time != FILL_TIME_NEVER;
        if is_used { message.fill_value } else { None }
    } else if let Some(message) = object.first(MSG_FILL_VALUE_OLD)? {
        let mut fields = object.file.fields(&message);
        let len = fields.number(4)?;
        Some(fields.take(len as usize)?.to_vec())
    } else {
        None
    };
    Ok(value.filter(|bytes| !bytes.is_empty()))
}
