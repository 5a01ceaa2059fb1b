//! Counts typed values, as a scan asks.

use bytemuck::Pod;

use super::scan::{EqualBins, Histogram, KeyInterval, Scan, ValueType};
use super::totals::Totals;
use crate::{Bins, Kernels, Sample};

/// Values are counted this many at a time, from a copy that is aligned and in this processor's
/// byte order.
const BATCH_LEN: usize = 1024;
/// A key's *lead* is this many of its highest bits. A table of leads rules out most keys that lie
/// in no interval, without a search.
const LEAD_BITS: u32 = 14;

/// The state of one scan.
#[derive(Debug)]
pub struct Counter<'a> {
    scan: Scan<'a>,
    kernels: Kernels,
    counters: &'a mut [u32],
    /// A bit for each lead, which is set if an interval has such a key.
    leads: [u64; 1 << LEAD_BITS >> 6],
    totals: Totals,
}

impl<'a> Counter<'a> {
    /// Starts a scan whose histogram is valid. `counters` has one element for each counter of that
    /// histogram.
    pub fn new(scan: Scan<'a>, counters: &'a mut [u32]) -> Self {
        let mut leads = [0; _];
        if let Histogram::Keys { intervals, .. } = scan.histogram {
            let shift = lead_shift(scan.value_type.bytes() as usize);
            for KeyInterval { first, last, .. } in intervals.iter().map(KeyInterval::decode) {
                for lead in first >> shift..=(last >> shift).min((1 << LEAD_BITS) - 1) {
                    leads[lead as usize / 64] |= 1 << (lead % 64);
                }
            }
        }
        Self { scan, kernels: Kernels::best(), counters, leads, totals: Totals::default() }
    }

    /// Returns the totals of the values so far.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Counts the whole values in `bytes`.
    pub fn feed(&mut self, bytes: &[u8]) {
        match self.scan.value_type {
            ValueType::U8 => self.feed_as::<u8>(bytes),
            ValueType::U16 => self.feed_as::<u16>(bytes),
            ValueType::U32 => self.feed_as::<u32>(bytes),
            ValueType::U64 => self.feed_as::<u64>(bytes),
            ValueType::I8 => self.feed_as::<i8>(bytes),
            ValueType::I16 => self.feed_as::<i16>(bytes),
            ValueType::I32 => self.feed_as::<i32>(bytes),
            ValueType::I64 => self.feed_as::<i64>(bytes),
            ValueType::F32 => self.feed_as::<f32>(bytes),
            ValueType::F64 => self.feed_as::<f64>(bytes),
        }
    }

    #[inline(never)]
    fn feed_as<T: Sample + Pod>(&mut self, bytes: &[u8]) {
        let is_float = matches!(self.scan.value_type, ValueType::F32 | ValueType::F64);
        let mut batch = [T::default(); BATCH_LEN];
        for stored in bytes.chunks(size_of_val(&batch)) {
            let mut values = &mut batch[..stored.len() / size_of::<T>()];
            let copy: &mut [u8] = bytemuck::cast_slice_mut(values);
            copy.copy_from_slice(stored);
            if self.scan.is_big_endian != cfg!(target_endian = "big") {
                copy.chunks_exact_mut(size_of::<T>()).for_each(<[u8]>::reverse);
            }
            if size_of::<T>() > 2 && is_float && !self.kernels.sum(values).is_finite() {
                values = self.keep_finite(values);
            }
            self.count(values);
        }
    }

    /// Moves the finite `values` to the front and returns them. NaN and infinities are counted
    /// here.
    fn keep_finite<'v, T: Sample>(&mut self, values: &'v mut [T]) -> &'v mut [T] {
        let mut kept_count = 0;
        for index in 0..values.len() {
            let value = values[index].to_f64();
            self.totals.nan_count += u64::from(value.is_nan());
            self.totals.infinite_counts[usize::from(value > 0.0)] += u64::from(value.is_infinite());
            values[kept_count] = values[index];
            kept_count += usize::from(value.is_finite());
        }
        &mut values[..kept_count]
    }

    fn count<T: Sample>(&mut self, values: &[T]) {
        let Some((least, greatest)) = self.kernels.extremes(values) else { return };
        // The two zeros are equal, but have different keys.
        let key = |value: T| if value == T::default() { T::default() } else { value }.to_key();
        self.totals.widen([key(least), key(greatest)]);
        self.totals.finite_count += values.len() as u64;
        let (least, greatest) = (least.to_f64(), greatest.to_f64());
        if size_of::<T>() <= 2 {
            self.totals.sum.add(narrow_sum(self.kernels, values).into());
        } else {
            let largest = least.abs().max(greatest.abs());
            self.totals.sum.add_all(self.kernels, values, largest, |value| value);
        }
        if let Some(center) = self.scan.center {
            let square = |value: f64| (value - center) * (value - center);
            let largest = square(least).max(square(greatest));
            self.totals.squares.add_all(self.kernels, values, largest, square);
        }
        match self.scan.histogram {
            Histogram::None => {}
            Histogram::Equal(bins) => {
                self.count_bins(values, bins, bins.low <= least && greatest <= bins.high);
            }
            Histogram::Keys { intervals: [only], .. } => {
                self.count_interval(values, KeyInterval::decode(only));
            }
            Histogram::Keys { intervals, part_count } => {
                self.count_intervals(values, intervals, part_count as usize);
            }
        }
    }

    fn count_bins<T: Sample>(&mut self, values: &[T], bins: EqualBins, are_within: bool) {
        if are_within && let Some(computed) = Bins::new(bins.low, bins.high, bins.count) {
            let indices = &mut [0; BATCH_LEN][..values.len()];
            self.kernels.find_bins(values, computed, indices);
            for &index in &*indices {
                self.counters[index as usize] += 1;
            }
            return;
        }
        for index in values.iter().filter_map(|value| bins.search(value.to_f64())) {
            self.counters[index as usize] += 1;
        }
    }

    fn count_interval<T: Sample>(&mut self, values: &[T], interval: KeyInterval) {
        let KeyInterval { first, last, shift } = interval;
        if size_of::<T>() <= 2
            && (first, last, shift) == (0, u16::MAX.into(), 0)
            && let Some(counters) = self.counters.first_chunk_mut::<{ 1 << 16 }>()
        {
            // Every value has a counter of its own, so nothing needs a check.
            for value in values {
                counters[value.to_key() as u16 as usize] += 1;
            }
            return;
        }
        for value in values {
            let place = value.to_key().wrapping_sub(first);
            if place <= last - first {
                self.counters[(place >> shift) as usize] += 1;
            }
        }
    }

    fn count_intervals<T: Sample>(&mut self, values: &[T], all: &[[u8; 24]], part_count: usize) {
        for key in values.iter().map(|value| value.to_key()) {
            let lead = key >> lead_shift(size_of::<T>());
            if self.leads[lead as usize / 64] >> (lead % 64) & 1 == 0 {
                continue;
            }
            let index = all.partition_point(|one| KeyInterval::decode(one).last < key);
            if let Some(KeyInterval { first, shift, .. }) = all.get(index).map(KeyInterval::decode)
                && first <= key
            {
                self.counters[index * part_count + ((key - first) >> shift) as usize] += 1;
            }
        }
    }
}

fn lead_shift(value_bytes: usize) -> u32 {
    (8 * value_bytes as u32).saturating_sub(LEAD_BITS)
}

/// Returns the exact sum of a batch of integers of up to 16 bits.
fn narrow_sum<T: Sample>(kernels: Kernels, values: &[T]) -> i32 {
    let zero = T::default().to_key() as i32;
    kernels.vectorize(
        #[inline(always)]
        || values.iter().fold(0i32, |sum, value| sum.wrapping_add(value.to_key() as i32 - zero)),
    )
}
