//! How the first block of a node chooses the node's cut from what the others tell it.

use serde::{Deserialize, Serialize};

/// The points of a block or a node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Extent {
    count: u64,
    /// The least and the greatest coordinate along each axis.
    ends: Vec<[f64; 2]>,
}

impl Extent {
    pub(super) fn of<const D: usize>(points: impl Iterator<Item = [f64; D]>) -> Self {
        let (mut count, mut ends) = (0, [[f64::INFINITY, f64::NEG_INFINITY]; D]);
        for point in points {
            count += 1;
            for ([low, high], x) in ends.iter_mut().zip(point) {
                *low = low.min(x);
                *high = high.max(x);
            }
        }
        Self { count, ends: ends.into() }
    }

    pub(super) fn join(mut self, other: Self) -> Self {
        for ([low, high], [other_low, other_high]) in self.ends.iter_mut().zip(other.ends) {
            *low = low.min(other_low);
            *high = high.max(other_high);
        }
        self.count += other.count;
        self
    }
}

/// The cut of a node. While it is not final, `window` says where to look for a better one.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Cut {
    pub(super) axis: usize,
    pub(super) at: f64,
    pub(super) window: Option<[f64; 2]>,
    pub(super) count: u64,
    /// How many points should lie below the cut.
    wanted: f64,
}

/// A cut is good enough if it is off by less than one part in this many of the points.
const TOLERANCE_PARTS: f64 = 500.0;

fn widest(ends: &[[f64; 2]]) -> usize {
    let width = |axis: &usize| ends[*axis][1] - ends[*axis][0];
    (0..ends.len()).rev().max_by(|a, b| width(a).total_cmp(&width(b))).unwrap_or(0)
}

impl Cut {
    /// Takes the axis along which the points spread most, so that flat data is cut within its
    /// plane. If there is nothing to separate, the box with these `ends` is cut evenly instead.
    pub(super) fn begin(extent: Extent, ends: &[[f64; 2]], lower_part: f64) -> Self {
        let Extent { count, ends: spread } = extent;
        let axis = widest(&spread);
        let wanted = count as f64 * lower_part;
        let [low, high] = spread[axis];
        if low < high {
            return Self { axis, at: high, window: Some([low, high]), count, wanted };
        }
        let axis = widest(ends);
        let at = ends[axis][0] + (ends[axis][1] - ends[axis][0]) * lower_part;
        Self { axis, at, window: None, count, wanted }
    }

    /// Returns the number of `values` below the window, and then in each of its bins.
    pub(super) fn histogram(
        &self,
        bin_count: usize,
        values: impl Iterator<Item = f64>,
    ) -> Vec<u64> {
        let Some([low, high]) = self.window else { return Vec::new() };
        let mut counts = vec![0; bin_count + 1];
        for x in values.filter(|&x| x <= high) {
            let bin = ((x - low) / (high - low) * bin_count as f64) as usize;
            counts[if x < low { 0 } else { (bin + 1).min(bin_count) }] += 1;
        }
        counts
    }

    /// Moves to the best edge of a bin, and narrows the window to the bin that it should be in.
    pub(super) fn by_histogram(mut self, counts: &[u64]) -> Self {
        let Some([low, high]) = self.window else { return self };
        let bin_count = counts.len() - 1;
        let mut bin = 0;
        let mut below = counts[0];
        while bin + 1 < bin_count && (below + counts[bin + 1]) as f64 <= self.wanted {
            (bin, below) = (bin + 1, below + counts[bin + 1]);
        }
        let edge = |bin| high.min(low + (high - low) * (bin as f64 / bin_count as f64));
        let ends = [edge(bin), edge(bin + 1)];
        let misses =
            [below, below + counts[bin + 1]].map(|count| (count as f64 - self.wanted).abs());
        // A cut below all points, or above all, would separate nothing.
        let is_upper =
            below == 0 || (misses[1] < misses[0] && below + counts[bin + 1] < self.count);
        self.at = ends[usize::from(is_upper)];
        let is_good =
            misses[usize::from(is_upper)] <= (self.count as f64 / TOLERANCE_PARTS).max(0.5);
        self.window = (!is_good && ends[0] < ends[1]).then_some(ends);
        self
    }

    /// Moves to the sample that has the wanted part of the `samples` below it.
    pub(super) fn by_samples(mut self, mut samples: Vec<f64>) -> Self {
        let Some([low, _]) = self.window.take() else { return self };
        samples.sort_unstable_by(f64::total_cmp);
        let index = (samples.len() as f64 * self.wanted / self.count as f64).round() as usize;
        self.at = samples.into_iter().skip(index).find(|&x| x > low).unwrap_or(self.at);
        self
    }
}
