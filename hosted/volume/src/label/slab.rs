//! The voxels of one block, and their components as far as that block can see.

use bytemuck::{Pod, Zeroable};
use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};
use gabion_accel::Kernels;

use super::face::Layer;
use super::forest::Totals;
use super::mask::Mask;
use super::runs::{Runs, row_steps, step_row};

/// The fates of a component. One on a face is a node of the block's forest, and waits for its label.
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
    pub(super) min_size: u64,
    /// Components that reach into these become nodes.
    pub(super) layers: &'a [Layer],
}

#[derive(Default)]
pub(super) struct Slab {
    pub(super) mask: Mask,
    /// The component of each run. Components are numbered in order of their first runs.
    pub(super) components: Vec<u32>,
    pub(super) fates: Vec<u8>,
    /// The first component of each segment in which one starts.
    pub(super) segment_starts: Vec<u32>,
}

impl Spill for Slab {
    fn memory_bytes(&self) -> u64 {
        let tables_bytes = self.components.memory_bytes() + self.segment_starts.memory_bytes();
        self.mask.0.memory_bytes() + self.fates.memory_bytes() + tables_bytes
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(&self.mask.0)?;
        out.put_slice(&self.components)?;
        out.put_slice(&self.fates)?;
        out.put_slice(&self.segment_starts)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Ok(Self {
            mask: Mask(input.take_vec()?),
            components: input.take_vec()?,
            fates: input.take_vec()?,
            segment_starts: input.take_vec()?,
        })
    }
}

/// All that labelling a slab finds besides what the slab keeps.
pub(super) struct Findings {
    row_starts: Vec<u32>,
    ends: Vec<u32>,
    /// For a component that is a node, its index among the nodes.
    node_indices: Vec<u32>,
    pub(super) nodes: Vec<Node>,
    pub(super) segments: Vec<Segment>,
    /// Of the inner components.
    pub(super) totals: Totals,
}

impl Findings {
    fn runs(&self) -> Runs<'_> {
        Runs { row_starts: &self.row_starts, spans: self.ends.as_chunks().0 }
    }

    /// The message that describes `layer` of `slab`.
    pub(super) fn face(&self, slab: &Slab, layer: &Layer, tag: u32) -> Vec<u32> {
        layer.encode(self.runs(), |run| self.node_indices[slab.components[run] as usize], tag)
    }
}

impl Slab {
    /// Labels the runs of the mask.
    pub(super) fn label(&mut self, kernels: Kernels, rules: &Rules<'_>) -> Findings {
        let &Rules { shape, run_count, reach, min_size, layers, .. } = rules;
        let (mut row_starts, mut ends) =
            (Vec::with_capacity(shape[0] * shape[1] + 1), Vec::with_capacity(2 * run_count));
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
        let runs = Runs { row_starts: &row_starts, spans: ends.as_chunks().0 };
        self.components = join_runs(runs, [shape[0], shape[1]], reach);
        let sizes = number_components(&mut self.components, runs);
        self.fates = sizes
            .iter()
            .map(|&size| if u64::from(size) < min_size { DROPPED } else { INNER })
            .collect();
        for run in layers.iter().flat_map(|layer| layer.rows(runs)).flatten() {
            self.fates[self.components[run] as usize] = NODE;
        }
        let node_count = self.fates.iter().filter(|&&fate| fate == NODE).count();
        let (nodes, totals) = (Vec::with_capacity(node_count), Totals::default());
        let mut findings =
            Findings { row_starts, ends, node_indices: sizes, nodes, segments: Vec::new(), totals };
        self.list_components(rules, &mut findings);
        findings
    }

    /// Goes through the components by their first runs, and fills in the nodes, the segments and
    /// the totals. Before that, `node_indices` holds the size of each component.
    fn list_components(&mut self, rules: &Rules<'_>, findings: &mut Findings) {
        let Findings { row_starts, ends, node_indices: sizes, nodes, segments, totals } = findings;
        let (runs, width) = (Runs { row_starts, spans: ends.as_chunks().0 }, rules.shape[2]);
        let mut next = 0;
        for row in 0..rules.shape[0] * rules.shape[1] {
            let offset = ((row - row % rules.segment_row_count) * width) as u32;
            for run in runs.of_row(row) {
                if self.components[run] as usize != next {
                    continue;
                }
                if segments.last().is_none_or(|segment| segment.offset != offset) {
                    segments.push(Segment { offset, inner_count: 0 });
                    self.segment_starts.push(next as u32);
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
        self.segment_starts.shrink_to_fit();
    }
}

/// A union-find forest of the runs, in which every parent comes before its child.
fn join_runs(runs: Runs<'_>, rows: [usize; 2], reach: u32) -> Vec<u32> {
    let mut parents: Vec<u32> = (0..runs.spans.len() as u32).collect();
    let earlier_steps: Vec<_> =
        row_steps(reach, [true; 3]).filter(|(step, _)| *step < [0, 0]).collect();
    for (row, place) in (0..rows[0]).flat_map(|z| (0..rows[1]).map(move |y| [z, y])).enumerate() {
        for &(step, slack) in &earlier_steps {
            if let Some(other_row) = step_row(place, step, rows) {
                runs.for_each_touch(row, &runs, other_row, slack, |a, b| unite(&mut parents, a, b));
            }
        }
    }
    parents
}

/// Rem's algorithm: it climbs both paths at once, and splices them as it goes.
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
        let (later, earlier) = (of_a.max(of_b), of_a.min(of_b));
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
