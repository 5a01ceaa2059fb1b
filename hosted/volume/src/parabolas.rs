//! Carries squared distances along one more axis.
//!
//! Each value becomes the least, over its line, of a value plus the weighted square of the steps to
//! it. Most voxels are near a seed, so a vector kernel first tries the nearest steps. Only a result
//! that a longer step could beat is taken from the lower envelope of the line's parabolas, which
//! Felzenszwalb and Huttenlocher build in linear time. That choice is made for each voxel by
//! itself, so no result depends on which lines are transformed together.

use bytemuck::Pod;
use gabion_accel::Kernels;
use gabion_accel::steps::{self, Float, Maximum, Parabola};

/// The vector kernel tries this many steps to each side.
const NEAR_LEN: usize = 24;
/// A [`Vertex`] is as large as this many float32.
const VERTEX_LEN: u64 = (size_of::<Vertex>() / size_of::<f32>()) as u64;

/// How steps along an axis count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Metric {
    /// The square of the length of a step.
    pub(crate) weight: f64,
    /// More steps than this never matter.
    pub(crate) reach: u64,
}

/// A parabola of a lower envelope.
#[derive(Clone, Copy)]
struct Vertex {
    place: f64,
    height: f64,
    /// The place from which this parabola is the lowest so far.
    start: f64,
}

/// The transform along one axis.
struct Axis<R> {
    weight: f64,
    /// The cost of each of the nearest steps.
    costs: Vec<R>,
    /// No longer step beats a result of at most this.
    settled_bound: R,
    envelope: Vec<Vertex>,
}

impl<R: Float> Axis<R> {
    fn new(Metric { weight, reach }: Metric) -> Self {
        let cost = |step_count: usize| R::from_sample((step_count * step_count) as f64 * weight);
        let near_len = reach.min(NEAR_LEN as u64) as usize;
        Self {
            weight,
            costs: (1..=near_len).map(cost).collect(),
            settled_bound: if reach > NEAR_LEN as u64 { cost(NEAR_LEN + 1) } else { R::INFINITY },
            envelope: Vec::new(),
        }
    }

    /// Tries the nearest steps, which lie `stride` apart. `source` starts [`NEAR_LEN`] of them
    /// before `out`. Returns whether any result is unsettled.
    fn try_near(&self, source: &[R], stride: usize, out: &mut [R]) -> bool {
        let parabola = Parabola { costs: &self.costs, stride };
        let source = &source[(NEAR_LEN - self.costs.len()) * stride..];
        steps::lower_by_parabolas(Kernels::best(), source, parabola, self.settled_bound, out)
    }

    fn build_envelope(&mut self, line: impl ExactSizeIterator<Item = R>) {
        self.envelope.clear();
        self.envelope.reserve_exact(line.len());
        for (place, height) in line.enumerate() {
            if height == R::INFINITY {
                continue;
            }
            let mut new = Vertex { place: place as f64, height: height.to_f64(), start: f64::MIN };
            while let Some(last) = self.envelope.last() {
                let shift = (new.height - last.height) / (self.weight * (new.place - last.place));
                let crossing = 0.5 * (new.place + last.place + shift);
                if crossing > last.start {
                    new.start = crossing;
                    break;
                }
                self.envelope.pop();
            }
            self.envelope.push(new);
        }
    }

    /// Replaces the unsettled `results`, which start at the place `first` of `line`.
    fn settle<'a>(
        &mut self,
        line: impl ExactSizeIterator<Item = R>,
        first: usize,
        results: impl Iterator<Item = &'a mut R>,
    ) {
        self.build_envelope(line);
        let Some((mut lowest, mut later)) = self.envelope.split_first() else { return };
        for (place, result) in (first..).zip(results) {
            if *result <= self.settled_bound {
                continue;
            }
            let place = place as f64;
            while let Some((next, rest)) = later.split_first()
                && next.start < place
            {
                (lowest, later) = (next, rest);
            }
            let step_count = place - lowest.place;
            *result = R::from_sample(lowest.height + step_count * step_count * self.weight);
        }
    }
}

/// Returns the values that a [`LineTransform`] takes for a line of `len`, with its envelope.
pub(crate) fn line_scratch_len(len: u64) -> u64 {
    len.saturating_mul(1 + VERTEX_LEN).saturating_add(2 * NEAR_LEN as u64)
}

/// Transforms one line after the other.
pub(crate) struct LineTransform<R> {
    axis: Axis<R>,
    /// A copy of the line, with infinities on both sides.
    padded: Vec<R>,
}

impl<R: Float> LineTransform<R> {
    pub(crate) fn new(len: usize, metric: Metric) -> Self {
        Self { axis: Axis::new(metric), padded: vec![R::INFINITY; len + 2 * NEAR_LEN] }
    }

    /// Returns the squared distances of the line that is transformed next.
    pub(crate) fn line_mut(&mut self) -> &mut [R] {
        let end = self.padded.len() - NEAR_LEN;
        &mut self.padded[NEAR_LEN..end]
    }

    /// Sets `out` to the results from the place `first` on.
    pub(crate) fn transform_into(&mut self, first: usize, out: &mut [R]) {
        let line = &self.padded[NEAR_LEN..self.padded.len() - NEAR_LEN];
        if !steps::has_finite(Kernels::best(), line) {
            return out.fill(R::INFINITY);
        }
        if self.axis.try_near(&self.padded[first..], 1, out) {
            self.axis.settle(line.iter().copied(), first, out.iter_mut());
        }
    }

    pub(crate) fn transform(&mut self, line: &mut [R]) {
        self.line_mut().copy_from_slice(line);
        self.transform_into(0, line);
    }
}

/// Returns the values that a [`PlaneTransform`] takes for a plane of this `shape`, with those of
/// its lines.
pub(crate) fn plane_scratch_len([height, width]: [u64; 2]) -> u64 {
    let padding_count = if height > 1 { 2 * NEAR_LEN as u64 } else { 0 };
    let planes_len = (2 * height + padding_count + 1).saturating_mul(width);
    planes_len.saturating_add(line_scratch_len(height)).saturating_add(line_scratch_len(width))
}

/// Transforms one plane after the other, along y and then along x.
pub(crate) struct PlaneTransform<'a, R> {
    width: usize,
    along_y: Axis<R>,
    along_x: LineTransform<R>,
    /// The plane, with rows of infinities above and below it.
    padded: &'a mut [R],
    padding_len: usize,
    /// The plane after its transform along y.
    halfway: &'a mut [R],
    /// The greatest result of each column.
    column_peaks: &'a mut [R],
}

impl<'a, R: Float + Pod> PlaneTransform<'a, R> {
    /// Creates the transform for planes of one shape. `scratch` has [`plane_scratch_len`] values.
    pub(crate) fn new(
        [height, width]: [usize; 2],
        metrics: [Metric; 2],
        scratch: &'a mut [R],
    ) -> Self {
        let padding_len = if height > 1 { NEAR_LEN * width } else { 0 };
        let (padded, scratch) = scratch.split_at_mut(height * width + 2 * padding_len);
        let (halfway, scratch) = scratch.split_at_mut(height * width);
        padded[..padding_len].fill(R::INFINITY);
        padded[padding_len + height * width..].fill(R::INFINITY);
        Self {
            width,
            along_y: Axis::new(metrics[0]),
            along_x: LineTransform::new(width, metrics[1]),
            padded,
            padding_len,
            halfway,
            column_peaks: &mut scratch[..width],
        }
    }

    /// Returns the squared distances of the plane that is transformed next, in C order.
    pub(crate) fn squares_mut(&mut self) -> &mut [R] {
        &mut self.padded[self.padding_len..][..self.halfway.len()]
    }

    /// Gives `finish` each row of the result, with its index.
    pub(crate) fn transform(&mut self, mut finish: impl FnMut(usize, &[R])) {
        if self.padding_len == 0 {
            self.halfway.copy_from_slice(self.padded);
        } else {
            self.transform_columns();
        }
        for (y, row) in self.halfway.chunks_mut(self.width).enumerate() {
            self.along_x.transform(row);
            finish(y, row);
        }
    }

    fn transform_columns(&mut self) {
        let Self { width, along_y, padded, padding_len, halfway, column_peaks, .. } = self;
        let squares = &padded[*padding_len..][..halfway.len()];
        column_peaks.fill(R::default());
        for (y, row) in halfway.chunks_mut(*width).enumerate() {
            if along_y.try_near(&padded[y * *width..], *width, row) {
                steps::accumulate::<R, Maximum>(Kernels::best(), row, column_peaks);
            }
        }
        for (x, &peak) in column_peaks.iter().enumerate() {
            if peak > along_y.settled_bound {
                let column = squares[x..].iter().step_by(*width).copied();
                along_y.settle(column, 0, halfway[x..].iter_mut().step_by(*width));
            }
        }
    }
}
