//! Regular grids over real coordinates, and the neighbours near a point. The axes that the caller
//! leaves out of a grid run from 0 to 1.

use gabion::Result;
use gabion::blocks::{Bounds, Cell, Context, Decomposition, Grid, Patches};

use super::context::{gabion_context, gabion_neighbor, using};
use super::grid::{AxisCount, GABION_NO_BLOCK};
use super::master::gabion_master;
use crate::argument::{Growable, In, Opaque, Out, callback, given, refusal, with};
use crate::status::{gabion_status, guard};

/// A box of real coordinates.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gabion_box {
    /// The lower corner.
    pub min: [f64; 4],
    /// The upper corner.
    pub max: [f64; 4],
}

/// A box of real coordinates, and how to cut it into blocks. The fields are as in `gabion_grid`.
#[repr(C)]
pub struct gabion_real_grid {
    /// The `sizeof` this struct.
    pub size: usize,
    /// The number of axes, from 1 to 4. Later entries of the arrays are not read.
    pub axis_count: u32,
    /// The number of blocks. Default: the product of the divisions.
    pub block_count: u32,
    /// The whole box.
    pub domain: gabion_box,
    /// How far each block is widened on both sides of each axis.
    pub ghosts: [f64; 4],
    /// The number of blocks along each axis. The grid chooses where it is 0.
    pub divisions: [u32; 4],
    /// Where it is not 0, the two ends of the axis are joined.
    pub periodic: [u32; 4],
    /// If not 0, a block is linked only across its faces. Default: to all that it touches.
    pub has_faces_only: u64,
}

// SAFETY: It holds only numbers, and its arrays fill whole words.
unsafe impl Growable for gabion_real_grid {}

/// One block's place in a real grid. Later versions may add fields at the end.
#[repr(C)]
pub struct gabion_real_cell {
    /// The block.
    pub id: u32,
    /// How many blocks lie before it along each axis.
    pub position: [u32; 4],
    /// The part that it owns.
    pub core: gabion_box,
    /// That part with its ghosts.
    pub bounds: gabion_box,
}

/// As `gabion_make_fn`, for a real grid.
pub type gabion_make_real_fn = Option<
    extern "C" fn(cell: *const gabion_real_cell, user: Opaque, block: *mut Opaque) -> gabion_status,
>;

impl From<Bounds<f64, 4>> for gabion_box {
    fn from(Bounds { min, max }: Bounds<f64, 4>) -> Self {
        Self { min, max }
    }
}

impl From<Cell<f64, 4>> for gabion_real_cell {
    fn from(Cell { id, position, core, bounds, .. }: Cell<f64, 4>) -> Self {
        Self { id: id.0, position, core: core.into(), bounds: bounds.into() }
    }
}

impl gabion_real_grid {
    fn decompose(&self) -> Result<Decomposition<f64, 4>> {
        let axes = AxisCount::new(self.axis_count)?;
        let min = axes.pad(self.domain.min, 0.0);
        let max = axes.pad(self.domain.max, 1.0);
        let grid = Grid::over(Bounds { min, max })
            .ghosts_by_axis(axes.pad(self.ghosts, 0.0))
            .divisions(axes.pad(self.divisions, 1))
            .periodic(axes.flags(self.periodic));
        let grid = if self.has_faces_only == 0 { grid } else { grid.faces_only() };
        Ok(with(grid, given(self.block_count), Grid::blocks).decompose()?)
    }
}

/// As `gabion_master_add_grid`, for a real grid.
///
/// Every rank makes the same call, from one thread, but none waits.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_add_real_grid(
    master: In<'_, gabion_master>,
    grid: In<'_, gabion_real_grid>,
    make: gabion_make_real_fn,
    user: Opaque,
) -> gabion_status {
    guard(|| {
        let master = master.get("master")?;
        let make = callback(make, "make")?;
        let class = &master.class;
        let grid = grid.options("grid")?.decompose()?;
        let make = |id| class.make("make", |block| make(&grid.cell(id).into(), user, block));
        master.with(|blocks| {
            blocks.add_all(grid.block_count(), |id| grid.link_with_patches(id), make)?;
            blocks.set_grid(&grid);
            Ok(())
        })
    })
}

/// As `gabion_grid_block_at`, for a real grid.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_real_grid_block_at(
    grid: In<'_, gabion_real_grid>,
    point: In<'_, f64>,
    block: Out<'_, u32>,
) -> gabion_status {
    let find = || {
        let grid = grid.options("grid")?;
        let point = AxisCount::new(grid.axis_count)?.point(&point)?;
        Ok(grid.decompose()?.block_at(point).map_or(GABION_NO_BLOCK, |id| id.0))
    };
    guard(|| block.put("block", find))
}

/// Stores the block's place in the master's real grid.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_real_cell(
    context: In<'_, gabion_context<'_, '_>>,
    cell: Out<'_, gabion_real_cell>,
) -> gabion_status {
    guard(|| cell.put("cell", || using(&context, |own| Ok(own.cell()?.into()))))
}

fn patches_of<'a>(context: &Context<'a>) -> Result<Patches<'a, f64, 4>> {
    let patches = context.link().patches();
    patches.ok_or_else(|| refusal("only the blocks of a real grid or of a k-d tree have boxes"))
}

/// Stores the box that the block owns in a real grid or a k-d tree.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_box(
    context: In<'_, gabion_context<'_, '_>>,
    core: Out<'_, gabion_box>,
) -> gabion_status {
    guard(|| core.put("core", || using(&context, |own| Ok(patches_of(own)?.own().core.into()))))
}

/// Finds the neighbours whose box is at most `radius` from `point`, in a real grid or a k-d tree.
/// `point` has four coordinates, with 0 for each axis that the domain lacks. Beyond a periodic
/// boundary, give it as this block sees it. The call fills `found` with up to `room` of them, and
/// stores how many there are.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_neighbors_near(
    context: In<'_, gabion_context<'_, '_>>,
    point: In<'_, f64>,
    radius: f64,
    found: Out<'_, gabion_neighbor>,
    room: usize,
    count: Out<'_, usize>,
) -> gabion_status {
    let find = || {
        let point = AxisCount::new(4)?.point(&point)?;
        let found = found.slice(room, "found")?;
        let mut count = 0;
        for neighbor in using(&context, |own| patches_of(own))?.near(point, radius) {
            if let Some(place) = found.get_mut(count) {
                place.write(neighbor.into());
            }
            count += 1;
        }
        Ok(count)
    };
    guard(|| count.put("count", find))
}
