//! [`Spill`] for a struct, and for the types that its fields usually have.

use bytemuck::Pod;
use gabion_core::blocks::{BlockId, Bounds, Coordinate};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Loader, Saver, Spill};
use crate::{Error, Result};

/// Implements [`Spill`](crate::blocks::Spill) for a struct whose fields all have it. Those
/// are numbers, `bool`, `String`, `BlockId`, `Bounds`, a `Vec` or an array of [plain](crate::Pod)
/// values, an `Option` of any of these, and your own types with `Spill`.
///
/// ```
/// use gabion::blocks::Bounds;
///
/// struct Tile { step: u32, core: Bounds<i64, 3>, cells: Vec<f32> }
///
/// gabion::spill_fields!(Tile { step, core, cells });
/// ```
///
/// The fields are stored in the order of this list, so a program that restores checkpoints must
/// keep that order. A list that leaves out a field does not compile:
///
/// ```compile_fail,E0063
/// struct Tile { step: u32, cells: Vec<f32> }
///
/// gabion::spill_fields!(Tile { cells });
/// ```
#[macro_export]
macro_rules! spill_fields {
    ($block:ty { $($field:ident),+ $(,)? }) => {
        impl $crate::blocks::Spill for $block {
            fn memory_bytes(&self) -> u64 {
                0 $(+ $crate::blocks::Spill::memory_bytes(&self.$field))+
            }

            fn save(&self, out: &mut $crate::blocks::Saver<'_>) -> $crate::Result<()> {
                $($crate::blocks::Spill::save(&self.$field, out)?;)+
                Ok(())
            }

            fn load(input: &mut $crate::blocks::Loader<'_>) -> $crate::Result<Self> {
                Ok(Self { $($field: $crate::blocks::Spill::load(input)?),+ })
            }

            fn load_over(
                spare: Self,
                input: &mut $crate::blocks::Loader<'_>,
            ) -> $crate::Result<Self> {
                Ok(Self { $($field: $crate::blocks::Spill::load_over(spare.$field, input)?),+ })
            }
        }
    };
}

/// The methods of a type that owns no memory, and is stored as a serde value.
macro_rules! as_value {
    () => {
        fn memory_bytes(&self) -> u64 {
            0
        }

        fn save(&self, out: &mut Saver<'_>) -> Result<()> {
            out.put_value(self)
        }

        fn load(input: &mut Loader<'_>) -> Result<Self> {
            input.take_value()
        }
    };
}

macro_rules! values {
    ($($value:ty),+) => {
        $(impl Spill for $value { as_value!(); })+
    };
}

values!(bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64, BlockId);

impl<C: Coordinate + Serialize + DeserializeOwned, const D: usize> Spill for Bounds<C, D> {
    as_value!();
}

impl Spill for String {
    fn memory_bytes(&self) -> u64 {
        self.capacity() as u64
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_value(self)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        input.take_value()
    }
}

impl<T: Pod, const N: usize> Spill for [T; N] {
    fn memory_bytes(&self) -> u64 {
        0
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(self)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        input.take_vec()?.try_into().map_err(|values: Vec<T>| {
            Error::Encoding(format!("a block has {} values for an array of {N}", values.len()))
        })
    }
}

impl<S: Spill> Spill for Option<S> {
    fn memory_bytes(&self) -> u64 {
        self.as_ref().map_or(0, S::memory_bytes)
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        self.is_some().save(out)?;
        self.as_ref().map_or(Ok(()), |value| value.save(out))
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        let is_some = bool::load(input)?;
        if is_some { S::load(input).map(Some) } else { Ok(None) }
    }
}
