//! Writes a slab's voxels with their final labels.

use bytemuck::Pod;
use gabion::Result;

use super::plan::PIECE_LEN;
use super::slab::{INNER, NODE, Slab};
use crate::array::Array;
use crate::frame::Region;
use crate::job::Job;

/// Most runs are short. Filling this many voxels and then clearing as many after the run costs
/// less than a loop whose length the processor cannot predict.
const STROKE_LEN: usize = 16;

/// The label of each of the slab's components. `base` labels belong to earlier blocks.
pub(super) fn palette<L: TryFrom<u64>>(slab: &Slab, base: u64, node_labels: &[u64]) -> Vec<L> {
    let (mut last, mut node_labels) = (base, node_labels.iter());
    let label = |&fate: &u8| {
        let label = match fate {
            INNER => last + 1,
            NODE => *node_labels.next().expect("each node has a label"),
            _ => 0,
        };
        // A node whose label is new is a root, and takes its turn among the inner components.
        last = last.max(label);
        L::try_from(label).ok().expect("the type was chosen for the count")
    };
    slab.fates.iter().map(label).collect()
}

pub(super) fn paint<L: Pod>(
    job: &Job<'_>,
    slab: &Slab,
    palette: &[L],
    region: &Region,
    output: &Array,
) -> Result<()> {
    let (first, width) = (output.frame().index(region.corner()), region.shape()[2]);
    let mut canvas = vec![L::zeroed(); PIECE_LEN.min(region.len()) + STROKE_LEN];
    let (mut ends, mut run, mut is_open) = (Vec::new(), 0, false);
    // Pieces end where the file's pages do, so that no page is written twice.
    let lead = (output.offset_of(first) / size_of::<L>() as u64) as usize % PIECE_LEN;
    for nominal in (0..lead + region.len()).step_by(PIECE_LEN) {
        let piece = nominal.saturating_sub(lead)..region.len().min(nominal + PIECE_LEN - lead);
        canvas.fill(L::zeroed());
        job.kernels.vectorize(
            #[inline(always)]
            || {
                for row in piece.start / width..piece.end.div_ceil(width) {
                    let part = piece.start.max(row * width)..piece.end.min((row + 1) * width);
                    ends.clear();
                    slab.mask.push_runs(part.clone(), &mut ends);
                    // A run that the end of the last piece cut in two is still one run.
                    run -= usize::from(is_open && ends.first() == Some(&0));
                    is_open =
                        part.end < (row + 1) * width && ends.last() == Some(&(part.len() as u32));
                    let canvas = &mut canvas[part.start - piece.start..];
                    for (&[start, end], &component) in
                        ends.as_chunks().0.iter().zip(&slab.components[run..])
                    {
                        stroke(canvas, start as usize, end as usize, palette[component as usize]);
                    }
                    run += ends.len() / 2;
                }
            },
        );
        output.write_ranges(
            std::iter::once(first + piece.start as u64..first + piece.end as u64),
            &canvas[..piece.len()],
        )?;
        job.advance(piece.len())?;
    }
    Ok(())
}

#[inline(always)]
fn stroke<L: Pod>(canvas: &mut [L], mut start: usize, end: usize, label: L) {
    while start < end {
        canvas[start..start + STROKE_LEN].fill(label);
        start += STROKE_LEN;
    }
    canvas[end..end + STROKE_LEN].fill(L::zeroed());
}
