//! Gives a slab's voxels their final labels.

use bytemuck::Pod;
use gabion_accel::Kernels;

use super::slab::{INNER, NODE, Slab};

/// Most runs are short. Filling this many voxels and then clearing as many after the run costs
/// less than a loop whose length the processor cannot predict.
const FILL_LEN: usize = 16;

/// Returns the label of each component of `slab`, as `narrow` makes it. `segment_bases` says how
/// many components start before each segment.
pub(super) fn palette<L>(
    slab: &Slab,
    node_labels: &[u64],
    segment_bases: &[u64],
    narrow: impl Fn(u64) -> L,
) -> Vec<L> {
    let mut palette = Vec::with_capacity(slab.fates.len());
    let mut node_labels = node_labels.iter();
    let starts = slab.segment_starts.iter().skip(1).map(|&start| start as usize);
    for (end, &base) in starts.chain([slab.fates.len()]).zip(segment_bases) {
        let mut last = base;
        for &fate in &slab.fates[palette.len()..end] {
            let label = match fate {
                INNER => last + 1,
                NODE => *node_labels.next().expect("each node has a label"),
                _ => 0,
            };
            // A node whose label is new is a leader, and takes its turn among the inner components.
            last = last.max(label);
            palette.push(narrow(label));
        }
    }
    palette
}

/// Paints the rows of a slab, one after the other.
pub(super) struct Painter<'a, L> {
    slab: &'a Slab,
    width: usize,
    /// The value of each component, and that of the voxels outside all.
    palette: Vec<L>,
    background: L,
    next_row: usize,
    next_run: usize,
    /// The starts and ends of one row's runs.
    ends: Vec<u32>,
}

impl<'a, L: Pod> Painter<'a, L> {
    pub(super) fn new(slab: &'a Slab, width: usize, palette: Vec<L>, background: L) -> Self {
        Self { slab, width, palette, background, next_row: 0, next_run: 0, ends: Vec::new() }
    }

    /// Fills `canvas` with the next rows.
    pub(super) fn paint(&mut self, kernels: Kernels, canvas: &mut [L]) {
        let Self { slab, width, palette, next_row, next_run, ends, .. } = self;
        let background = self.background;
        if slab.components.is_empty() {
            return canvas.fill(background);
        }
        kernels.vectorize(
            #[inline(always)]
            || {
                for start in (0..canvas.len()).step_by(*width) {
                    // A run may be filled on into the rows that follow, which are painted later.
                    let rest = &mut canvas[start..];
                    rest[..*width].fill(background);
                    ends.clear();
                    if slab.value_runs.values.is_empty() {
                        slab.mask.push_runs(*next_row * *width..(*next_row + 1) * *width, ends);
                    } else {
                        ends.extend_from_slice(slab.value_runs.ends_of(*next_row));
                    }
                    let spans = ends.as_chunks().0;
                    for (&[start, end], &component) in
                        spans.iter().zip(&slab.components[*next_run..])
                    {
                        let label = palette[component as usize];
                        fill_run(rest, start as usize, end as usize, label, background);
                    }
                    *next_row += 1;
                    *next_run += spans.len();
                }
            },
        );
    }
}

#[inline(always)]
fn fill_run<L: Pod>(canvas: &mut [L], mut start: usize, end: usize, label: L, background: L) {
    if end + FILL_LEN > canvas.len() {
        return canvas[start..end].fill(label);
    }
    while start < end {
        canvas[start..start + FILL_LEN].fill(label);
        start += FILL_LEN;
    }
    canvas[end..end + FILL_LEN].fill(background);
}
