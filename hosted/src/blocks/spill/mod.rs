//! Moving blocks and queues out of memory and back.

mod fields;
mod heap;
mod policy;
mod storage;
mod store;
mod stream;

use bytemuck::Pod;
pub use heap::trim_heap_above;
pub(super) use policy::DefaultPolicy;
pub use policy::{QueueKind, QueueLoad, SpillPolicy};
pub use storage::{FileStorage, Storage};
pub(super) use store::{Blob, Segment, Store};
pub(super) use stream::{LoadContext, Sink};
pub use stream::{Loader, Saver};

use crate::Result;

/// A block that can leave memory. A master with a budget or a limit needs this of its blocks.
///
/// [`spill_fields!`](crate::spill_fields) implements it for a struct in one line.
/// By hand it reads:
///
/// ```
/// use gabion::Result;
/// use gabion::blocks::{Loader, Saver, Spill};
///
/// struct Tile { step: u32, cells: Vec<f32> }
///
/// impl Spill for Tile {
///     fn memory_bytes(&self) -> u64 {
///         self.cells.memory_bytes()
///     }
///     fn save(&self, out: &mut Saver<'_>) -> Result<()> {
///         out.put_value(&self.step)?;
///         out.put_slice(&self.cells)
///     }
///     fn load(input: &mut Loader<'_>) -> Result<Self> {
///         Ok(Self { step: input.take_value()?, cells: input.take_vec()? })
///     }
/// }
/// ```
pub trait Spill: Sized {
    /// Returns the memory that spilling the block would free. It is asked after each pass.
    fn memory_bytes(&self) -> u64;

    /// Writes the block.
    fn save(&self, out: &mut Saver<'_>) -> Result<()>;

    /// Reads all that [`save`](Self::save) wrote, in the same order.
    fn load(input: &mut Loader<'_>) -> Result<Self>;

    /// Loads a block as [`load`](Self::load) does, given a `spare` block that has just been spilled
    /// to make room.
    ///
    /// Fresh memory can cost more than reading does. A type whose blocks are alike in size gains
    /// from loading into the spare's arrays, with [`Loader::take_vec_over`]. It should drop what it
    /// does not use before it reads. By default it drops all.
    fn load_over(spare: Self, input: &mut Loader<'_>) -> Result<Self> {
        drop(spare);
        Self::load(input)
    }
}

/// For blocks that keep nothing between passes, and need the budget only for scratch memory.
impl Spill for () {
    fn memory_bytes(&self) -> u64 {
        0
    }

    fn save(&self, _: &mut Saver<'_>) -> Result<()> {
        Ok(())
    }

    fn load(_: &mut Loader<'_>) -> Result<Self> {
        Ok(())
    }
}

impl<T: Pod> Spill for Vec<T> {
    fn memory_bytes(&self) -> u64 {
        (self.capacity() * size_of::<T>()) as u64
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_slice(self)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        input.take_vec()
    }

    fn load_over(spare: Self, input: &mut Loader<'_>) -> Result<Self> {
        input.take_vec_over(spare)
    }
}
