//! Copies between a flat array in C order and the other forms that files have. Each is collective,
//! stays within the budget, and ends when all ranks' parts are written.

mod chunks;
mod copy;
mod transpose;

pub(crate) use chunks::{Chunks, Reader, chunk_bytes, pack, unpack};
pub(crate) use copy::{COPY_BYTES, copy};
pub(crate) use transpose::{TRANSPOSE_BYTES, transpose};
