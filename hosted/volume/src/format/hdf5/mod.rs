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

use std::sync::Arc;

pub(super) use self::file::is_hdf5;

use self::attributes::Attributes;
use self::dataset::{Dataset, Datasets};
use self::file::Cache;
use self::gather::Pick;
use self::tree::{Node, Tree};
use super::geometry::MICROMETRE;
use super::handle::Handle;
use super::packing::Attributes as _;
use super::{Axes, Description, Flat, Geometry, Problem, Voxels, packing};
use crate::coding::Coding;
use crate::job::Job;
use crate::stage::{Chunks, Reader};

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
            Description::new(axes.pick(&shape), coding, voxels)
        }
        _ => {
            let coding = Coding::native(dataset.element.sample);
            let chunks = DatasetChunks { dataset: dataset.clone(), axes: axes.clone() };
            Description::new(axes.pick(&shape), coding, Voxels::Chunked(Box::new(chunks)))
        }
    };
    description.stated_scale = packing::stated_scale(&attributes, description.coding.dtype());
    description.geometry = geometry(&attributes, &axes);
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
    let spacing = match sizes.len().checked_sub(axes.kept.len()) {
        Some(_) if sizes.len() == axes.stored_count => axes.pick(&sizes),
        Some(extra_count) => sizes[extra_count..].to_vec(),
        None => return Geometry::default(),
    };
    Geometry::new(spacing, Some(MICROMETRE))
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

    fn reader(&self) -> Reader<'_> {
        let mut cache = Cache::default();
        let sample = self.dataset.element.sample;
        Box::new(move |region| {
            let picks = Pick::of_box(&self.axes.expand(region), sample.bytes());
            let mut samples = vec![0; region.len() * sample.bytes()];
            self.dataset.gather(&mut cache, &picks, sample, &mut samples)?;
            Ok(samples)
        })
    }
}
