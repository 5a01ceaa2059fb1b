//! Finds the values at given places in sorted order, by counting instead of sorting.
//!
//! Values are compared by their integer keys. Each target lies in a known interval of keys. A pass
//! counts the keys in equal parts of each interval, which narrows it to one part.

use std::ops::RangeInclusive;

use gabion::io::Scan;
use gabion_accel::Sample;
use gabion_accel::near::{Histogram, KeyInterval};

/// A pass has one counter for each value of a key's leading bits.
pub(super) const COUNTER_COUNT: usize = 1 << 16;
/// A key's leading bits decide at a glance that it lies in no interval.
const LEADING_BITS: u32 = 16;

struct Target {
    keys: RangeInclusive<u64>,
    /// Its place among the values in `keys`.
    place: u64,
}

/// The intervals of one pass. They are disjoint, and in ascending order.
pub(super) struct Sieve {
    intervals: Vec<(RangeInclusive<u64>, u32)>,
    part_count: usize,
    is_near: Vec<bool>,
}

fn leading_shift<T>() -> u32 {
    (8 * size_of::<T>() as u32).saturating_sub(LEADING_BITS)
}

/// Counts `values` by the leading bits of their keys: the first pass, which needs no intervals.
pub(super) fn count_leading<T: Sample>(values: &[T], counts: &mut [u64]) {
    let counts: &mut [u64; COUNTER_COUNT] = counts.try_into().expect("a counter for each lead");
    for value in values {
        counts[usize::from((value.to_key() >> leading_shift::<T>()) as u16)] += 1;
    }
}

/// Returns the interval with which an offload service counts as [`count_leading`] does.
pub(super) fn leading_interval<T>() -> KeyInterval {
    let shift = leading_shift::<T>();
    KeyInterval { first: 0, last: u64::MAX >> (u64::BITS - LEADING_BITS - shift), shift }
}

pub(super) struct Selection {
    targets: Vec<Target>,
    /// The counters that the intervals of a pass share. Clearing more counters than there are
    /// values is waste.
    counter_count: usize,
}

impl Selection {
    /// Looks for `places` among `value_count` values whose keys lie in `keys`, given their leading
    /// counts.
    pub(super) fn new<T>(
        places: &[u64],
        value_count: u64,
        keys: RangeInclusive<u64>,
        counts: &[u64],
    ) -> Self {
        let target = |&place| {
            let mut target = Target { keys: keys.clone(), place };
            target.narrow(0, leading_shift::<T>(), counts);
            target
        };
        let counter_count =
            (value_count as usize).clamp(Sieve::MIN_COUNTER_COUNT, Sieve::MAX_COUNTER_COUNT);
        Self { targets: places.iter().map(target).collect(), counter_count }
    }

    /// Keeps each pass within the counters that an offload service has.
    pub(super) fn limit_to_service(&mut self) {
        self.counter_count = self.counter_count.min(Histogram::MAX_COUNTER_COUNT);
    }

    /// Returns what the next pass must count.
    pub(super) fn sieve<T>(&self) -> Sieve {
        let open = self.targets.iter().filter(|target| target.keys.start() < target.keys.end());
        let mut intervals: Vec<_> = open.map(|target| target.keys.clone()).collect();
        intervals.sort_unstable_by_key(|keys| *keys.start());
        intervals.dedup();
        let part_bits = (self.counter_count / intervals.len().max(4)).ilog2();
        let mut is_near = vec![false; COUNTER_COUNT];
        let with_shift = |keys: RangeInclusive<u64>| {
            is_near[(keys.start() >> leading_shift::<T>()) as usize] = true;
            let width_bits = (keys.end() - keys.start()).ilog2() + 1;
            (keys, width_bits.saturating_sub(part_bits))
        };
        Sieve {
            intervals: intervals.into_iter().map(with_shift).collect(),
            part_count: 1 << part_bits,
            is_near,
        }
    }

    /// Takes the `counts` of a pass through `sieve`.
    pub(super) fn narrow(&mut self, sieve: &Sieve, counts: &[u64]) {
        for target in &mut self.targets {
            if let Some(index) = sieve.intervals.iter().position(|(keys, _)| *keys == target.keys) {
                target.narrow(
                    *target.keys.start(),
                    sieve.intervals[index].1,
                    &counts[index * sieve.part_count..],
                );
            }
        }
    }

    /// Returns the keys at the places, once all are known.
    pub(super) fn keys(&self) -> Option<Vec<u64>> {
        self.targets
            .iter()
            .map(|Target { keys, .. }| (keys.start() == keys.end()).then_some(*keys.start()))
            .collect()
    }
}

impl Target {
    /// Narrows the target to one part of its interval. Part `i` of `counts` holds the keys from
    /// `origin + (i << shift)` on.
    fn narrow(&mut self, origin: u64, shift: u32, counts: &[u64]) {
        let mut part = (self.keys.start() - origin) >> shift;
        // If the file changes between passes the counts may fall short, and the search must end.
        let last_part = (self.keys.end() - origin) >> shift;
        while part < last_part && self.place >= counts[part as usize] {
            self.place -= counts[part as usize];
            part += 1;
        }
        let start = origin + (part << shift);
        let end = start.saturating_add((1 << shift) - 1);
        self.keys = start.max(*self.keys.start())..=end.min(*self.keys.end());
    }
}

impl Sieve {
    /// This many counters are enough to halve the intervals of the most quantiles.
    const MIN_COUNTER_COUNT: usize = 4 << 10;
    /// The most counters that all intervals share: enough for four 32-bit targets in one pass.
    pub(super) const MAX_COUNTER_COUNT: usize = 4 * COUNTER_COUNT;

    pub(super) fn counter_count(&self) -> usize {
        self.intervals.len() * self.part_count
    }

    /// Has `scan` count as [`Self::count`] does.
    pub(super) fn ask(&self, scan: Scan) -> Scan {
        let intervals = self.intervals.iter().map(|(keys, shift)| KeyInterval {
            first: *keys.start(),
            last: *keys.end(),
            shift: *shift,
        });
        scan.keys(intervals, self.part_count as u32)
    }

    pub(super) fn count<T: Sample>(&self, values: &[T], counts: &mut [u64]) {
        if self.intervals.is_empty() {
            return;
        }
        let is_near: &[bool; COUNTER_COUNT] =
            self.is_near[..].try_into().expect("a flag for each lead");
        for key in values.iter().map(|value| value.to_key()) {
            if is_near[usize::from((key >> leading_shift::<T>()) as u16)] {
                let index = self.intervals.partition_point(|(keys, _)| *keys.end() < key);
                if let Some((keys, shift)) =
                    self.intervals.get(index).filter(|(keys, _)| *keys.start() <= key)
                {
                    counts[index * self.part_count + ((key - keys.start()) >> shift) as usize] += 1;
                }
            }
        }
    }
}
