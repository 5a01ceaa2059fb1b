//! Counts, extremes, sums and histograms of the typed values in a range.
//!
//! Each concentrator counts the values that lie whole in its stripes. The few that a stripe's edge
//! cuts are read, and counted here by the same code. No figure depends on the order of adding, so
//! none depends on the layout.

use std::ops::Range;

use gabion_accel::Sample;
use gabion_accel::near::{self, Counter, EqualBins, Histogram, KeyInterval, Totals, ValueType};
use gabion_core::driver::io::Fault;
use gabion_core::io::v2::{Command, Operation};
use gabion_core::io::{Layout, SubfileIndex};

use super::pipeline::{Outcome, Pipeline, checked_range, slices};
use crate::io::File;
use crate::{Error, Result};

const ACTION: &str = "scan";
/// Values that a stripe's edge cuts are read this many at a time.
const MAX_CUT_VALUE_COUNT: usize = 4096;

/// What [`File::scan`] counts.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    value_type: ValueType,
    is_big_endian: bool,
    center: Option<f64>,
    bins: Bins,
}

#[derive(Clone, Debug)]
enum Bins {
    None,
    Equal(EqualBins),
    Keys { intervals: Vec<[u8; 24]>, part_count: u32 },
}

impl Scan {
    /// Creates a scan for the count, the extremes and the sum of little-endian values of this type.
    pub fn new(value_type: ValueType) -> Self {
        Self { value_type, is_big_endian: false, center: None, bins: Bins::None }
    }

    /// Sets whether the values are big-endian.
    pub fn big_endian(self, is_big_endian: bool) -> Self {
        Self { is_big_endian, ..self }
    }

    /// Also sums the squared distances from `center`. With the mean, that gives the variance.
    pub fn squares_about(self, center: f64) -> Self {
        Self { center: Some(center), ..self }
    }

    /// Also counts the values in `count` equal bins from `low` to `high`, as NumPy's `histogram`
    /// does. There may be 1 to 65,536, and values outside them are left out.
    pub fn bins(self, low: f64, high: f64, count: u32) -> Self {
        Self { bins: Bins::Equal(EqualBins::new(low, high, count)), ..self }
    }

    /// Counts the values by their keys in place of bins, with `part_count` counters for each of
    /// the `intervals`. Exact quantiles need that. It is no part of the API.
    #[doc(hidden)]
    pub fn keys(self, intervals: impl IntoIterator<Item = KeyInterval>, part_count: u32) -> Self {
        let intervals = intervals.into_iter().map(|interval| interval.encode()).collect();
        Self { bins: Bins::Keys { intervals, part_count }, ..self }
    }

    fn arguments(&self, layout: Layout, subfile: SubfileIndex, origin: u64) -> near::Scan<'_> {
        let histogram = match self.bins {
            Bins::None => Histogram::None,
            Bins::Equal(bins) => Histogram::Equal(bins),
            Bins::Keys { ref intervals, part_count } => Histogram::Keys { intervals, part_count },
        };
        let Self { value_type, is_big_endian, center, .. } = *self;
        near::Scan { layout, subfile, origin, value_type, is_big_endian, center, histogram }
    }
}

/// What a [`Scan`] has found. NaN and infinities are counted, and left out of all other figures.
#[derive(Clone, Debug)]
pub struct Summary {
    value_type: ValueType,
    totals: Totals,
    counts: Vec<u64>,
}

impl Summary {
    /// Returns the number of finite values.
    pub fn count(&self) -> u64 {
        self.totals.finite_count
    }

    /// Returns the number of values that are NaN.
    pub fn nan_count(&self) -> u64 {
        self.totals.nan_count
    }

    /// Returns the number of values that are infinite: negative, and positive.
    pub fn infinite_counts(&self) -> [u64; 2] {
        self.totals.infinite_counts
    }

    /// Returns the least and the greatest value, each as the nearest `f64`, if there is one.
    pub fn extremes(&self) -> Option<[f64; 2]> {
        let keys = (self.count() > 0).then_some(self.totals.extreme_keys)?;
        Some(match self.value_type {
            ValueType::F32 => keys.map(|key| f32::from_key(key).into()),
            ValueType::F64 => keys.map(f64::from_key),
            _ => self.integer_extremes()?.map(|value| value as f64),
        })
    }

    /// Returns the least and the greatest value of an integer type, without rounding, if there is
    /// one.
    pub fn integer_extremes(&self) -> Option<[i128; 2]> {
        use ValueType::*;
        let zero_key = match self.value_type {
            U8 | U16 | U32 | U64 => 0,
            I8 | I16 | I32 | I64 => 1 << (8 * self.value_type.bytes() - 1),
            _ => return None,
        };
        (self.count() > 0).then(|| self.totals.extreme_keys.map(|key| i128::from(key) - zero_key))
    }

    /// Returns the sum of the finite values. It is exact to 80 bits below its largest term, and is
    /// rounded once.
    pub fn sum(&self) -> f64 {
        self.totals.sum.value()
    }

    /// Returns the sum of the [squared distances](Scan::squares_about), or zero if it was not asked
    /// for.
    pub fn sum_of_squares(&self) -> f64 {
        self.totals.squares.value()
    }

    /// Returns the number of values in each [bin](Scan::bins).
    pub fn histogram(&self) -> &[u64] {
        &self.counts
    }

    /// Returns the figures before they are rounded, and the counters. It is no part of the API.
    #[doc(hidden)]
    pub fn into_parts(self) -> (Totals, Vec<u64>) {
        (self.totals, self.counts)
    }
}

impl File {
    /// Has the concentrators count the `value_count` values from `offset` on. Only their figures
    /// travel. What lies past the end counts as zeros.
    ///
    /// ```
    /// use gabion::io::{File, Scan, ValueType};
    ///
    /// # let world = gabion::World::from_env()?;
    /// let file = File::scratch(&world, std::env::temp_dir())?;
    /// file.write_at(0, [3u16, 9, 4, 700].map(u16::to_le_bytes).as_flattened())?;
    /// let summary = file.scan(0, 4, &Scan::new(ValueType::U16).bins(0.0, 10.0, 2))?;
    /// assert_eq!((summary.sum(), summary.extremes()), (716.0, Some([3.0, 700.0])));
    /// assert_eq!(summary.histogram(), [2, 1]);
    /// # Ok::<(), gabion::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the bins are out of range, or the storage fails.
    pub fn scan(&self, offset: u64, value_count: u64, scan: &Scan) -> Result<Summary> {
        let (route, layout) = (&self.route, self.route.layout);
        let bytes = value_count.saturating_mul(scan.value_type.bytes());
        let range = checked_range(route, ACTION, offset, bytes)?;
        let whole = scan.arguments(layout, SubfileIndex(0), offset);
        if !whole.histogram.is_valid() {
            let problem = "a scan has 1 to 65536 bins, from a finite edge up to a finite edge";
            return Err(Error::usage(problem));
        }
        let counter_count = whole.histogram.counter_count();
        let mut totals = Totals::default();
        let mut counts = vec![0; counter_count];
        let mut pipeline = Pipeline::new(route, |(), outcome: Outcome<'_>| {
            let (len, room) = outcome.map_err(|fault| route.error(ACTION, fault))?;
            let part =
                room.get(..len as usize).and_then(|result| Totals::decode(result, &mut counts));
            totals.add(&part.ok_or_else(|| route.error(ACTION, Fault::Unknown))?);
            Ok(())
        });
        for slice in slices(range.clone(), slice_bytes(layout)) {
            for subfile in (0..layout.subfile_count()).map(SubfileIndex) {
                let [start, end] =
                    [slice.start, slice.end].map(|at| layout.subfile_bytes(subfile, at));
                if start < end {
                    let (head, intervals) = near::Scan { subfile, ..whole }.encode();
                    let command =
                        Command::new(Operation::Scan, route.target(subfile), start, end - start);
                    let result_bytes = Totals::result_bytes(counter_count);
                    pipeline.push(command, &[&head, intervals].concat(), result_bytes, ())?;
                }
            }
        }
        pipeline.finish()?;
        let mut summary = Summary { value_type: scan.value_type, totals, counts };
        self.count_cut_values(range, whole, &mut summary).map(|()| summary)
    }

    /// Returns whether the file's concentrators can do work near storage. A service of version 1
    /// cannot. This is no part of the API.
    #[doc(hidden)]
    pub fn works_near_storage(&self) -> bool {
        self.route.offload.as_ref().is_none_or(|offload| offload.works_near_storage())
    }

    /// Adds the values of `range` that lie in more than one stripe.
    fn count_cut_values(
        &self,
        range: Range<u64>,
        scan: near::Scan<'_>,
        summary: &mut Summary,
    ) -> Result<()> {
        let value_bytes = scan.value_type.bytes();
        let mut starts = cut_values(scan.layout, range, value_bytes).peekable();
        let mut counters = Vec::new();
        while starts.peek().is_some() {
            let starts = Vec::from_iter(starts.by_ref().take(MAX_CUT_VALUE_COUNT));
            let mut values = vec![0; starts.len() * value_bytes as usize];
            self.read_vectored_at(starts.into_iter().zip(values.chunks_mut(value_bytes as usize)))?;
            counters.resize(summary.counts.len(), 0);
            let mut counter = Counter::new(scan, &mut counters);
            counter.feed(&values);
            summary.totals.add(&counter.totals());
            for (all, own) in summary.counts.iter_mut().zip(counters.drain(..)) {
                *all += u64::from(own);
            }
        }
        Ok(())
    }
}

/// Returns the length of a logical range of which no subfile has more than one command may cover.
/// It is a multiple of every value's size.
fn slice_bytes(layout: Layout) -> u64 {
    const MAX_VALUE_BYTES: u64 = 8;
    let row_count = Command::MAX_LONG_BYTES / layout.stripe_bytes();
    let bytes = row_count * layout.stripe_bytes() * u64::from(layout.subfile_count());
    (bytes - bytes % MAX_VALUE_BYTES).max(Command::MAX_LONG_BYTES)
}

/// Returns where each value of `range` starts that has the edge of a stripe within it.
fn cut_values(layout: Layout, range: Range<u64>, value_bytes: u64) -> impl Iterator<Item = u64> {
    let stripe_bytes = layout.stripe_bytes();
    let is_aligned = (stripe_bytes | range.start).is_multiple_of(value_bytes);
    let has_cuts = layout.subfile_count() > 1 && !is_aligned;
    let mut next = range.start;
    std::iter::from_fn(move || {
        while has_cuts && next < range.end {
            let edge = (next - next % stripe_bytes + stripe_bytes).min(range.end);
            let start = edge - (edge - range.start) % value_bytes;
            next = if start == edge { edge } else { start + value_bytes };
            if start < edge {
                return Some(start);
            }
        }
        None
    })
}
