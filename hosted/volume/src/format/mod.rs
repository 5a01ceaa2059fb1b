//! Volume files. A format only has to say where its voxels lie; all I/O goes through `gabion::io`.

mod input;
mod npy;
mod output;
mod transpose;

pub use input::Input;
pub(crate) use output::Output;

use crate::Dtype;

/// What a header says about the flat array after it.
#[derive(Debug, PartialEq, Eq)]
struct Description {
    offset: u64,
    shape: Vec<u64>,
    dtype: Dtype,
    is_big_endian: bool,
    /// Whether the first axis is the fastest.
    is_fortran: bool,
}

/// A shape as people write it: `76 x 94 x 79`.
fn show_shape(shape: &[u64]) -> String {
    shape.iter().map(u64::to_string).collect::<Vec<_>>().join(" x ")
}
