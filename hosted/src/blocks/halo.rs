//! A block's cell in its master's grid, and the exchange that fills the ghosts of its arrays.

use std::any::type_name;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use gabion_core::blocks::{BlockId, Cell, Coordinate, Decomposition, MAX_AXES};
use gabion_core::driver::blocks::{AnyGrid, HaloEdge};

use super::region::{ByteArray, Region};
use super::{Context, Master, Pass};
use crate::{Error, Result};

/// Returns the grid of a master, for work that needs one.
fn required(grid: Option<&AnyGrid>) -> Result<&AnyGrid> {
    grid.ok_or_else(|| Error::usage("the master has no grid; `add_grid` or `set_grid` gives one"))
}

/// Returns the grid of a master, for work on its blocks' arrays.
pub(super) fn integer_grid(grid: Option<&AnyGrid>) -> Result<Decomposition<i64, MAX_AXES>> {
    let refusal = || Error::usage("the blocks of a grid of real numbers have no arrays");
    required(grid)?.padded().ok_or_else(refusal)
}

/// An *array* of a block has one value for each point of its cell's `bounds`, in the order of
/// [`Bounds::points`](super::Bounds::points).
impl Context<'_> {
    /// Returns the block's place in the master's grid.
    ///
    /// # Errors
    /// If the master has no grid, or one of another type, or one without this block.
    pub fn cell<C: Coordinate, const D: usize>(&self) -> Result<Cell<C, D>> {
        let grid = self.own_grid()?;
        let Some(typed) = grid.typed() else {
            let (axis_count, coordinate) = grid.kind();
            return Err(Error::Usage(format!(
                "the grid is a Grid<{coordinate}, {axis_count}>, and not a Grid<{}, {D}>",
                type_name::<C>()
            )));
        };
        Ok(typed.cell(self.id))
    }

    /// Sends each neighbour in the grid the values of the block's `arrays` that it has as ghosts.
    /// A round carries the halos of one such call, and no other messages.
    ///
    /// # Errors
    /// If the master has no integer grid, or an array has the wrong length.
    pub fn send_halo<T: Pod, const N: usize>(&mut self, arrays: [&[T]; N]) -> Result<()> {
        self.send_halo_bytes(&arrays.map(|own| ByteArray::new(cast_slice(own), size_of::<T>())))
    }

    /// Sends halos as [`send_halo`](Self::send_halo) does, for arrays whose number and types are
    /// known only at run time.
    pub fn send_halo_bytes(&mut self, arrays: &[ByteArray<&[u8]>]) -> Result<()> {
        let (bounds, edges) = self.halo()?;
        for array in arrays {
            let layout = array.layout(self.id, bounds)?;
            for &HaloEdge { neighbor, outgoing, .. } in &edges {
                let fill = |packed: &mut [u8]| layout.pack(array.bytes, outgoing, packed);
                self.write(neighbor, layout.bytes_of(outgoing), fill)?;
            }
        }
        Ok(())
    }

    /// Takes the [messages](Self::messages), and fills the ghosts of `arrays` with what the
    /// neighbours' [`send_halo`](Self::send_halo) sent before the last exchange.
    ///
    /// # Errors
    /// As for `send_halo`. Also if a halo is missing, or a message is not one of them.
    pub fn receive_halo<T: Pod, const N: usize>(&mut self, arrays: [&mut [T]; N]) -> Result<()> {
        let mut arrays = arrays.map(|own| ByteArray::new(cast_slice_mut(own), size_of::<T>()));
        self.receive_halo_bytes(&mut arrays)
    }

    /// Fills ghosts as [`receive_halo`](Self::receive_halo) does, for arrays whose number and types
    /// are known only at run time.
    pub fn receive_halo_bytes(&mut self, arrays: &mut [ByteArray<&mut [u8]>]) -> Result<()> {
        let (bounds, edges) = self.halo()?;
        let layouts = arrays.iter().map(|array| array.layout(self.id, bounds));
        let layouts = layouts.collect::<Result<Vec<_>>>()?;
        // An edge delivers the arrays in order, so its count is the index of the next one.
        let mut counts = vec![0; edges.len()];
        for message in self.messages()? {
            let message = message?;
            let sender = message.sender();
            let packed = message.bytes();
            let refusal = || not_a_halo(self.id, sender.block());
            let index =
                edges.iter().position(|edge| edge.neighbor == sender).ok_or_else(refusal)?;
            let incoming = edges[index].incoming;
            let array = arrays.get_mut(counts[index]).ok_or_else(refusal)?;
            let layout = &layouts[counts[index]];
            if packed.len() != layout.bytes_of(incoming) {
                return Err(Error::Usage(format!(
                    "block {} needs a halo of {} bytes from block {}, which sent {}",
                    self.id,
                    layout.bytes_of(incoming),
                    sender.block(),
                    packed.len()
                )));
            }
            layout.unpack(packed, incoming, array.bytes);
            counts[index] += 1;
        }
        match counts.iter().position(|&count| count < arrays.len()) {
            None => Ok(()),
            Some(index) => Err(Error::Usage(format!(
                "block {} lacks a halo from block {}; every block must send its halo before the \
                 exchange",
                self.id,
                edges[index].neighbor.block()
            ))),
        }
    }

    fn own_grid(&self) -> Result<&AnyGrid> {
        let grid = required(self.grid)?;
        if self.id.0 >= grid.block_count() {
            return Err(Error::Usage(format!("the grid has no block {}", self.id)));
        }
        Ok(grid)
    }

    /// Returns the block's bounds, and what crosses each of its edges.
    fn halo(&self) -> Result<(Region, Vec<HaloEdge<MAX_AXES>>)> {
        let grid = integer_grid(Some(self.own_grid()?))?;
        Ok((grid.cell(self.id).bounds, grid.halo(self.id)))
    }
}

fn not_a_halo(receiver: BlockId, sender: BlockId) -> Error {
    Error::Usage(format!(
        "block {receiver} has a message from block {sender} besides the halos of its arrays; a \
         round carries the halos of one call, and nothing else"
    ))
}

impl<B: Send> Master<B> {
    /// Fills the ghosts of the [`arrays`](Context::send_halo) of every block from its neighbours'
    /// cores. It is two passes with an [exchange](Self::exchange) between them. *Collective.*
    ///
    /// ```
    /// # use gabion::blocks::{BlockId, Grid, Master};
    /// # let mut blocks = Master::builder(&gabion::World::from_env()?).build()?;
    /// let ring = Grid::new([6]).blocks(2).ghosts(1).periodic([true]);
    /// blocks.add_grid(&ring, |cell| Ok(Vec::from_iter(cell.bounds.range(0))))?;
    /// blocks.exchange_halo(|values| [values])?;
    /// assert_eq!(blocks.get(BlockId(0))?, &[5, 0, 1, 2, 3]);
    /// # Ok::<(), gabion::Error>(())
    /// ```
    ///
    /// Blocks that spill are loaded less often if the pass that computes on them also calls
    /// [`Context::receive_halo`] and [`Context::send_halo`].
    ///
    /// # Errors
    /// As for `send_halo` and `receive_halo`.
    pub fn exchange_halo<T: Pod, const N: usize>(
        &mut self,
        arrays: impl Fn(&mut B) -> [&mut [T]; N] + Sync,
    ) -> Result<()> {
        let send = |block: &mut B, link: &mut Context<'_>| {
            link.send_halo(arrays(block).map(|values| &*values))
        };
        self.run([Pass::unchanging(send)])?;
        self.exchange()?;
        self.for_each(|block, link| link.receive_halo(arrays(block)))
    }
}
