//! The thresholds of Otsu, of Li and Tam, and of the triangle method, with the histograms and the
//! rounding that scikit-image uses for them.

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::Sample;
use gabion_accel::steps::Sum;
use serde::{Deserialize, Serialize};

use super::Cutoff;
use crate::Dtype;
use crate::dtype::with_sample;
use crate::error::argument;
use crate::stats::{Binning, Counters, Scanner, Stats, Survey, summarize};

/// Integers get one bin for each value from the least to the greatest.
const MAX_INTEGER_BIN_COUNT: u64 = 1 << 18;
const FLOAT_BIN_COUNT: usize = 256;
/// Li's iteration on integers ends with a step of at most this.
const INTEGER_TOLERANCE: f64 = 0.5;
const MAX_ITERATION_COUNT: usize = 1000;

/// Returns the number that `cutoff` stands for among the voxels of `scanner`. *Collective.*
pub(super) fn value(cutoff: Cutoff, scanner: &Scanner<'_>) -> Result<f64> {
    let value = match cutoff {
        Cutoff::Value(value) => value,
        Cutoff::Percentile(percent) => {
            summarize(scanner, &Stats::new().quantiles([percent / 100.0]))?.quantiles.values[0]
        }
        _ => with_sample!(scanner.dtype(), T => from_histogram::<T>(cutoff, scanner))?,
    };
    if value.is_nan() {
        return Err(argument(
            "there is no value to compute it from: all are NaN, or outside the mask",
        ));
    }
    Ok(value)
}

fn from_histogram<T: Sample + Pod>(cutoff: Cutoff, scanner: &Scanner<'_>) -> Result<f64> {
    let (survey, _) = Survey::of::<T>(scanner)?;
    let Some([least, greatest]) = survey.extremes::<T>() else { return Ok(f64::NAN) };
    if least == greatest {
        return Ok(least.to_f64());
    }
    let dtype = scanner.dtype();
    if cutoff == Cutoff::Li && dtype.is_float() {
        return li_of_floats(scanner, &survey, [least, greatest]);
    }
    let histogram = if dtype.is_float() {
        Histogram::of_floats(scanner, [least, greatest])?
    } else {
        Histogram::of_integers(scanner, &survey, [least, greatest])?
    };
    Ok(match cutoff {
        Cutoff::Otsu => histogram.otsu(dtype),
        Cutoff::Li => histogram.li(),
        _ => histogram.triangle(),
    })
}

fn single(value: f64) -> f64 {
    f64::from(value as f32)
}

/// Returns the rounding of arithmetic on the bins of `dtype`.
fn rounding(dtype: Dtype) -> fn(f64) -> f64 {
    if dtype == Dtype::F32 { single } else { std::convert::identity }
}

/// A histogram whose first and last bin are not empty.
struct Histogram {
    counts: Vec<u64>,
    centres: Vec<f64>,
}

impl Histogram {
    fn of_integers<T: Sample + Pod>(
        scanner: &Scanner<'_>,
        survey: &Survey,
        [least, greatest]: [T; 2],
    ) -> Result<Self> {
        let keys = least.to_key()..=greatest.to_key();
        let span = keys.end() - keys.start();
        if span >= MAX_INTEGER_BIN_COUNT {
            return Err(argument(format!(
                "the integers span over {MAX_INTEGER_BIN_COUNT} values, and each would need a bin; \
                put the step cast --to float64 before it"
            )));
        }
        let counts = match survey.counts_by_key::<T>() {
            Some(counts) => counts[*keys.start() as usize..=*keys.end() as usize].to_vec(),
            None => {
                let count = |counts: &mut Vec<u64>, values: &[T]| {
                    for value in values {
                        // A value can lie outside only if the input has changed, which is found
                        // later.
                        counts[value.to_key().saturating_sub(*keys.start()).min(span) as usize] +=
                            1;
                    }
                };
                scanner.rescan(|| vec![0; span as usize + 1], count)?
            }
        };
        Ok(Self { counts, centres: keys.map(|key| T::from_key(key).to_f64()).collect() })
    }

    fn of_floats<T: Sample + Pod>(scanner: &Scanner<'_>, extremes: [T; 2]) -> Result<Self> {
        let round = rounding(scanner.dtype());
        let [low, high] = extremes.map(T::to_f64);
        let step = round(round(high - low) / FLOAT_BIN_COUNT as f64);
        let starts = (0..FLOAT_BIN_COUNT).map(|index| round(round(index as f64 * step) + low));
        let binning = Binning::with_edges(starts.chain([high]).collect());
        let count = |counters: &mut Vec<u64>, values: &[T]| {
            binning.count(scanner.kernels(), values, counters)
        };
        let counters = scanner.rescan(|| vec![0; binning.counter_count()], count)?;
        let centres = binning.edges.array_windows().map(|[start, end]| round(start + end) / 2.0);
        Ok(Self { counts: binning.totals(&counters), centres: centres.collect() })
    }

    /// Returns the centre after which a split gives the greatest variance between the two classes.
    fn otsu(&self, dtype: Dtype) -> f64 {
        let round = rounding(dtype);
        // The weight and the mean of the class that grows by one of `bins` at a time.
        let classes = |bins: &mut dyn Iterator<Item = (&u64, &f64)>| {
            let mut weight = 0.0;
            let mut moment = 0.0;
            let mut classes = Vec::new();
            for (&count, &centre) in bins {
                let count = f64::from(count as f32);
                weight = single(weight + count);
                moment = round(moment + round(count * centre));
                classes.push((weight, round(moment / weight)));
            }
            classes
        };
        let bins = self.counts.iter().zip(&self.centres);
        let lower = classes(&mut bins.clone());
        let upper = classes(&mut bins.rev());
        let splits = lower.iter().zip(upper.iter().rev().skip(1));
        let variances = splits.map(|(&(low_weight, low_mean), &(high_weight, high_mean))| {
            let distance = round(low_mean - high_mean);
            round(single(low_weight * high_weight) * round(distance * distance))
        });
        self.centres[first_greatest(variances)]
    }

    fn li(&self) -> f64 {
        let mean = |bins: std::ops::Range<usize>, weigh: fn(u64) -> f64| {
            let weights = self.counts[bins.clone()].iter().map(|&count| weigh(count));
            let moment: f64 =
                weights.clone().zip(bins).map(|(weight, bin)| weight * bin as f64).sum();
            moment / weights.sum::<f64>()
        };
        let len = self.counts.len();
        let weigh = |count: u64| f64::from(count as f32);
        let mut next = mean(0..len, |count| count as f64);
        for _ in 0..MAX_ITERATION_COUNT {
            let (current, split) = (next, next as usize + 1);
            let Some(value) = li_step(mean(0..split, weigh), mean(split..len, weigh)) else {
                break;
            };
            next = value;
            if (next - current).abs() <= INTEGER_TOLERANCE {
                break;
            }
        }
        next + self.centres[0]
    }

    /// Returns the centre that lies farthest below the line from the peak to the end of the longer
    /// tail.
    fn triangle(&self) -> f64 {
        let last = self.counts.len() - 1;
        let peak = first_greatest(self.counts.iter().map(|&count| count as f64));
        let is_tail_high = peak < last - peak;
        let bin = |from_tail: usize| if is_tail_high { last - from_tail } else { from_tail };
        let height = self.counts[peak] as f64;
        let width = bin(peak) as f64;
        let length = (height * height + width * width).sqrt();
        let distances = (0..bin(peak)).map(|step| {
            height / length * step as f64 - width / length * self.counts[bin(step)] as f64
        });
        self.centres[bin(first_greatest(distances))]
    }
}

fn first_greatest(values: impl Iterator<Item = f64>) -> usize {
    let greatest =
        values.enumerate().reduce(|most, next| if next.1 > most.1 { next } else { most });
    greatest.map_or(0, |(index, _)| index)
}

/// Returns the next threshold, from the means of the two classes. All count from the least value.
fn li_step(low_mean: f64, high_mean: f64) -> Option<f64> {
    (low_mean > 0.0).then(|| (low_mean - high_mean) / (low_mean.ln() - high_mean.ln()))
}

/// The voxels up to a threshold, and those above it.
#[derive(Default, Serialize, Deserialize)]
struct Classes {
    high_count: u64,
    /// The sums of the two classes. They count from the least value.
    sums: [Sum; 2],
}

impl Counters for Classes {
    fn merge(mut self, other: Self) -> Self {
        self.high_count += other.high_count;
        for (own, theirs) in self.sums.iter_mut().zip(other.sums) {
            own.absorb(theirs);
        }
        self
    }
}

/// Floats have no histogram that would serve, so each step is a pass. It ends when no voxel has
/// changed its class.
fn li_of_floats<T: Sample + Pod>(
    scanner: &Scanner<'_>,
    survey: &Survey,
    extremes: [T; 2],
) -> Result<f64> {
    let [least, greatest] = extremes.map(T::to_f64);
    let count = survey.finite_count();
    let kernels = scanner.kernels();
    let mut threshold = survey.sum::<T>() / count as f64 - least;
    let mut last_high_count = None;
    for _ in 0..MAX_ITERATION_COUNT {
        let Classes { high_count, sums: [low, high] } =
            scanner.rescan(Classes::default, |classes, values: &[T]| {
                classes.high_count +=
                    values.iter().filter(|value| value.to_f64() - least > threshold).count() as u64;
                for (sum, is_high) in classes.sums.iter_mut().zip([false, true]) {
                    let term = |value: f64| {
                        if (value - least > threshold) == is_high { value - least } else { 0.0 }
                    };
                    sum.add_all(kernels, values, greatest - least, term);
                }
            })?;
        let next =
            li_step(low.value() / (count - high_count) as f64, high.value() / high_count as f64);
        match next {
            Some(next) if last_high_count != Some(high_count) => threshold = next,
            _ => break,
        }
        last_high_count = Some(high_count);
    }
    Ok(threshold + least)
}
