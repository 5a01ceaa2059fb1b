//! Reads a box of an array with a few commands, however many rows it has.

use std::collections::BTreeMap;
use std::ops::Range;

use gabion_core::driver::io::{Fault, Gather, Strided};
use gabion_core::io::SubfileIndex;
use gabion_core::io::v2::{Command, Operation};

use super::pipeline::{Outcome, Pipeline, slices};
use crate::io::File;
use crate::{Error, Result};

const MAX_AXIS_COUNT: usize = 7;

/// What one subfile has of a part of a box.
struct Share {
    /// The range of the subfile from the first of these bytes to the last.
    range: Range<u64>,
    /// Where the bytes belong in the box, in order.
    places: Vec<Range<usize>>,
}

impl File {
    /// Fills `bytes` with a box of the array at `offset`, whose last axis is the fastest. The array
    /// has this `shape` and values of `value_bytes`, and the box has the `ranges` of its axes.
    /// The concentrators pick the rows, so only the box travels.
    ///
    /// ```
    /// # let world = gabion::World::from_env()?;
    /// let file = gabion::io::File::scratch(&world, std::env::temp_dir())?;
    /// file.write_at(0, b"abcdefghijkl")?;
    /// let mut corner = [0; 4];
    /// file.read_box(0, 1, &[3, 4], &[1..3, 2..4], &mut corner)?;
    /// assert_eq!(&corner, b"ghkl");
    /// # Ok::<(), gabion::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are more than 7 axes, the box does not lie in the array or has another length than
    /// `bytes`, or the storage fails.
    pub fn read_box(
        &self,
        offset: u64,
        value_bytes: u64,
        shape: &[u64],
        ranges: &[Range<u64>],
        bytes: &mut [u8],
    ) -> Result<()> {
        let is_inside =
            |(range, &len): (&Range<u64>, &u64)| range.start <= range.end && range.end <= len;
        let is_box = shape.len() == ranges.len() && ranges.iter().zip(shape).all(is_inside);
        if !is_box || shape.len() > MAX_AXIS_COUNT {
            return Err(Error::usage(format!(
                "{ranges:?} is no box of an array of shape {shape:?}, with at most \
                    {MAX_AXIS_COUNT} axes"
            )));
        }
        let lengths = ranges.iter().map(|range| range.end - range.start);
        let box_bytes = lengths.fold(value_bytes, u64::saturating_mul);
        if box_bytes != bytes.len() as u64 {
            let problem = format!("the box has {box_bytes} bytes, and its buffer {}", bytes.len());
            return Err(Error::usage(problem));
        } else if bytes.is_empty() {
            return Ok(());
        }
        let runs = runs_of(offset, value_bytes, shape, ranges);
        self.gather(runs.ok_or_else(|| self.route.error("read", Fault::Range))?, bytes)
    }

    fn gather(&self, runs: Strided, bytes: &mut [u8]) -> Result<()> {
        let (route, layout) = (&self.route, self.route.layout);
        let mut pipeline =
            Pipeline::new(route, |places: Vec<Range<usize>>, outcome: Outcome<'_>| {
                let (len, mut result) = outcome.map_err(|fault| route.error("read", fault))?;
                if len != result.len() as u64 {
                    return Err(route.error("read", Fault::Unknown));
                }
                for place in places {
                    let own = result.split_off(..place.len()).expect("the result has room for all");
                    bytes[place].copy_from_slice(own);
                }
                Ok(())
            });
        for part in slices(0..runs.packed_bytes(), runs.max_part_bytes()) {
            let mut shares = BTreeMap::<SubfileIndex, Share>::new();
            let mut place = part.start as usize;
            for extent in runs.extents(layout, part.clone()) {
                let first = || Share { range: extent.offset..0, places: Vec::new() };
                let share = shares.entry(extent.subfile).or_insert_with(first);
                let end = place + extent.bytes as usize;
                share.range.end = extent.offset + extent.bytes;
                match share.places.last_mut() {
                    Some(last) if last.end == place => last.end = end,
                    _ => share.places.push(place..end),
                }
                place = end;
            }
            for (subfile, Share { range, places }) in shares {
                let target = route.target(subfile);
                let range_bytes = range.end - range.start;
                let command = Command::new(Operation::Gather, target, range.start, range_bytes);
                let arguments = Gather { runs, part: part.clone(), layout, subfile }.encode();
                pipeline.push(command, &arguments, places.iter().map(Range::len).sum(), places)?;
            }
        }
        pipeline.finish()
    }
}

/// Returns the runs of a box that is not empty, unless the array ends past the largest file.
fn runs_of(offset: u64, value_bytes: u64, shape: &[u64], ranges: &[Range<u64>]) -> Option<Strided> {
    let mut strides = Vec::new();
    let (mut stride_bytes, mut first) = (value_bytes, offset);
    for (range, &len) in ranges.iter().zip(shape).rev() {
        first = first.checked_add(range.start.checked_mul(stride_bytes)?)?;
        strides.push((range.end - range.start, stride_bytes));
        stride_bytes = stride_bytes.checked_mul(len)?;
    }
    let value = Strided::new(first, value_bytes)?;
    strides.into_iter().try_fold(value, |runs, (count, stride)| runs.repeat(count, stride))
}
