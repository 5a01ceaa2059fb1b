//! The first pass of `stats`: the extremes, the sum, and a count of the values' leading bits. For a
//! type of up to 16 bits those are the whole values, and the counts say everything.

use bytemuck::Pod;
use gabion::Result;
use gabion::io::Scan;
use gabion_accel::Sample;
use gabion_accel::near::Totals;
use gabion_accel::steps::Sum;
use serde::{Deserialize, Serialize};

use super::scan::{Counters, Outliers, Scanner};
use super::selection::{COUNTER_COUNT, count_leading, leading_interval};

#[derive(Serialize, Deserialize)]
pub(crate) struct Survey {
    /// The keys of the least and the greatest value.
    extreme_keys: Option<[u64; 2]>,
    sum: Sum,
    finite_count: u64,
    pub(super) leading_counts: Vec<u64>,
}

impl Counters for Survey {
    fn merge(mut self, other: Self) -> Self {
        self.widen(other.extreme_keys);
        self.sum.absorb(other.sum);
        self.finite_count += other.finite_count;
        Self { leading_counts: self.leading_counts.merge(other.leading_counts), ..self }
    }
}

fn is_narrow<T>() -> bool {
    size_of::<T>() <= 2
}

impl Survey {
    /// Makes the first pass over the values of `scanner`. *Collective.*
    pub(crate) fn of<T: Sample + Pod>(scanner: &Scanner<'_>) -> Result<(Self, Outliers)> {
        let ask = |scan: Scan| scan.keys([leading_interval::<T>()], COUNTER_COUNT as u32);
        if let Some(found) = scanner.scan_offloaded(ask, Self::of_totals)? {
            return Ok(found);
        }
        let kernels = scanner.kernels();
        let start = || Self {
            extreme_keys: None,
            sum: Sum::default(),
            finite_count: 0,
            leading_counts: vec![0; COUNTER_COUNT],
        };
        let (mut survey, outliers) = scanner.scan(start, |survey, values: &[T]| {
            survey.finite_count += values.len() as u64;
            count_leading(values, &mut survey.leading_counts);
            if !is_narrow::<T>()
                && let Some((least, greatest)) = kernels.extremes(values)
            {
                // The two zeros are equal, but have different keys.
                let key =
                    |value: T| if value == T::default() { T::default() } else { value }.to_key();
                survey.widen(Some([key(least), key(greatest)]));
                let largest = least.to_f64().abs().max(greatest.to_f64().abs());
                survey.sum.add_all(kernels, values, largest, |value| value);
            }
        })?;
        if is_narrow::<T>() {
            let counts = survey.leading_counts[..1 << (8 * size_of::<T>().min(2))].iter();
            let first = counts.clone().position(|&count| count > 0);
            let last = counts.clone().rposition(|&count| count > 0);
            survey.extreme_keys = first.zip(last).map(|(first, last)| [first as u64, last as u64]);
        }
        Ok((survey, outliers))
    }

    fn of_totals(totals: Totals, leading_counts: Vec<u64>) -> (Self, Outliers) {
        let Totals { finite_count, nan_count, infinite_counts, extreme_keys, sum, .. } = totals;
        let extreme_keys = (finite_count > 0).then_some(extreme_keys);
        (
            Self { extreme_keys, sum, finite_count, leading_counts },
            Outliers { nan_count, infinite_counts },
        )
    }

    fn widen(&mut self, keys: Option<[u64; 2]>) {
        let both = self.extreme_keys.into_iter().chain(keys);
        self.extreme_keys = both.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
    }

    /// Returns the least and the greatest finite value.
    pub(crate) fn extremes<T: Sample>(&self) -> Option<[T; 2]> {
        self.extreme_keys.map(|keys| keys.map(T::from_key))
    }

    pub(crate) fn finite_count(&self) -> u64 {
        self.finite_count
    }

    /// Returns how often each value comes, by its key, if the type has so few.
    pub(crate) fn counts_by_key<T>(&self) -> Option<&[u64]> {
        is_narrow::<T>().then_some(&self.leading_counts)
    }

    /// Lists each value that comes and how often, if the type has so few.
    pub(super) fn tallies<T: Sample>(&self) -> Option<impl Iterator<Item = (f64, u64)>> {
        let [least, greatest] = self.extreme_keys.unwrap_or([0; 2]);
        let counts = self.counts_by_key::<T>()?;
        let counts =
            (least..=greatest).zip(&counts[least as usize..]).filter(|(_, count)| **count > 0);
        Some(counts.map(|(key, &count)| (T::from_key(key).to_f64(), count)))
    }

    /// Returns the sum of the finite values.
    pub(crate) fn sum<T: Sample>(&self) -> f64 {
        match self.tallies::<T>() {
            Some(tallies) => {
                tallies.map(|(value, count)| value as i128 * i128::from(count)).sum::<i128>() as f64
            }
            None => self.sum.value(),
        }
    }
}
