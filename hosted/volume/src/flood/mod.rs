//! Steps that spread values from voxel to voxel until nothing changes: maxima and watersheds.
//!
//! A box has a layer of *ghosts*, which mirror the faces of its neighbours. It floods as far as it
//! can by itself, and sends on the voxels of its faces that have changed. A neighbour then goes on
//! from those ghosts alone. Values only move in one direction, towards a result that no order of
//! the floods can change. There are as many rounds as the longest flood crosses faces.

mod layout;
mod maxima;
mod separate;
mod watershed;

pub use self::maxima::Maxima;
pub use self::separate::Separate;
pub use self::watershed::Watershed;
use crate::Dtype;

/// Returns the narrowest float that holds the values of `dtype` as float64 would.
fn height_dtype(dtype: Dtype) -> Dtype {
    if dtype == Dtype::F32 || dtype.bytes() <= 2 { Dtype::F32 } else { Dtype::F64 }
}
