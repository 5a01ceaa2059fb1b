//! Bins with NumPy's edges, to the bit.

use gabion::io::Scan;
use gabion_accel::near::EqualBins;
use gabion_accel::{Bins, Kernels, Sample};

/// Neighbouring voxels often share a bin. Spreading them over several counters keeps each
/// increment from waiting for the one before.
const MAX_LANE_COUNT: usize = 4;
const MAX_LANED_BIN_COUNT: u32 = 1024;
const BATCH_LEN: usize = 1024;

pub(crate) struct Binning {
    pub(crate) edges: Vec<f64>,
    computed: Option<Bins>,
    lane_count: usize,
}

impl Binning {
    /// Creates `count` equal bins. `range` is the least and greatest finite value, if there is one.
    pub(crate) fn new(range: Option<(f64, f64)>, count: u32) -> Self {
        let (low, high) = match range {
            None => (0.0, 1.0),
            Some((low, high)) if low == high => (low - 0.5, high + 0.5),
            Some(range) => range,
        };
        let bins = EqualBins::new(low, high, count);
        let lane_count = if count <= MAX_LANED_BIN_COUNT { MAX_LANE_COUNT } else { 1 };
        Self {
            edges: (0..=count).map(|index| bins.edge(index)).collect(),
            computed: Bins::new(low, high, count),
            lane_count,
        }
    }

    /// Creates bins between any ascending `edges`.
    pub(crate) fn with_edges(edges: Vec<f64>) -> Self {
        Self { edges, computed: None, lane_count: MAX_LANE_COUNT }
    }

    /// Has `scan` count in these bins, which must be equal.
    pub(super) fn ask(&self, scan: Scan) -> Scan {
        let count = self.edges.len() - 1;
        scan.bins(self.edges[0], self.edges[count], count as u32)
    }

    /// Returns the bin of `value`.
    pub(crate) fn search(&self, value: f64) -> usize {
        self.edges[1..self.edges.len() - 1].partition_point(|&edge| edge <= value)
    }

    pub(crate) fn counter_count(&self) -> usize {
        (self.edges.len() - 1) * self.lane_count
    }

    pub(crate) fn count<T: Sample>(&self, kernels: Kernels, values: &[T], counters: &mut [u64]) {
        let mut indices = [0; BATCH_LEN];
        for values in values.chunks(BATCH_LEN) {
            let indices = &mut indices[..values.len()];
            match self.computed {
                Some(bins) => kernels.find_bins(values, bins, indices),
                None => {
                    for (index, value) in indices.iter_mut().zip(values) {
                        *index = self.search(value.to_f64()) as u32;
                    }
                }
            }
            match self.lane_count {
                MAX_LANE_COUNT => tally::<MAX_LANE_COUNT>(indices, counters),
                _ => tally::<1>(indices, counters),
            }
        }
    }

    /// Adds up the lanes of `counters`, which gives one count for each bin.
    pub(crate) fn totals(&self, counters: &[u64]) -> Vec<u64> {
        counters.chunks(self.lane_count).map(|lanes| lanes.iter().sum()).collect()
    }
}

fn tally<const LANES: usize>(indices: &[u32], counters: &mut [u64]) {
    let bins = counters.as_chunks_mut::<LANES>().0;
    let (rows, rest) = indices.as_chunks::<LANES>();
    for row in rows {
        for (lane, &index) in row.iter().enumerate() {
            bins[index as usize][lane] += 1;
        }
    }
    for &index in rest {
        bins[index as usize][0] += 1;
    }
}
