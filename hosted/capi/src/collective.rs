//! Collective calls on plain values.

use std::ffi::{c_int, c_void};

use gabion::io::ValueType;
use gabion::{Rank, Result, World};

use crate::argument::{In, InOut, Out, refusal};
use crate::near::value_type_of;
use crate::status::{gabion_status, guard};
use crate::world::gabion_world;

/// Adds the values. Integers wrap around.
pub const GABION_COMBINE_SUM: c_int = 1;
/// Takes the least value. One NaN makes the result NaN.
pub const GABION_COMBINE_MIN: c_int = 2;
/// Takes the greatest value, in the same way.
pub const GABION_COMBINE_MAX: c_int = 3;

fn all_reduce<T: bytemuck::Pod + PartialOrd>(
    world: &World,
    values: &mut [T],
    operation: c_int,
    add: impl Fn(T, T) -> T,
) -> Result<()> {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let least = |a: T, b: T| if b < a || is_nan(b) { b } else { a };
    let greatest = |a: T, b: T| if b > a || is_nan(b) { b } else { a };
    match operation {
        GABION_COMBINE_SUM => world.all_reduce_slice(values, add),
        GABION_COMBINE_MIN => world.all_reduce_slice(values, least),
        GABION_COMBINE_MAX => world.all_reduce_slice(values, greatest),
        _ => Err(refusal(format!("{operation} is no GABION_COMBINE_ constant"))),
    }
}

/// Replaces each of the caller's `count` values, of the `GABION_VALUE_` constant `value_type`, by
/// all ranks' values at that index, combined by the `GABION_COMBINE_` constant `operation`. The
/// order in which they combine depends on the number of ranks alone.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_all_reduce(
    world: In<'_, gabion_world>,
    values: InOut<'_, c_void>,
    count: usize,
    value_type: u32,
    operation: c_int,
) -> gabion_status {
    guard(|| {
        let world = &world.get("world")?.world;
        macro_rules! with_addition {
            ($add:expr) => {
                all_reduce(world, values.values(count, "values")?, operation, $add)
            };
        }
        match value_type_of(value_type)? {
            ValueType::U8 => with_addition!(u8::wrapping_add),
            ValueType::U16 => with_addition!(u16::wrapping_add),
            ValueType::U32 => with_addition!(u32::wrapping_add),
            ValueType::U64 => with_addition!(u64::wrapping_add),
            ValueType::I8 => with_addition!(i8::wrapping_add),
            ValueType::I16 => with_addition!(i16::wrapping_add),
            ValueType::I32 => with_addition!(i32::wrapping_add),
            ValueType::I64 => with_addition!(i64::wrapping_add),
            ValueType::F32 => with_addition!(|a: f32, b| a + b),
            ValueType::F64 => with_addition!(|a: f64, b| a + b),
            other => Err(refusal(format!("values of type {other:?} cannot be combined"))),
        }
    })
}

/// Replaces the caller's `data` by that of the rank `root`. All ranks give the same `bytes`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_broadcast(
    world: In<'_, gabion_world>,
    root: u32,
    data: InOut<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| {
        world.get("world")?.world.broadcast_slice::<u8>(Rank(root), data.values(bytes, "data")?)
    })
}

/// Fills the caller's `all` with every rank's `own` bytes, in rank order. All ranks give the same
/// `own_bytes`, and the two buffers do not overlap.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_world_all_gather(
    world: In<'_, gabion_world>,
    own: In<'_, c_void>,
    own_bytes: usize,
    all: Out<'_, c_void>,
    all_bytes: usize,
) -> gabion_status {
    guard(|| {
        let own = own.bytes(own_bytes, "own")?;
        let all = all.zeroed(all_bytes, "all")?;
        world.get("world")?.world.all_gather_slice(own, all)
    })
}
