//! Copies chosen samples of an array with any number of axes into a buffer.
//!
//! The choice is made along each axis by itself. That describes a box, and also what a box of a
//! virtual dataset needs from one of its sources.

use std::ops::Range;

/// Neighbouring indices along one axis, and the indices that they are copied to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct IndexRun {
    pub(super) source: u64,
    pub(super) target: u64,
    pub(super) len: u64,
}

/// The indices that are chosen along one axis. Its runs are in order, and there is at least one.
#[derive(Clone)]
pub(super) struct Pick {
    pub(super) runs: Vec<IndexRun>,
    /// The distance in the buffer from one target index to the next.
    pub(super) stride_bytes: usize,
}

impl Pick {
    /// Chooses a box, for a buffer that holds just that, in C order.
    pub(super) fn of_box(ranges: &[Range<u64>], sample_bytes: usize) -> Vec<Self> {
        let shape = Vec::from_iter(ranges.iter().map(|range| range.end - range.start));
        let pick = |(range, stride_bytes): (&Range<u64>, usize)| {
            let run = IndexRun { source: range.start, target: 0, len: range.end - range.start };
            Self { runs: vec![run], stride_bytes }
        };
        ranges.iter().zip(strides_bytes(&shape, sample_bytes)).map(pick).collect()
    }

    /// Chooses one `index`, along an axis that the buffer lacks.
    pub(super) fn single(index: u64) -> Self {
        Self { runs: vec![IndexRun { source: index, target: 0, len: 1 }], stride_bytes: 0 }
    }

    /// Cuts the pick at the borders of chunks of this `width`. Each part comes with the index of
    /// its chunk, and counts from that chunk's start.
    pub(super) fn by_chunk(&self, width: u64) -> Vec<(u64, Self)> {
        let mut parts: Vec<(u64, Self)> = Vec::new();
        for mut rest in self.runs.iter().copied() {
            while rest.len > 0 {
                let (index, source) = (rest.source / width, rest.source % width);
                let run =
                    IndexRun { source, target: rest.target, len: rest.len.min(width - source) };
                match parts.last_mut() {
                    Some((last_index, part)) if *last_index == index => part.runs.push(run),
                    _ => parts.push((index, Self { runs: vec![run], ..*self })),
                }
                rest = IndexRun {
                    source: rest.source + run.len,
                    target: rest.target + run.len,
                    len: rest.len - run.len,
                };
            }
        }
        parts
    }
}

/// Returns the distance between neighbours along each axis of an array in C order.
pub(super) fn strides_bytes(shape: &[u64], sample_bytes: usize) -> Vec<usize> {
    let stride = |axis: usize| shape[axis + 1..].iter().product::<u64>() as usize * sample_bytes;
    (0..shape.len()).map(stride).collect()
}

/// The samples that are copied from.
#[derive(Clone, Copy)]
pub(super) struct Samples<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) strides_bytes: &'a [usize],
    pub(super) sample_bytes: usize,
}

/// Sets all that `picks` choose in `target` to `sample`.
pub(super) fn fill(sample: &[u8], picks: &[&Pick], target: &mut [u8]) {
    let strides_bytes = &vec![0; picks.len()];
    copy(Samples { bytes: sample, strides_bytes, sample_bytes: sample.len() }, picks, target);
}

pub(super) fn copy(source: Samples<'_>, picks: &[&Pick], target: &mut [u8]) {
    let sample_bytes = source.sample_bytes;
    let Some((pick, inner_picks)) = picks.split_first() else {
        target[..sample_bytes].copy_from_slice(&source.bytes[..sample_bytes]);
        return;
    };
    let source_stride = source.strides_bytes[0];
    for run in &pick.runs {
        let from = &source.bytes[run.source as usize * source_stride..];
        let to = &mut target[run.target as usize * pick.stride_bytes..];
        let len = run.len as usize;
        let is_row = pick.stride_bytes == sample_bytes;
        if is_row && source_stride == sample_bytes {
            to[..len * sample_bytes].copy_from_slice(&from[..len * sample_bytes]);
        } else if is_row && source_stride == 0 {
            to[..len * sample_bytes].copy_from_slice(&from[..sample_bytes].repeat(len));
        } else {
            let strides_bytes = &source.strides_bytes[1..];
            for step in 0..len {
                let inner =
                    Samples { bytes: &from[step * source_stride..], strides_bytes, sample_bytes };
                copy(inner, inner_picks, &mut to[step * pick.stride_bytes..]);
            }
        }
    }
}
