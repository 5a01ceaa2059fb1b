//! Each voxel's share of the surface of its object, by Crofton's formula.
//!
//! The area of a surface is proportional to how often straight lines cross it, on average over all
//! directions. The lines here run through the voxels in 13 directions, or in 4 in a plane. Each
//! direction stands for the part of the sphere that is nearer to it than to any other.

use std::cell::RefCell;

use bytemuck::Pod;
use gabion::Result;
use gabion_accel::steps::{WeightedOffset, weigh_differences};
use gabion_accel::{Kernels, Sample};

use super::Space;
use crate::dtype::with_sample;
use crate::engine::{Direction, directions};
use crate::{Dtype, LocalStep, Metadata, Mode, Stencil, Tile, Window};

/// The weights are whole numbers that add up to about this, so that their sums are exact.
const TOTAL_WEIGHT: f64 = (1u32 << 31) as f64;
/// The sphere is sampled through this many points along each edge of a cube.
const SAMPLE_COUNT: usize = 64;

/// Gives each voxel the weights of the directions in which the next voxel has another label.
#[derive(Debug)]
pub(super) struct Surface {
    space: Space,
    /// One of each two opposite directions, with its weight.
    weights: Vec<(Direction, u32)>,
    /// The area that a weight of one stands for.
    pub(super) unit: f64,
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// Returns the part of the sphere that is nearest to each of `lines`, which are unit vectors.
fn shares_of_sphere(lines: &[[f64; 3]]) -> Vec<f64> {
    thread_local! {
        /// The last lines and their shares. Sampling takes longer than measuring a small volume.
        static LAST: RefCell<(Vec<[f64; 3]>, Vec<f64>)> = RefCell::default();
    }
    LAST.with_borrow_mut(|(last_lines, shares)| {
        if last_lines != lines {
            (*last_lines, *shares) = (lines.into(), sample_sphere(lines));
        }
        shares.clone()
    })
}

fn sample_sphere(lines: &[[f64; 3]]) -> Vec<f64> {
    let mut shares = vec![0.0; lines.len()];
    let mut nearness = vec![0.0; lines.len()];
    let coordinate = |index: usize| (2 * index + 1) as f64 / SAMPLE_COUNT as f64 - 1.0;
    for index in 0..3 * SAMPLE_COUNT * SAMPLE_COUNT {
        let mut point =
            [1.0, coordinate(index / 3 / SAMPLE_COUNT), coordinate(index / 3 % SAMPLE_COUNT)];
        point.rotate_right(index % 3);
        for (own, &line) in nearness.iter_mut().zip(lines) {
            *own = dot(point, line).abs();
        }
        // A point on a border is shared, so that directions which mirror each other weigh the same.
        let bound = nearness.iter().copied().fold(0.0, f64::max) * (1.0 - 1e-12);
        let nearest = || (0..lines.len()).filter(|&line| nearness[line] >= bound);
        let square = dot(point, point);
        let solid_angle = 1.0 / (square * square.sqrt() * nearest().count() as f64);
        for line in nearest() {
            shares[line] += solid_angle;
        }
    }
    shares
}

/// Returns the part of the circle that is nearest to each of `lines`, which lie in the plane of y
/// and x.
fn shares_of_circle(lines: &[[f64; 3]]) -> Vec<f64> {
    let angles = Vec::from_iter(lines.iter().map(|line| libm::atan2(line[1], line[2])));
    let share = |own: &f64| {
        let others = angles.iter().filter(|&other| other != own);
        let turns = others.map(|other| (other - own).rem_euclid(std::f64::consts::PI));
        let ahead = turns.clone().fold(f64::INFINITY, f64::min);
        ahead + std::f64::consts::PI - turns.fold(0.0, f64::max)
    };
    angles.iter().map(share).collect()
}

impl Surface {
    pub(super) fn new(space: &Space) -> Self {
        let forward = |direction: &Direction| *direction > [0; 3];
        let steps = Vec::from_iter(
            directions(3, [0, 1, 2].map(|axis| axis >= space.first_axis)).filter(forward),
        );
        let vector =
            |step: &Direction| [0, 1, 2].map(|axis| f64::from(step[axis]) * space.sizes[axis]);
        let length = |step: &Direction| dot(vector(step), vector(step)).sqrt();
        let lines =
            Vec::from_iter(steps.iter().map(|step| vector(step).map(|part| part / length(step))));
        // The factor is the surface of a ball over the size of its shadow.
        let (shares, factor) = match space.axes().len() {
            1 => (vec![1.0], 2.0),
            2 => (shares_of_circle(&lines), std::f64::consts::PI),
            _ => (shares_of_sphere(&lines), 4.0),
        };
        let all_shares: f64 = shares.iter().sum();
        let area = |(step, share): (&Direction, &f64)| {
            factor * share / all_shares * space.voxel_volume() / length(step)
        };
        let areas = Vec::from_iter(steps.iter().zip(&shares).map(area));
        let unit = areas.iter().sum::<f64>() / TOTAL_WEIGHT;
        let weights = steps
            .into_iter()
            .zip(areas)
            .map(|(step, area)| (step, (area / unit).round() as u32))
            .collect();
        Self { space: *space, weights, unit }
    }

    /// Returns the ghosts along each axis. An axis that the volume lacks has none.
    fn halo(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| usize::from(axis >= self.space.first_axis))
    }

    fn weigh<T: Sample + Pod>(&self, input: &Window<'_>, output: &mut Tile<'_>) {
        let kernels = Kernels::best();
        let [depth, height, _] = output.shape();
        let halo = self.halo();
        let mut neighbours = Vec::new();
        for z in 0..depth {
            for y in 0..height {
                let place_of = |step: Direction| {
                    let moved = |axis: usize, at: usize| {
                        (at + halo[axis]).wrapping_add_signed(step[axis].into())
                    };
                    input.offset(moved(0, z), moved(1, y)) + moved(2, 0)
                };
                let start = place_of([0; 3]);
                neighbours.clear();
                neighbours.extend(self.weights.iter().map(|&(step, weight)| WeightedOffset {
                    offset: place_of(step).wrapping_sub(start).cast_signed(),
                    weight,
                }));
                weigh_differences::<T>(
                    kernels,
                    input.values(),
                    start,
                    &neighbours,
                    output.row_mut(z, y),
                );
            }
        }
    }
}

impl LocalStep for Surface {
    fn name(&self) -> &str {
        "measure"
    }

    fn stencil(&self, _: &Metadata) -> Result<Stencil> {
        let mode = |is_periodic| if is_periodic { Mode::Wrap } else { Mode::Constant };
        let halo = self.halo().map(|count| count as u64);
        Ok(Stencil::new(Dtype::U32).halo(halo).modes(self.space.periodic.map(mode)))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        with_sample!(inputs[0].dtype(), T => self.weigh::<T>(&inputs[0], output));
        Ok(())
    }
}
