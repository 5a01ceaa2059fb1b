//! The voxels of one block, and their components as far as that block can see.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};
use gabion_accel::Kernels;

use super::Totals;
use super::face::Layer;
use super::mask::Mask;
use super::runs::{Runs, row_steps, step_row};
use super::values::{Equality, ValueRuns};

/// The fates of a component. One on a face is a node of the block's forest, and waits for its
/// label.
pub(super) const DROPPED: u8 = 0;
pub(super) const INNER: u8 = 1;
pub(super) const NODE: u8 = 2;

/// A component that reaches a face.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Node {
    pub(super) size: u32,
    /// Where its first voxel lies in the block.
    pub(super) offset: u32,
    /// The inner components that start before it in its segment.
    pub(super) inner_count: u32,
}

/// A segment in which a component starts.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Segment {
    /// Where its first voxel lies in the block.
    pub(super) offset: u32,
    /// The inner components that start in it.
    pub(super) inner_count: u32,
}

/// How a slab is labelled.
pub(super) struct Rules<'a> {
    pub(super) shape: [usize; 3],
    pub(super) run_count: usize,
    pub(super) segment_row_count: usize,
    pub(super) reach: u32,
    pub(super) equality: Option<&'a Equality>,
    /// Components of other sizes are dropped.
    pub(super) sizes: &'a RangeInclusive<u64>,
    /// If there are these, a component has the size one if it reaches into any, and else zero.
    pub(super) border: Option<&'a [Layer]>,
    /// Components that reach into these become nodes.
    pub(super) layers: &'a [Layer],
}

#[derive(Default)]
pub(super) struct Slab {
    /// The voxels of a mask. A slab has either these or `value_runs`, and the other is empty.
    pub(super) mask: Mask,
    pub(super) value_runs: ValueRuns,
    /// The component of each run. Components are numbered in order of their first runs.
    pub(super) components: Vec<u32>,
    pub(super) fates: Vec<u8>,
    /// The first component of each segment in which one starts.
    pub(super) segment_starts: Vec<u32>,
}

impl Spill for Slab {
    fn memory_bytes(&self) -> u64 {
        let tables_bytes = self.components.memory_bytes() + self.segment_starts.memory_bytes();
        self.mask.0.memory_bytes()
            + self.value_runs.memory_bytes()
            + self.fates.memory_bytes()
            + tables_bytes
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(&self.mask.0)?;
        self.value_runs.save(out)?;
        out.put_slice(&self.components)?;
        out.put_slice(&self.fates)?;
        out.put_slice(&self.segment_starts)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Ok(Self {
            mask: Mask(input.take_vec()?),
            value_runs: ValueRuns::load(input)?,
            components: input.take_vec()?,
            fates: input.take_vec()?,
            segment_starts: input.take_vec()?,
        })
    }
}

/// All that labelling a slab finds besides what the slab keeps.
pub(super) struct Findings {
    /// The runs of a mask.
    row_starts: Vec<u32>,
    ends: Vec<u32>,
    /// For a component that is a node, its index among the nodes.
    node_indices: Vec<u32>,
    pub(super) nodes: Vec<Node>,
    pub(super) segments: Vec<Segment>,
    /// The totals of the inner components.
    pub(super) totals: Totals,
}

impl Findings {
    /// Returns the message that describes `layer` of `slab`.
    pub(super) fn face(&self, slab: &Slab, layer: &Layer, tag: u32) -> Vec<u32> {
        let runs = slab.runs(&self.row_starts, &self.ends);
        layer.encode(runs, |run| self.node_indices[slab.components[run] as usize], tag)
    }
}

impl Slab {
    /// Returns the slab's runs. Those of a mask are the given ones.
    fn runs<'a>(&'a self, row_starts: &'a [u32], ends: &'a [u32]) -> Runs<'a> {
        let ValueRuns { row_starts: own_starts, ends: own_ends, values } = &self.value_runs;
        let (row_starts, ends) = if own_starts.is_empty() {
            (row_starts, ends)
        } else {
            (&own_starts[..], &own_ends[..])
        };
        Runs { row_starts, spans: ends.as_chunks().0, values }
    }

    /// Returns where the runs of each row of the mask start, and the ends of each run.
    fn find_mask_runs(&self, kernels: Kernels, rules: &Rules<'_>) -> [Vec<u32>; 2] {
        let &Rules { shape, run_count, .. } = rules;
        let mut row_starts = Vec::with_capacity(shape[0] * shape[1] + 1);
        let mut ends = Vec::with_capacity(2 * run_count);
        row_starts.push(0);
        kernels.vectorize(
            #[inline(always)]
            || {
                for row in 0..shape[0] * shape[1] {
                    if run_count > 0 {
                        self.mask.push_runs(row * shape[2]..(row + 1) * shape[2], &mut ends);
                    }
                    row_starts.push((ends.len() / 2) as u32);
                }
            },
        );
        [row_starts, ends]
    }

    /// Labels the slab's runs.
    pub(super) fn label(&mut self, kernels: Kernels, rules: &Rules<'_>) -> Findings {
        let [row_starts, ends] = match rules.equality {
            Some(_) => Default::default(),
            None => self.find_mask_runs(kernels, rules),
        };
        let runs = self.runs(&row_starts, &ends);
        let mut components = join_runs(runs, rules);
        let mut sizes = number_components(&mut components, runs);
        if let Some(border) = rules.border {
            sizes.fill(0);
            for run in border.iter().flat_map(|layer| layer.rows(runs)).flatten() {
                sizes[components[run] as usize] = 1;
            }
        }
        let least = *rules.sizes.start();
        let most = *rules.sizes.end();
        let fate =
            |&size: &u32| if (least..=most).contains(&size.into()) { INNER } else { DROPPED };
        let mut fates = Vec::from_iter(sizes.iter().map(fate));
        for run in rules.layers.iter().flat_map(|layer| layer.rows(runs)).flatten() {
            fates[components[run] as usize] = NODE;
        }
        let node_count = fates.iter().filter(|&&fate| fate == NODE).count();
        (self.components, self.fates) = (components, fates);
        let nodes = Vec::with_capacity(node_count);
        let totals = Totals::default();
        let mut findings =
            Findings { row_starts, ends, node_indices: sizes, nodes, segments: Vec::new(), totals };
        self.segment_starts = self.list_components(rules, &mut findings);
        findings
    }

    /// Goes through the components by their first runs, and fills in the nodes, the segments and
    /// the totals. Before that, `node_indices` holds the size of each component. Returns the first
    /// component of each segment.
    fn list_components(&self, rules: &Rules<'_>, findings: &mut Findings) -> Vec<u32> {
        let Findings { row_starts, ends, node_indices: sizes, nodes, segments, totals } = findings;
        let runs = self.runs(row_starts, ends);
        let width = rules.shape[2];
        let mut next = 0;
        let mut segment_starts = Vec::new();
        for row in 0..rules.shape[0] * rules.shape[1] {
            let offset = ((row - row % rules.segment_row_count) * width) as u32;
            for run in runs.of_row(row) {
                if self.components[run] as usize != next {
                    continue;
                }
                if segments.last().is_none_or(|segment| segment.offset != offset) {
                    segments.push(Segment { offset, inner_count: 0 });
                    segment_starts.push(next as u32);
                }
                let Segment { inner_count, .. } = segments.last_mut().expect("there is one now");
                if self.fates[next] == INNER {
                    *inner_count += 1;
                    totals.add(sizes[next].into());
                } else if self.fates[next] == NODE {
                    let offset = (row * width) as u32 + runs.spans[run][0];
                    nodes.push(Node { size: sizes[next], offset, inner_count: *inner_count });
                    sizes[next] = nodes.len() as u32 - 1;
                }
                next += 1;
            }
        }
        segment_starts.shrink_to_fit();
        segment_starts
    }
}

/// Returns a union-find forest of the runs, in which every parent comes before its child.
fn join_runs(runs: Runs<'_>, rules: &Rules<'_>) -> Vec<u32> {
    let mut parents: Vec<u32> = (0..runs.spans.len() as u32).collect();
    let mut earlier_steps = row_steps(rules.reach, [true; 3]);
    let rows = [rules.shape[0], rules.shape[1]];
    earlier_steps.retain(|(step, _)| *step < [0, 0]);
    for (row, place) in (0..rows[0]).flat_map(|z| (0..rows[1]).map(move |y| [z, y])).enumerate() {
        for &(step, contact) in &earlier_steps {
            if let Some(other_row) = step_row(place, step, rows) {
                let join = |a, b| unite(&mut parents, a, b);
                runs.for_each_touch(row, &runs, other_row, contact, rules.equality, join);
            }
        }
    }
    parents
}

/// Joins two trees by Rem's algorithm, which climbs both paths at once, and splices them as it
/// goes.
#[inline(always)]
fn unite(parents: &mut [u32], mut a: usize, mut b: usize) {
    loop {
        let (of_a, of_b) = (parents[a], parents[b]);
        if of_a == of_b {
            return;
        }
        if of_a < of_b {
            (a, b) = (b, a);
        }
        let later = of_a.max(of_b);
        let earlier = of_a.min(of_b);
        parents[a] = earlier;
        if a == later as usize {
            return;
        }
        a = later as usize;
    }
}

/// Replaces each run's parent by its component, and returns the components' sizes.
fn number_components(parents: &mut [u32], runs: Runs<'_>) -> Vec<u32> {
    let mut count = 0;
    for run in 0..parents.len() {
        let is_root = parents[run] as usize == run;
        parents[run] = if is_root { count } else { parents[parents[run] as usize] };
        count += u32::from(is_root);
    }
    let mut sizes = vec![0; count as usize];
    for (&component, [start, end]) in parents.iter().zip(runs.spans) {
        sizes[component as usize] += end - start;
    }
    sizes
}
