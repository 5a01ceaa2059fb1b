//! The passes of `stats`, and the figures that follow from their counts.

use bytemuck::Pod;
use gabion::Result;
use gabion::io::Scan;
use gabion_accel::Sample;
use gabion_accel::steps::Sum;

use super::histogram::Binning;
use super::scan::{Counters, Outliers, Scanner};
use super::selection::Selection;
use super::survey::Survey;
use super::{FrameSummary, Histogram, Number, Quantiles, Stats};
use crate::dtype::with_sample;

impl Counters for Sum {
    fn merge(mut self, other: Self) -> Self {
        self.absorb(other);
        self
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

    /// Returns the two places that NumPy interpolates between, and the weight of the second.
    fn straddle(&self, fraction: f64) -> Option<([u64; 2], f64)> {
        let last = self.count().checked_sub(1)?;
        let exact = last as f64 * fraction;
        Some(([(exact as u64).min(last), (exact.ceil() as u64).min(last)], exact.fract()))
    }

    /// Returns a place among the finite values alone, or else the infinity that stands there.
    fn among_finite(&self, place: u64) -> Result<u64, f64> {
        let place = place.checked_sub(self.infinite_counts[0]).ok_or(f64::NEG_INFINITY)?;
        if place < self.finite_count { Ok(place) } else { Err(f64::INFINITY) }
    }

    /// Interpolates the quantile at `fraction`. `value_at` knows the finite values that straddle
    /// it.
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

/// Returns the figures of the voxels of `scanner`. *Collective.*
pub(crate) fn summarize(scanner: &Scanner<'_>, options: &Stats) -> Result<FrameSummary> {
    with_sample!(scanner.dtype(), T => summarize_as::<T>(scanner, options))
}

fn summarize_as<T: Sample + Pod>(scanner: &Scanner<'_>, options: &Stats) -> Result<FrameSummary> {
    let is_float = scanner.dtype().is_float();
    let (survey, Outliers { nan_count, infinite_counts }) = Survey::of::<T>(scanner)?;
    let extremes = survey.extremes::<T>();
    let finite_sum = survey.sum::<T>();
    let order = Order { finite_count: survey.finite_count(), infinite_counts };
    let straddles = options.quantiles.iter().filter_map(|&q| order.straddle(q));
    let places = straddles.flat_map(|(places, _)| places);
    let places: Vec<_> = places.filter_map(|place| order.among_finite(place).ok()).collect();
    // The negative zero has the key before that of zero.
    let keys = extremes.map_or(0..=0, |[least, greatest]| {
        least.to_key() - u64::from(is_float && least == T::default())..=greatest.to_key()
    });
    let mut selection =
        Selection::new::<T>(&places, order.finite_count, keys, &survey.leading_counts);

    let range = extremes.map(|[least, greatest]| (least.to_f64(), greatest.to_f64()));
    let binning = Binning::new(range, options.bin_count);
    let center = finite_sum / order.finite_count.max(1) as f64;
    let (squares, counts) = spread::<T>(scanner, survey, center, &binning, &mut selection)?;
    let keys = finish::<T>(scanner, selection)?;

    let value_at = |place| {
        let index = places.iter().position(|&sought| sought == place).expect("it was sought");
        T::from_key(keys[index]).to_f64()
    };
    let values = options.quantiles.iter().map(|&q| order.quantile(q, value_at)).collect();
    let infinities = [f64::NEG_INFINITY, f64::INFINITY].into_iter().zip(infinite_counts);
    let infinities: Vec<f64> =
        infinities.filter(|&(_, count)| count > 0).map(|(value, _)| value).collect();
    let count = order.count();
    let sum = finite_sum + infinities.iter().sum::<f64>();
    let extreme = |value: Option<T>, pick: fn(f64, f64) -> f64| match value {
        Some(value) if !is_float => {
            Number::Integer(i128::from(value.to_key()) - i128::from(T::default().to_key()))
        }
        _ => Number::Real(
            value.map(T::to_f64).iter().chain(&infinities).copied().fold(f64::NAN, pick),
        ),
    };
    Ok(FrameSummary {
        t: None,
        c: None,
        count,
        nan_count,
        infinite_count: count - order.finite_count,
        min: extreme(extremes.map(|[least, _]| least), f64::min),
        max: extreme(extremes.map(|[_, greatest]| greatest), f64::max),
        sum,
        mean: sum / count as f64,
        std: if infinities.is_empty() { (squares / count as f64).sqrt() } else { f64::NAN },
        histogram: Histogram { counts, edges: binning.edges },
        quantiles: Quantiles { q: options.quantiles.clone(), values },
    })
}

/// Finds the sum of the squared distances from `center`, and the count of each bin. If that takes a
/// pass, it also narrows the `selection`.
fn spread<T: Sample + Pod>(
    scanner: &Scanner<'_>,
    survey: Survey,
    center: f64,
    binning: &Binning,
    selection: &mut Selection,
) -> Result<(f64, Vec<u64>)> {
    let square = |value: f64| (value - center) * (value - center);
    if let Some(tallies) = survey.tallies::<T>() {
        let mut squares = Sum::default();
        let mut counts = vec![0; binning.edges.len() - 1];
        for (value, count) in tallies {
            squares.add(square(value) * count as f64);
            counts[binning.search(value)] += count;
        }
        return Ok((squares.value(), counts));
    }
    let ask = |scan: Scan| binning.ask(scan.squares_about(center));
    if let Some((squares, counts)) =
        scanner.scan_offloaded(ask, |totals, counts| (totals.squares, counts))?
    {
        return Ok((squares.value(), counts));
    }
    let ends = survey.extremes::<T>().into_iter().flatten();
    let largest = ends.map(|end| square(end.to_f64())).fold(0.0, f64::max);
    drop(survey);
    let kernels = scanner.kernels();
    let sieve = selection.sieve::<T>();
    let (squares, (bins, parts)) = scanner.rescan(
        || (Sum::default(), (vec![0; binning.counter_count()], vec![0; sieve.counter_count()])),
        |(squares, (bins, parts)), values: &[T]| {
            squares.add_all(kernels, values, largest, square);
            binning.count(kernels, values, bins);
            sieve.count(values, parts);
        },
    )?;
    selection.narrow(&sieve, &parts);
    Ok((squares.value(), binning.totals(&bins)))
}

/// Makes as many more passes as the selection needs, and returns its keys.
fn finish<T: Sample + Pod>(scanner: &Scanner<'_>, mut selection: Selection) -> Result<Vec<u64>> {
    if scanner.is_offloaded() {
        selection.limit_to_service();
    }
    loop {
        if let Some(keys) = selection.keys() {
            return Ok(keys);
        }
        let sieve = selection.sieve::<T>();
        let count = |parts: &mut Vec<u64>, values: &[T]| sieve.count(values, parts);
        let parts = match scanner.scan_offloaded(|scan| sieve.ask(scan), |_, parts| parts)? {
            Some(parts) => parts,
            None => scanner.rescan(|| vec![0; sieve.counter_count()], count)?,
        };
        selection.narrow(&sieve, &parts);
    }
}
