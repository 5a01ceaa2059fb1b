//! A box of an array in a file, as runs of bytes at regular distances.

use core::ops::Range;

use crate::io::{Extent, Fault, Layout, MAX_FILE_BYTES, SubfileIndex};
use crate::wire;

/// The axes along which runs repeat. A run itself is one more axis.
const AXIS_COUNT: usize = 7;
const HEAD_WORD_COUNT: usize = 6;
const WORD_COUNT: usize = HEAD_WORD_COUNT + 2 * AXIS_COUNT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Axis {
    count: u64,
    stride_bytes: u64,
}

/// Runs of equal length that ascend in a logical file, and do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    offset: u64,
    run_bytes: u64,
    /// The axes, from the fastest to the slowest. An axis that is not in use has a count of one.
    axes: [Axis; AXIS_COUNT],
    /// The distance from the first byte to the end of the last run.
    reach_bytes: u64,
}

impl Strided {
    /// Creates one run of `run_bytes` at `offset`, unless it is empty or ends past the largest
    /// file.
    pub fn new(offset: u64, run_bytes: u64) -> Option<Self> {
        let axes = [Axis { count: 1, stride_bytes: 0 }; AXIS_COUNT];
        let fits = run_bytes > 0 && offset.checked_add(run_bytes)? <= MAX_FILE_BYTES;
        fits.then_some(Self { offset, run_bytes, axes, reach_bytes: run_bytes })
    }

    /// Repeats all runs `count` times, `stride_bytes` apart. `None` if they would overlap, end past
    /// the largest file, or need too many axes.
    pub fn repeat(mut self, count: u64, stride_bytes: u64) -> Option<Self> {
        if count == 1 {
            return Some(self);
        }
        let reach_bytes = count.checked_sub(1)?.checked_mul(stride_bytes)?;
        let reach_bytes = reach_bytes.checked_add(self.reach_bytes)?;
        if stride_bytes < self.reach_bytes || reach_bytes > MAX_FILE_BYTES - self.offset {
            return None;
        }
        if stride_bytes == self.run_bytes {
            self.run_bytes = reach_bytes;
        } else {
            *self.axes.iter_mut().find(|axis| axis.count == 1)? = Axis { count, stride_bytes };
        }
        Some(Self { reach_bytes, ..self })
    }

    /// Returns the length of all runs together.
    pub fn packed_bytes(&self) -> u64 {
        self.axes.iter().fold(self.run_bytes, |bytes, axis| bytes * axis.count)
    }

    /// Returns the longest part of the packed runs that one [`Gather`] may ask for.
    pub fn max_part_bytes(&self) -> u64 {
        /// The most runs in one part, since each run may cost a call to the storage.
        const MAX_RUN_COUNT: u64 = 16 << 10;
        let result_bytes = crate::io::v2::Command::MAX_RESULT_BYTES as u64;
        self.run_bytes.saturating_mul(MAX_RUN_COUNT).min(result_bytes)
    }

    /// Returns where `layout` has the bytes that make up `part` of the packed runs, in order.
    pub fn extents(self, layout: Layout, mut part: Range<u64>) -> impl Iterator<Item = Extent> {
        let runs = core::iter::from_fn(move || {
            if part.is_empty() {
                return None;
            }
            let mut index = part.start / self.run_bytes;
            let skipped_bytes = part.start % self.run_bytes;
            let mut start = self.offset + skipped_bytes;
            for axis in self.axes.iter().take_while(|axis| axis.count > 1) {
                start += index % axis.count * axis.stride_bytes;
                index /= axis.count;
            }
            let bytes = (self.run_bytes - skipped_bytes).min(part.end - part.start);
            part.start += bytes;
            Some(start..start + bytes)
        });
        runs.flat_map(move |run| layout.extents(run))
    }
}

/// The arguments of a gather: the bytes that one subfile has of a part of some runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gather {
    /// The runs of bytes to read.
    pub runs: Strided,
    /// The part, counted in their packed bytes.
    pub part: Range<u64>,
    /// How their file is striped.
    pub layout: Layout,
    /// The subfile.
    pub subfile: SubfileIndex,
}

impl Gather {
    /// The length of the arguments on the wire.
    pub const WIRE_BYTES: usize = 8 * WORD_COUNT;

    /// Returns the ranges of the subfile, in ascending order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let subfile = self.subfile;
        let extents = self.runs.extents(self.layout, self.part.clone());
        let own = extents.filter(move |extent| extent.subfile == subfile);
        own.map(|extent| extent.offset..extent.offset + extent.bytes)
    }

    /// Returns the arguments as they travel.
    pub fn encode(&self) -> [u8; Self::WIRE_BYTES] {
        let mut words = [0; WORD_COUNT];
        let (head, axes) = words.split_at_mut(HEAD_WORD_COUNT);
        head.copy_from_slice(&[
            self.layout.stripe_bytes(),
            wire::join(self.layout.subfile_count(), self.subfile.0),
            self.part.start,
            self.part.end,
            self.runs.offset,
            self.runs.run_bytes,
        ]);
        for (pair, axis) in axes.as_chunks_mut().0.iter_mut().zip(self.runs.axes) {
            *pair = [axis.count, axis.stride_bytes];
        }
        wire::to_bytes(words)
    }

    /// Reads the arguments from a peer.
    ///
    /// # Errors
    /// If they describe no runs, or too long a part.
    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let [stripe_bytes, subfiles, start, end, offset, run_bytes, axes @ ..] =
            wire::read_words::<WORD_COUNT>(bytes);
        let (subfile_count, subfile) = wire::split(subfiles);
        let layout = Layout::new(stripe_bytes, subfile_count).map_err(|_| Fault::BadArguments)?;
        let mut runs = Strided::new(offset, run_bytes).ok_or(Fault::BadArguments)?;
        for &[count, stride_bytes] in axes.as_chunks().0 {
            runs = runs.repeat(count, stride_bytes).ok_or(Fault::BadArguments)?;
        }
        let is_part = start <= end && end <= runs.packed_bytes();
        if bytes.len() != Self::WIRE_BYTES || !is_part || end - start > runs.max_part_bytes() {
            return Err(Fault::BadArguments);
        }
        Ok(Self { runs, part: start..end, layout, subfile: SubfileIndex(subfile) })
    }
}
