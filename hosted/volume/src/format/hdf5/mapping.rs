//! A virtual dataset: a list of mappings, each from a selection of a source to one of its own.
//!
//! HDF5 gives the fill value for a source that it cannot find. Here that is an error.

use std::path::Path;
use std::sync::Arc;

use rust_hdf5::format::messages::virtual_mapping::{
    VirtualMapping, VirtualMappingList, parse_source_name,
};
use rust_hdf5::format::selection::{Hyperslab, Selection};

use super::dataset::{Dataset, Datasets};
use super::file::{Cache, File, REPACK};
use super::gather::{IndexRun, Pick};
use super::selection::{self, Indices};
use super::tree::{Node, Target, missing_dataset, missing_file};
use crate::coding::Sample;
use crate::format::{Problem, show_shape};

/// The most mappings, with those of sources that are virtual themselves.
const MAX_MAPPING_COUNT: usize = 100_000;
/// The most runs of indices in the mappings of one dataset.
const MAX_RUN_COUNT: usize = 1 << 21;

/// One axis of the virtual dataset in a mapping.
struct Axis {
    /// The runs from indices of the source to those of the virtual dataset.
    runs: Vec<IndexRun>,
    /// The source's axis, or `None` if only one index is mapped.
    source_axis: Option<usize>,
}

struct Mapping {
    source: Arc<Dataset>,
    /// The first index that is selected along each axis of the source.
    source_corner: Vec<u64>,
    axes: Vec<Axis>,
}

#[derive(Default)]
pub(super) struct Mappings {
    /// The mappings. Where they overlap, the last one counts.
    list: Vec<Mapping>,
    /// The count of mappings, with those of their sources.
    deep_count: usize,
    run_count: usize,
}

/// A source, or else the problem of its absence.
type Found = Result<Arc<Dataset>, Problem>;

impl Mappings {
    /// Opens the mappings that lie in a heap of `file`, and their sources. Unlimited mappings set
    /// the `shape` by what their sources hold now. *Collective.*
    pub(super) fn open(
        datasets: &mut Datasets<'_, '_, '_>,
        file: &Arc<File>,
        heap_address: u64,
        heap_index: u32,
        shape: &mut [u64],
    ) -> Result<Self, Problem> {
        let stored = stored_mappings(file, heap_address, heap_index)?;
        let stored_shape = shape.to_vec();
        for axis in stored.iter().filter_map(|mapping| mapping.virtual_selection.unlim_dim()) {
            *shape.get_mut(axis).ok_or("a mapping has too many axes")? = 0;
        }
        let mut mappings = Self::default();
        for mapping in &stored {
            mappings.add_stored(datasets, file, mapping, &stored_shape)?;
        }
        for (index, width) in shape.iter_mut().enumerate() {
            let lasts = mappings.list.iter().filter_map(|mapping| mapping.axes[index].runs.last());
            let end = lasts.map(|run| run.target + run.len).max();
            if *width == 0 {
                *width = end.unwrap_or(0);
            }
        }
        Ok(mappings)
    }

    /// Adds the mappings that one `stored` mapping stands for.
    fn add_stored(
        &mut self,
        datasets: &mut Datasets<'_, '_, '_>,
        file: &Arc<File>,
        stored: &VirtualMapping,
        shape: &[u64],
    ) -> Result<(), Problem> {
        let file_name = parse_source_name(&stored.source_file_name)?;
        let path = parse_source_name(&stored.source_dset_name)?;
        let mut open =
            |number| open_source(datasets, file, &file_name.build(number), &path.build(number));
        let (sources, targets) = (&stored.source_selection, &stored.virtual_selection);
        let Some((slab, axis)) = selection::unlimited(targets) else {
            return self.add(open(0)??, sources, selection::indices(targets, shape)?);
        };
        if let Some((_, source_axis)) = selection::unlimited(sources) {
            let source = open(0)??;
            let slice_count = selection::indices(sources, &source.shape)?[source_axis].count();
            let mut shape = shape.to_vec();
            shape[axis] = slab.clip_extent(slice_count, false);
            return self.add(source, sources, selection::indices(targets, &shape)?);
        }
        // The names have `%b` for the number of a block. The first that is missing ends the series.
        for number in 0..=MAX_MAPPING_COUNT as u64 {
            let source = match open(number)? {
                Err(_) if number > 0 => break,
                found => found?,
            };
            let form = Hyperslab::Regular(slab.unlim_block(number));
            let block = Selection::Hyperslab { rank: slab.start.len(), form };
            self.add(source, sources, selection::indices(&block, shape)?)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        source: Arc<Dataset>,
        selection: &Selection,
        targets: Vec<Indices>,
    ) -> Result<(), Problem> {
        let sources = selection::indices(selection, &source.shape)?;
        self.deep_count += 1 + source.mappings().map_or(0, |inner| inner.deep_count);
        if !targets.iter().any(|axis| axis.count() == 0) {
            let mapping = Mapping::new(source, &sources, &targets)?;
            self.run_count += mapping.axes.iter().map(|axis| axis.runs.len()).sum::<usize>();
            self.list.push(mapping);
        }
        if self.deep_count > MAX_MAPPING_COUNT || self.run_count > MAX_RUN_COUNT {
            let cause = format!(
                "its virtual dataset has over {MAX_MAPPING_COUNT} mappings, \
                or {MAX_RUN_COUNT} blocks"
            );
            return Err(Problem::new(cause, REPACK));
        }
        Ok(())
    }

    /// Returns the shape that the chunks of the first source have in the virtual dataset.
    pub(super) fn chunk(&self) -> Option<Vec<u64>> {
        let first = self.list.first()?;
        let width = |axis: &Axis| axis.source_axis.map_or(1, |own| first.source.chunk[own]);
        Some(first.axes.iter().map(width).collect())
    }

    pub(super) fn largest_chunk_bytes(&self, wanted: Sample) -> u64 {
        self.list
            .iter()
            .map(|mapping| mapping.source.largest_chunk_bytes(wanted))
            .max()
            .unwrap_or(0)
    }

    /// Copies what the sources have of `picks` into `target`.
    pub(super) fn gather(
        &self,
        cache: &mut Cache,
        picks: &[Pick],
        wanted: Sample,
        target: &mut [u8],
    ) -> Result<(), Problem> {
        for mapping in &self.list {
            if let Some((source_picks, start)) = mapping.translate(picks) {
                mapping.source.gather(cache, &source_picks, wanted, &mut target[start..])?;
            }
        }
        Ok(())
    }
}

impl Mapping {
    /// Pairs the axes along which more than one index is selected.
    fn new(
        source: Arc<Dataset>,
        sources: &[Indices],
        targets: &[Indices],
    ) -> Result<Self, Problem> {
        let counts = |axes: &[Indices]| Vec::from_iter(axes.iter().map(Indices::count));
        let long =
            |axes: &[Indices]| Vec::from_iter(counts(axes).into_iter().filter(|&count| count != 1));
        let is_inside = sources.iter().zip(&source.shape).all(|(axis, &width)| axis.end() <= width);
        if !is_inside || long(sources) != long(targets) {
            let own = show_shape(&counts(targets));
            let theirs = show_shape(&source.shape);
            let cause = format!(
                "its virtual dataset takes {own} voxels from {}, which has {theirs}",
                source.name
            );
            return Err(Problem::new(cause, format!("if that is complete, {REPACK}")));
        }
        let mut source_axes = (0..sources.len()).filter(|&axis| sources[axis].count() != 1);
        let mut axes = Vec::new();
        for target in targets {
            let source_axis = if target.count() == 1 { None } else { source_axes.next() };
            let runs = source_axis.map_or(target, |axis| &sources[axis]).onto(target);
            axes.push(Axis { runs, source_axis });
        }
        Ok(Self { source, source_corner: sources.iter().map(Indices::first).collect(), axes })
    }

    /// Turns `picks` of the virtual dataset into those of the source, and the offset in the buffer
    /// at which these start. `None` if the mapping has nothing of them.
    fn translate(&self, picks: &[Pick]) -> Option<(Vec<Pick>, usize)> {
        let all_runs = self.axes.iter().zip(picks).map(|(axis, pick)| axis.translate(pick));
        let all_runs = Option::<Vec<_>>::from_iter(all_runs)?;
        let mut source_picks = Vec::from_iter(self.source_corner.iter().copied().map(Pick::single));
        let mut start = 0;
        for ((axis, pick), runs) in self.axes.iter().zip(picks).zip(all_runs) {
            match axis.source_axis {
                Some(own) => source_picks[own] = Pick { runs, stride_bytes: pick.stride_bytes },
                None => start += runs[0].target as usize * pick.stride_bytes,
            }
        }
        Some((source_picks, start))
    }
}

impl Axis {
    /// Returns the runs from the source into the buffer, if there are any.
    fn translate(&self, pick: &Pick) -> Option<Vec<IndexRun>> {
        let mut runs = Vec::new();
        for picked in &pick.runs {
            let picked_end = picked.source + picked.len;
            let before_count =
                self.runs.partition_point(|run| run.target + run.len <= picked.source);
            for run in self.runs[before_count..].iter().take_while(|run| run.target < picked_end) {
                let start = run.target.max(picked.source);
                runs.push(IndexRun {
                    source: run.source + (start - run.target),
                    target: picked.target + (start - picked.source),
                    len: picked_end.min(run.target + run.len) - start,
                });
            }
        }
        if runs.is_empty() { None } else { Some(runs) }
    }
}

fn stored_mappings(
    file: &File,
    heap_address: u64,
    heap_index: u32,
) -> Result<Vec<VirtualMapping>, Problem> {
    if super::file::defined(heap_address).is_none() {
        return Ok(Vec::new());
    }
    let list = &file
        .heap_object(heap_address, heap_index)?
        .ok_or("the mappings of its virtual dataset are lost")?;
    Ok(VirtualMappingList::decode(list, &file.context)?.mappings)
}

/// Opens the dataset at `path` in the file that `parent` calls `file_name`. *Collective.*
fn open_source(
    datasets: &mut Datasets<'_, '_, '_>,
    parent: &Arc<File>,
    file_name: &str,
    path: &str,
) -> Result<Found, Problem> {
    let name = Path::new(file_name);
    let file = match file_name {
        "." => Some(parent.clone()),
        _ => datasets.tree.open(parent, name, "HDF5_VDS_PREFIX")?,
    };
    let Some(file) = file else { return Ok(Err(missing_file(name))) };
    Ok(match datasets.tree.find(&Node::root_of(&file), path)? {
        Target::Node(node) => Ok(datasets.open(&node, path)?),
        Target::Nothing => Err(missing_dataset(&file.handle.path, path)),
        Target::Lost(problem) => Err(problem),
    })
}
