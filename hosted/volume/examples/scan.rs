//! Makes a noisy CT scan of 729 grains that touch, as the tutorial's sample.
//!
//! ```sh
//! cargo run --example scan -- slices/
//! ```
//!
//! It shows a [`Source`]: the voxels are computed box by box, as the engine asks for them.

use std::ops::Range;

use gabion::{Error, Result, World};
use gabion_volume::{Dtype, Metadata, Output, Runtime, Source, Volume};

/// One grain lies in each cell of a grid.
const CELL_COUNT: i64 = 9;
const CELL_WIDTH: f64 = 20.0;
/// The values of air and of the two minerals, and how far noise moves them.
const AIR: f64 = 15_000.0;
const MINERALS: [f64; 2] = [30_000.0, 36_000.0];
const NOISE: f64 = 9_000.0;

/// Returns a number from 0 to 1 that depends only on the `keys`.
fn random(keys: [i64; 4]) -> f64 {
    let scramble = |bits: u64, key: i64| {
        let product =
            (bits ^ key.cast_unsigned()).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (product ^ (product >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(31)
    };
    keys.into_iter().fold(0, scramble) as f64 / u64::MAX as f64
}

struct Grain {
    middle: [f64; 3],
    radius: f64,
    value: f64,
}

impl Grain {
    fn in_cell(cell @ [z, y, x]: [i64; 3]) -> Self {
        let choice = |index: usize| random([index as i64, z, y, x]);
        let middle = |axis: usize| (cell[axis] as f64 + 0.35 + 0.3 * choice(axis)) * CELL_WIDTH;
        let value = MINERALS[usize::from(choice(4) < 0.25)];
        Self { middle: [0, 1, 2].map(middle), radius: 7.0 + 4.0 * choice(3), value }
    }

    fn holds(&self, place: [f64; 3]) -> bool {
        let squares = [0, 1, 2].map(|axis| (place[axis] - self.middle[axis]).powi(2));
        squares.iter().sum::<f64>() <= self.radius * self.radius
    }
}

struct Scan {
    metadata: Metadata,
    /// The grains, in C order of their cells.
    grains: Vec<Grain>,
}

impl Scan {
    fn new() -> Result<Self> {
        let width = CELL_COUNT as u64 * CELL_WIDTH as u64;
        let cell = |index: i64| {
            [CELL_COUNT * CELL_COUNT, CELL_COUNT, 1].map(|step| index / step % CELL_COUNT)
        };
        let grains = (0..CELL_COUNT.pow(3)).map(cell).map(Grain::in_cell).collect();
        Ok(Self { metadata: Metadata::new([width; 3], Dtype::U16)?, grains })
    }

    fn value(&self, [z, y, x]: [u64; 3]) -> u16 {
        let place = [z, y, x].map(|at| at as f64);
        // A grain reaches less than half a cell beyond its own, so eight cells can hold a voxel.
        let first_cell = place.map(|at| (at / CELL_WIDTH - 0.5).floor() as i64);
        let grain_at = |corner: i64| {
            let cell =
                |axis: usize| (first_cell[axis] + (corner >> axis & 1)).clamp(0, CELL_COUNT - 1);
            &self.grains[((cell(0) * CELL_COUNT + cell(1)) * CELL_COUNT + cell(2)) as usize]
        };
        let grain = (0..8).map(grain_at).find(|grain| grain.holds(place));
        let [a, b] = [-1, -2].map(|key| random([key, z as i64, y as i64, x as i64]));
        (grain.map_or(AIR, |grain| grain.value) + NOISE * (a - b)) as u16
    }
}

impl Source for Scan {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn read(&self, ranges: &[Range<u64>], bytes: &mut [u8]) -> Result<()> {
        let mut voxels = bytemuck::cast_slice_mut(bytes).iter_mut();
        for z in ranges[0].clone() {
            for y in ranges[1].clone() {
                for (x, voxel) in ranges[2].clone().zip(&mut voxels) {
                    *voxel = self.value([z, y, x]);
                }
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or_else(|| Error::other("give the output's path"))?;
    let world = World::from_env()?;
    Volume::from_source(Scan::new()?).write(&Runtime::new(&world), &Output::new(path))?;
    world.close()
}
