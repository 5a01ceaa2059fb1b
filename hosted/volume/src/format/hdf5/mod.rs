//! A dataset of an HDF5 file, read through `gabion::io`. A subfiling set is thus read in place.
//!
//! The crate `rust-hdf5` decodes messages, heaps and filters. Its reader takes only paths, and
//! locks them, so the way from the superblock to a chunk is found here.

mod attributes;
mod dataset;
mod element;
mod file;
mod filters;
mod gather;
mod group;
mod imaris;
mod index;
mod mapping;
mod object;
mod search;
mod selection;
mod tree;
mod write;

use std::sync::Arc;

pub(super) use self::file::is_hdf5;
pub(super) use self::write::layout;

use self::attributes::Attributes;
use self::dataset::{Dataset, Datasets};
use self::file::Cache;
use self::gather::Pick;
use self::tree::{Node, Tree};
use super::handle::Handle;
use super::packing::Attributes as _;
use super::{Axes, Description, Flat, Problem, Voxels, json, packing};
use crate::coding::Coding;
use crate::engine::{Chunk, ChunkReader, Chunks};
use crate::job::Job;
use crate::metadata::Geometry;
use crate::{Axis, Unit};

/// Describes the dataset with this `name`, or else the only array. *Collective.*
///
/// Also returns the files that were opened. That of the dataset is the first.
pub(super) fn open(
    job: &Job<'_>,
    handle: Handle,
    name: Option<&str>,
) -> Result<(Vec<Handle>, Description), Problem> {
    let mut tree = Tree::new(job, handle)?;
    let (name, node) = search::choose(&mut tree, name)?;
    let mut description = describe(&mut tree, &name, &node)?;
    description.warnings.extend(tree.warnings());
    Ok((tree.into_handles(&node.file), description))
}

fn describe(tree: &mut Tree<'_, '_>, name: &str, node: &Node) -> Result<Description, Problem> {
    let dataset = Datasets::new(tree).open(node, name)?;
    let object = node.object()?;
    let attributes = Attributes::of(&object)?;
    let image = imaris::Image::find(tree, name, &dataset.shape)?;
    let shape = image.as_ref().map_or(&dataset.shape, |image| &image.shape).clone();
    let axes = Axes::of(&shape, false)?;

    let mut description = match dataset.flat() {
        Some((offset, coding)) if shape == dataset.shape => {
            let voxels = Voxels::Flat(Flat { offset, ..Flat::default() });
            Description::new("hdf5", axes.pick(&shape), coding, voxels)
        }
        _ => {
            let coding = Coding::native(dataset.element.sample);
            let chunks = DatasetChunks { dataset: dataset.clone(), axes: axes.clone() };
            Description::new("hdf5", axes.pick(&shape), coding, Voxels::Chunked(Arc::new(chunks)))
        }
    };
    description.stated_scale = packing::stated_scale(&attributes, description.coding.dtype());
    description.geometry = geometry(&attributes, &axes);
    description.names =
        names(&attributes, shape.len()).map_or(Vec::new(), |names| axes.pick(&names));
    description.kept = Some(axes);
    if let Some(image) = image {
        description.warnings.extend(image.warning(&dataset.shape));
        description.geometry = image.geometry;
    }
    Ok(description)
}

/// Finds the voxel size that Fiji's HDF5 plugin and ilastik keep. They give three sizes for an
/// image too.
fn geometry(attributes: &Attributes<'_>, axes: &Axes) -> Geometry {
    let sizes = attributes.numbers("element_size_um").unwrap_or_default();
    let spacing = if sizes.len() == axes.stored_count { axes.pick(&sizes) } else { sizes };
    Geometry::new(spacing, Some(Unit::MICROMETRE))
}

/// Finds the names of the axes in HDF5's own labels, or else in the tags of ilastik.
fn names(attributes: &Attributes<'_>, axis_count: usize) -> Option<Vec<Option<Axis>>> {
    let of_ilastik = || {
        let tags = json::parse(attributes.texts("axistags")?.first()?).ok()?;
        tags["axes"]
            .as_array()?
            .iter()
            .map(|axis| axis["key"].as_str().map(str::to_owned))
            .collect()
    };
    let names = attributes.texts("DIMENSION_LABELS").or_else(of_ilastik)?;
    if names.len() != axis_count {
        return None;
    }
    Some(names.iter().map(|name| Axis::named(name)).collect())
}

struct DatasetChunks {
    dataset: Arc<Dataset>,
    axes: Axes,
}

impl Chunks for DatasetChunks {
    fn shape(&self) -> Vec<u64> {
        self.axes.pick(&self.dataset.chunk)
    }

    fn stored_len(&self) -> u64 {
        let sample = self.dataset.element.sample;
        self.dataset.largest_chunk_bytes(sample).div_ceil(sample.bytes() as u64)
    }

    fn index_bytes(&self) -> u64 {
        file::MAX_CACHE_BYTES as u64
    }

    fn reader(&self) -> ChunkReader<'_> {
        let mut cache = Cache::default();
        let sample = self.dataset.element.sample;
        Box::new(move |ranges, chunk: &mut Chunk| {
            let stored_ranges = self.axes.expand(ranges);
            let shape = ranges.iter().map(|range| range.end - range.start);
            if self.dataset.read_whole_chunk(&mut cache, &stored_ranges, chunk)? {
                chunk.strides = self.axes.pick(&chunk.strides);
                return Ok(());
            }
            chunk.samples.resize(shape.clone().product::<u64>() as usize * sample.bytes(), 0);
            chunk.set_dense(shape);
            let picks = Pick::of_box(&stored_ranges, sample.bytes());
            self.dataset.gather(&mut cache, &picks, sample, &mut chunk.samples)
        })
    }
}
