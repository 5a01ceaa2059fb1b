//! The selections of a virtual dataset's mappings, as the indices that they choose along each axis.

use std::collections::BTreeSet;
use std::ops::Range;

use rust_hdf5::format::selection::{Hyperslab, HyperslabBlock, RegularHyperslab, Selection};

use super::file::REPACK;
use super::gather::IndexRun;
use crate::format::Problem;

/// The separate ranges that one selection may have along an axis.
const MAX_RANGE_COUNT: u64 = 1 << 20;

/// The indices that are chosen along one axis, as ranges in order.
pub(super) struct Indices(Vec<Range<u64>>);

impl Indices {
    fn below(end: u64) -> Self {
        Self(vec![Range { start: 0, end }])
    }

    pub(super) fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub(super) fn first(&self) -> u64 {
        self.0.first().map_or(0, |range| range.start)
    }

    /// Returns one more than the last index.
    pub(super) fn end(&self) -> u64 {
        self.0.last().map_or(0, |range| range.end)
    }

    /// Pairs these indices, in order, with as many `targets`.
    pub(super) fn onto(&self, targets: &Self) -> Vec<IndexRun> {
        let mut sources = self.0.iter();
        let mut source = 0..0;
        let mut runs = Vec::new();
        for mut target in targets.0.iter().cloned() {
            while !target.is_empty() {
                if source.is_empty() {
                    source = sources.next().expect("there are as many sources as targets").clone();
                }
                let len = (source.end - source.start).min(target.end - target.start);
                runs.push(IndexRun { source: source.start, target: target.start, len });
                source.start += len;
                target.start += len;
            }
        }
        runs
    }
}

fn irregular() -> Problem {
    Problem::new("its virtual dataset selects points, or blocks that form no grid", REPACK)
}

/// Returns the hyperslab of `selection` and its unlimited axis, if it has one.
pub(super) fn unlimited(selection: &Selection) -> Option<(&RegularHyperslab, usize)> {
    let Selection::Hyperslab { form: Hyperslab::Regular(slab), .. } = selection else {
        return None;
    };
    Some((slab, slab.unlim_dim()?))
}

/// Returns what `selection` chooses along each axis of an array with this `shape`. An unlimited
/// selection ends where the array does.
pub(super) fn indices(selection: &Selection, shape: &[u64]) -> Result<Vec<Indices>, Problem> {
    let axes = match selection {
        Selection::All => shape.iter().map(|&width| Indices::below(width)).collect(),
        Selection::None => shape.iter().map(|_| Indices(Vec::new())).collect(),
        Selection::Points(_) => return Err(irregular()),
        Selection::Hyperslab { rank, .. } if *rank != shape.len() => {
            let cause =
                format!("it selects along {rank} axes, and the dataset has {}", shape.len());
            return Err(cause.into());
        }
        Selection::Hyperslab { form: Hyperslab::Regular(slab), .. } => Result::from_iter(
            shape.iter().enumerate().map(|(axis, &width)| regular(slab, axis, width)),
        )?,
        Selection::Hyperslab { form: Hyperslab::Blocks(blocks), .. } => grid(blocks, shape.len())?,
    };
    Ok(axes)
}

fn regular(slab: &RegularHyperslab, axis: usize, width: u64) -> Result<Indices, Problem> {
    let (start, stride) = (slab.start[axis], slab.stride[axis]);
    let (count, block) = (slab.count[axis], slab.block[axis]);
    let end = if slab.unlim_dim() == Some(axis) { width } else { u64::MAX };
    // Blocks that touch are one.
    let (count, block) =
        if stride == block { (1, count.saturating_mul(block)) } else { (count, block) };
    if count > 1 && stride < block {
        return Err("its virtual dataset selects blocks that overlap".into());
    }
    let starts = (0..count).map(|index| start.saturating_add(index.saturating_mul(stride)));
    let ranges = starts.map(|start| start..start.saturating_add(block).min(end));
    let ranges = ranges.take_while(|range| !range.is_empty());
    let ranges = Vec::from_iter(ranges.take(MAX_RANGE_COUNT as usize + 1));
    if ranges.len() as u64 > MAX_RANGE_COUNT {
        let cause =
            format!("its virtual dataset selects over {MAX_RANGE_COUNT} blocks along an axis");
        return Err(Problem::new(cause, REPACK));
    }
    Ok(Indices(ranges))
}

/// Finds the indices along each axis of a list of `blocks`, which must form a grid. HDF5 stores
/// even a regular hyperslab as such a list, unless it is unlimited.
fn grid(blocks: &[HyperslabBlock], rank: usize) -> Result<Vec<Indices>, Problem> {
    let along = |axis: usize| {
        let bounds =
            BTreeSet::from_iter(blocks.iter().map(|block| (block.start[axis], block.end[axis])));
        Indices(bounds.into_iter().map(|(first, last)| first..last.saturating_add(1)).collect())
    };
    let axes = Vec::from_iter((0..rank).map(along));
    let are_apart = |axis: &Indices| {
        let is_ordered = axis.0.is_sorted_by(|a, b| a.end <= b.start);
        is_ordered && !axis.0.iter().any(Range::is_empty)
    };
    let grid_count = axes.iter().map(|axis| axis.0.len()).fold(1, usize::saturating_mul);
    let corners = BTreeSet::from_iter(blocks.iter().map(|block| &block.start));
    if axes.iter().all(are_apart) && grid_count == corners.len() {
        Ok(axes)
    } else {
        Err(irregular())
    }
}
