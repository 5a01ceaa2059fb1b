//! Heights and costs as unsigned integers.
//!
//! A cost has the greatest height of its path in its upper half, and the steps at that height in
//! its lower half. So one step onto a voxel turns a cost into the greater of two numbers: itself
//! plus one, and the voxel's *floor*, which is its height without any steps.

use std::ops::{Add, BitOr};

use bytemuck::Pod;
use gabion_accel::steps::{Float, pack};
use gabion_accel::{Kernels, Sample};

/// The key of a float, which sorts as that does.
pub(super) trait Height: Pod + Ord + Send + Sync + Default + BitOr<Output = Self> {
    type Float: Float + Pod;
    type Cost: Pod + Ord + Send + Sync + Default + Add<Output = Self::Cost>;

    /// The height of a voxel that no flood may enter. It has all bits set.
    const WALL: Self;
    /// The cost of a voxel that no flood has reached. It is the floor of a wall.
    const UNREACHED: Self::Cost;
    const STEP: Self::Cost;

    /// Returns the key of `value`. NaN lies above infinity, and the two zeros are one.
    fn of(value: Self::Float) -> Self;

    fn floor(self) -> Self::Cost;

    /// Returns the steps and the height of a cost.
    fn split(cost: Self::Cost) -> (u32, u64);

    fn join(step_count: u32, height: u64) -> Self::Cost;
}

macro_rules! heights {
    ($($height:ty: $float:ty, $cost:ty;)*) => {$(
        impl Height for $height {
            type Float = $float;
            type Cost = $cost;

            const WALL: Self = Self::MAX;
            const UNREACHED: $cost = (Self::MAX as $cost) << Self::BITS;
            const STEP: $cost = 1;

            #[inline(always)]
            fn of(value: $float) -> Self {
                if value.is_nan() { Self::WALL - 1 } else { (value + 0.0).to_key() as Self }
            }

            #[inline(always)]
            fn floor(self) -> $cost {
                <$cost>::from(self) << Self::BITS
            }

            fn split(cost: $cost) -> (u32, u64) {
                (cost as u32, (cost >> Self::BITS) as u64)
            }

            fn join(step_count: u32, height: u64) -> $cost {
                (height as Self).floor() | <$cost>::from(step_count)
            }
        }
    )*};
}

heights! {
    u32: f32, u64;
    u64: f64, u128;
}

/// Returns a bit for each of at most 64 `costs` that is not the floor of its height.
pub(super) fn off_floors<H: Height>(heights: &[H], costs: &[H::Cost]) -> u64 {
    Kernels::best().vectorize(
        #[inline(always)]
        || {
            let mut marks = [0; 64];
            for (mark, (height, &cost)) in marks.iter_mut().zip(heights.iter().zip(costs)) {
                *mark = u8::from(height.floor() != cost);
            }
            pack(&marks)
        },
    )
}
