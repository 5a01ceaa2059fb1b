//! Regular grids of voxels. The axes that the caller leaves out have a width of one.

use gabion::blocks::{Cell, Grid};

use super::master::gabion_master;
use crate::argument::{Growable, In, Opaque, callback, given, refusal, with};
use crate::status::{gabion_status, guard};

/// A domain of voxels, and how to cut it into blocks. Block ids run fastest along axis 0.
#[repr(C)]
pub struct gabion_grid {
    /// The `sizeof` this struct.
    pub size: usize,
    /// From 1 to 4. Later entries of the arrays are not read.
    pub axis_count: u32,
    /// Default: the product of the divisions.
    pub block_count: u32,
    /// The width along each axis.
    pub shape: [u64; 4],
    /// How far each block is widened on both sides of each axis.
    pub ghosts: [u32; 4],
    /// The number of blocks along each axis. The grid chooses where it is 0.
    pub divisions: [u32; 4],
    /// Where it is not 0, the two ends of the axis are joined.
    pub periodic: [u32; 4],
}

// SAFETY: It holds only integers, and its arrays fill whole words.
unsafe impl Growable for gabion_grid {}

/// One block's place in a grid. Each `min` is inside, and each `max` just outside. Later versions
/// may add fields at the end.
#[repr(C)]
pub struct gabion_cell {
    /// The block.
    pub id: u32,
    /// How many blocks lie before it along each axis.
    pub position: [u32; 4],
    /// The start of the part that it owns.
    pub core_min: [i64; 4],
    /// The end of that part.
    pub core_max: [i64; 4],
    /// The start with ghosts, which leave the domain only along a periodic axis.
    pub bounds_min: [i64; 4],
    /// The end with ghosts.
    pub bounds_max: [i64; 4],
}

/// Stores a new block for the lent `cell`, which the master then owns. If it fails, it frees what it has made.
pub type gabion_make_fn = Option<
    extern "C" fn(cell: *const gabion_cell, user: Opaque, block: *mut Opaque) -> gabion_status,
>;

impl gabion_grid {
    fn padded<T: Copy>(&self, mut values: [T; 4], filler: T) -> [T; 4] {
        values[self.axis_count as usize..].fill(filler);
        values
    }

    fn convert(&self) -> gabion::Result<Grid<i64, 4>> {
        if !(1..=4).contains(&self.axis_count) {
            return Err(refusal(format!("a grid has 1 to 4 axes, not {}", self.axis_count)));
        }
        let grid = Grid::new(self.padded(self.shape, 1))
            .ghosts_by_axis(self.padded(self.ghosts, 0).map(i64::from))
            .divisions(self.padded(self.divisions, 1))
            .periodic(self.padded(self.periodic, 0).map(|flag| flag != 0));
        Ok(with(grid, given(self.block_count), Grid::blocks))
    }
}

/// Fills an empty master with this rank's run of the grid's blocks, each linked to all that it
/// touches. The caller keeps `grid` and `user`.
///
/// Every rank makes the same call, from one thread, but none waits.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_add_grid(
    master: In<'_, gabion_master>,
    grid: In<'_, gabion_grid>,
    make: gabion_make_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let (master, make) = (master.get("master")?, callback(make, "make")?);
        let (class, grid) = (&master.class, grid.options("grid")?.convert()?);
        let make = |&Cell { id, position, core, bounds, .. }: &Cell<i64, 4>| {
            let (core_min, core_max, bounds_min, bounds_max) =
                (core.min, core.max, bounds.min, bounds.max);
            let cell =
                gabion_cell { id: id.0, position, core_min, core_max, bounds_min, bounds_max };
            class.make("make", |block| make(&cell, user, block))
        };
        master.with(|blocks| blocks.add_grid(&grid, make).map(drop))
    })
}
