//! Gives a slab's voxels their final labels.

use bytemuck::Pod;
use gabion_accel::Kernels;

use super::slab::{INNER, NODE, Slab};

/// Most runs are short. Filling this many voxels and then clearing as many after the run costs
/// less than a loop whose length the processor cannot predict.
const STROKE_LEN: usize = 16;

/// Paints the rows of a slab, one after the other.
pub(super) struct Painter<'a, L> {
    slab: &'a Slab,
    width: usize,
    /// The label of each component.
    palette: Vec<L>,
    next_row: usize,
    next_run: usize,
    /// The starts and ends of one row's runs.
    ends: Vec<u32>,
}

impl<'a, L: Pod + TryFrom<u64>> Painter<'a, L> {
    /// `segment_bases` says how many components start before each segment.
    pub(super) fn new(
        slab: &'a Slab,
        width: usize,
        node_labels: &[u64],
        segment_bases: &[u64],
    ) -> Self {
        let (mut palette, mut node_labels) =
            (Vec::with_capacity(slab.fates.len()), node_labels.iter());
        let ends = slab
            .segment_starts
            .iter()
            .skip(1)
            .map(|&start| start as usize)
            .chain([slab.fates.len()]);
        for (end, &base) in ends.zip(segment_bases) {
            let mut last = base;
            for &fate in &slab.fates[palette.len()..end] {
                let label = match fate {
                    INNER => last + 1,
                    NODE => *node_labels.next().expect("each node has a label"),
                    _ => 0,
                };
                // A node whose label is new is a leader, and takes its turn among the inner
                // components.
                last = last.max(label);
                palette.push(L::try_from(label).ok().expect("the type was chosen for the count"));
            }
        }
        Self { slab, width, palette, next_row: 0, next_run: 0, ends: Vec::new() }
    }

    /// Fills `canvas` with the next rows.
    pub(super) fn paint(&mut self, kernels: Kernels, canvas: &mut [L]) {
        let Self { slab, width, palette, next_row, next_run, ends } = self;
        if slab.components.is_empty() {
            return canvas.fill(L::zeroed());
        }
        kernels.vectorize(
            #[inline(always)]
            || {
                for start in (0..canvas.len()).step_by(*width) {
                    // Strokes may reach into the rows that follow, which are painted later.
                    let rest = &mut canvas[start..];
                    rest[..*width].fill(L::zeroed());
                    ends.clear();
                    slab.mask.push_runs(*next_row * *width..(*next_row + 1) * *width, ends);
                    let spans = ends.as_chunks().0;
                    for (&[start, end], &component) in
                        spans.iter().zip(&slab.components[*next_run..])
                    {
                        stroke(rest, start as usize, end as usize, palette[component as usize]);
                    }
                    *next_row += 1;
                    *next_run += spans.len();
                }
            },
        );
    }
}

#[inline(always)]
fn stroke<L: Pod>(canvas: &mut [L], mut start: usize, end: usize, label: L) {
    if end + STROKE_LEN > canvas.len() {
        return canvas[start..end].fill(label);
    }
    while start < end {
        canvas[start..start + STROKE_LEN].fill(label);
        start += STROKE_LEN;
    }
    canvas[end..end + STROKE_LEN].fill(L::zeroed());
}
