//! The passes of `stats`, and the figures that follow from their counts.

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::Sample;
use serde::{Deserialize, Serialize};

use super::histogram::Binning;
use super::scan::{Counters, Outliers, PIECE_LEN, Scanner, add_counts};
use super::selection::{COUNTER_COUNT, Selection, Sieve, count_leading};
use super::{Histogram, Number, Quantiles, Stats, Summary};
use crate::Dtype;
use crate::array::Array;
use crate::job::Job;

/// What the first pass counts.
#[derive(Serialize, Deserialize)]
struct Survey {
    /// The keys of the least and the greatest value.
    extremes: Option<(u64, u64)>,
    leading_counts: Vec<u64>,
}

impl Survey {
    fn widen(&mut self, extremes: Option<(u64, u64)>) {
        self.extremes =
            self.extremes.into_iter().chain(extremes).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }
}

impl Counters for Survey {
    fn merge(mut self, other: Self) -> Self {
        self.widen(other.extremes);
        Self { leading_counts: add_counts(self.leading_counts, &other.leading_counts), ..self }
    }
}

/// What later passes count: bins, and the parts of a sieve.
impl Counters for [Vec<u64>; 2] {
    fn merge(self, [bins, parts]: Self) -> Self {
        [add_counts(bins, &self[0]), add_counts(parts, &self[1])]
    }
}

/// The values that are not NaN, in sorted order.
struct Order {
    finite_count: u64,
    infinite_counts: [u64; 2],
}

impl Order {
    fn count(&self) -> u64 {
        self.finite_count + self.infinite_counts.iter().sum::<u64>()
    }

    /// The two places that NumPy interpolates between, and the weight of the second.
    fn straddle(&self, fraction: f64) -> Option<([u64; 2], f64)> {
        let last = self.count().checked_sub(1)?;
        let exact = last as f64 * fraction;
        Some(([(exact as u64).min(last), (exact.ceil() as u64).min(last)], exact.fract()))
    }

    /// A place among the finite values alone, or else the infinity that stands there.
    fn among_finite(&self, place: u64) -> Result<u64, f64> {
        let place = place.checked_sub(self.infinite_counts[0]).ok_or(f64::NEG_INFINITY)?;
        if place < self.finite_count { Ok(place) } else { Err(f64::INFINITY) }
    }

    /// `value_at` knows the finite values that straddle the quantile.
    fn quantile(&self, fraction: f64, value_at: impl Fn(u64) -> f64) -> f64 {
        let Some((places, weight)) = self.straddle(fraction) else { return f64::NAN };
        match places
            .map(|place| self.among_finite(place).map_or_else(|infinity| infinity, &value_at))
        {
            [low, high] if low == high => low,
            [low, high] if !(high - low).is_finite() => low * (1.0 - weight) + high * weight,
            [low, high] if weight < 0.5 => low + (high - low) * weight,
            [low, high] => high - (high - low) * (1.0 - weight),
        }
    }
}

/// What a block needs: a piece, its counters, and the rank's total of them.
pub(super) fn scratch_bytes(options: &Stats, dtype: Dtype) -> u64 {
    let counter_count = if dtype.bytes() > 2 { Sieve::MAX_COUNTER_COUNT } else { COUNTER_COUNT };
    2 * 8 * (counter_count as u64 + u64::from(options.bin_count))
        + (PIECE_LEN * dtype.bytes()) as u64
}

pub(super) fn summarize<T: Sample + Pod>(
    job: &Job<'_>,
    options: &Stats,
    array: &Array,
) -> Result<Summary> {
    let mut scanner = Scanner::new(job, array, scratch_bytes(options, array.dtype))?;
    let (kernels, value_of) = (job.kernels, |key| T::from_key(key).to_f64());
    let (finite_sum, survey, Outliers { nan_count, infinite_counts }) =
        survey::<T>(job, &mut scanner)?;
    let order = Order { finite_count: survey.leading_counts.iter().sum(), infinite_counts };
    let places =
        options.quantiles.iter().filter_map(|&q| order.straddle(q)).flat_map(|(places, _)| places);
    let places: Vec<_> = places.filter_map(|place| order.among_finite(place).ok()).collect();
    // The two zeros are equal but have different keys, so the extremes may be one key short.
    let keys = survey.extremes.map_or(0..=0, |(min, max)| {
        let widen = |key: u64| u64::from(array.dtype.is_float() && value_of(key) == 0.0);
        min - widen(min)..=max + widen(max)
    });
    let mut selection = Selection::new::<T>(&places, keys, &survey.leading_counts);

    let binning = Binning::new(
        survey.extremes.map(|(min, max)| (value_of(min), value_of(max))),
        options.bin_count,
    );
    let (center, sieve) = (finite_sum / order.finite_count.max(1) as f64, selection.sieve::<T>());
    let (squares, [bins, parts], _) = scanner.scan(
        || [binning.counter_count(), sieve.counter_count()].map(|count| vec![0; count]),
        |values: &[T]| kernels.sum_of_squares(values, center),
        |[bins, parts], values| {
            binning.count(kernels, values, bins);
            sieve.count(values, parts);
        },
    )?;
    selection.narrow(&sieve, &parts);
    let keys = finish::<T>(job, &mut scanner, selection, array)?;

    let value_at =
        |place| value_of(keys[places.iter().position(|&p| p == place).expect("it was sought")]);
    let values = options.quantiles.iter().map(|&q| order.quantile(q, value_at)).collect();
    let infinities = [f64::NEG_INFINITY, f64::INFINITY].into_iter().zip(infinite_counts);
    let infinities: Vec<f64> =
        infinities.filter(|&(_, count)| count > 0).map(|(value, _)| value).collect();
    let (count, sum) = (order.count(), finite_sum + infinities.iter().sum::<f64>());
    let extreme = |key: Option<u64>, pick: fn(f64, f64) -> f64| match key {
        Some(key) if !array.dtype.is_float() => {
            Number::Integer(i128::from(key) - i128::from(T::default().to_key()))
        }
        _ => {
            Number::Real(key.map(value_of).iter().chain(&infinities).copied().fold(f64::NAN, pick))
        }
    };
    Ok(Summary {
        shape: array.shape.clone(),
        dtype: array.dtype,
        count,
        nan_count,
        infinite_count: count - order.finite_count,
        min: extreme(survey.extremes.map(|(min, _)| min), f64::min),
        max: extreme(survey.extremes.map(|(_, max)| max), f64::max),
        sum,
        mean: sum / count as f64,
        std: if infinities.is_empty() { (squares / count as f64).sqrt() } else { f64::NAN },
        histogram: Histogram { counts: binning.totals(&bins), edges: binning.edges },
        quantiles: Quantiles { q: options.quantiles.clone(), values },
        run: job.report(scanner.block_count)?,
    })
}

fn survey<T: Sample + Pod>(
    job: &Job<'_>,
    scanner: &mut Scanner<'_>,
) -> Result<(f64, Survey, Outliers)> {
    scanner.scan(
        || Survey { extremes: None, leading_counts: vec![0; COUNTER_COUNT] },
        |values: &[T]| job.kernels.sum(values),
        |survey, values| {
            survey
                .widen(job.kernels.extremes(values).map(|(min, max)| (min.to_key(), max.to_key())));
            count_leading(values, &mut survey.leading_counts);
        },
    )
}

/// Makes as many more passes as the selection needs, and returns its keys.
fn finish<T: Sample + Pod>(
    job: &Job<'_>,
    scanner: &mut Scanner<'_>,
    mut selection: Selection,
    array: &Array,
) -> Result<Vec<u64>> {
    loop {
        if let Some(keys) = selection.keys() {
            return Ok(keys);
        }
        job.expect(array.frame().len());
        let sieve = selection.sieve::<T>();
        // A sieve holds only finite values, so this pass need not find the others.
        let start = || [Vec::new(), vec![0; sieve.counter_count()]];
        let (_, [_, parts], _) =
            scanner.scan(start, |_: &[T]| 0.0, |[_, parts], values| sieve.count(values, parts))?;
        selection.narrow(&sieve, &parts);
    }
}
