//! Regular grids of voxels. The axes that the caller leaves out have a width of one.

use gabion::Result;
use gabion::blocks::{Bounds, Cell, Grid};

use super::context::{gabion_context, using};
use super::master::gabion_master;
use crate::argument::{Growable, In, Opaque, Out, callback, given, refusal, with};
use crate::status::{gabion_status, guard};

/// As a block, stands for none.
pub const GABION_NO_BLOCK: u32 = 0xffff_ffff;

/// A domain of voxels, and how to cut it into blocks. Block ids run fastest along axis 0.
#[repr(C)]
pub struct gabion_grid {
    /// The `sizeof` this struct.
    pub size: usize,
    /// The number of axes, from 1 to 4. Later entries of the arrays are not read.
    pub axis_count: u32,
    /// The number of blocks. Default: the product of the divisions.
    pub block_count: u32,
    /// The width along each axis.
    pub shape: [u64; 4],
    /// How far each block is widened on both sides of each axis.
    pub ghosts: [u32; 4],
    /// The number of blocks along each axis. The grid chooses where it is 0.
    pub divisions: [u32; 4],
    /// Where it is not 0, the two ends of the axis are joined.
    pub periodic: [u32; 4],
    /// Where it is not 0, adjacent blocks share the points between them.
    pub shared_faces: [u32; 4],
    /// The first point of the domain.
    pub origin: [i64; 4],
    /// If not 0, a block is linked only across its faces. Default: to all that it touches.
    pub has_faces_only: u64,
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

/// Stores a new block for the lent `cell`, which the master then owns. If it fails, it frees what
/// it has made.
pub type gabion_make_fn = Option<
    extern "C" fn(cell: *const gabion_cell, user: Opaque, block: *mut Opaque) -> gabion_status,
>;

/// The number of axes that a grid or a tree has.
#[derive(Clone, Copy)]
pub(super) struct AxisCount(usize);

impl AxisCount {
    pub(super) fn new(count: u32) -> Result<Self> {
        if !(1..=4).contains(&count) {
            return Err(refusal(format!("a domain has 1 to 4 axes, not {count}")));
        }
        Ok(Self(count as usize))
    }

    /// Replaces the entries of `values` for the axes that are left out by `filler`.
    pub(super) fn pad<T: Copy>(self, mut values: [T; 4], filler: T) -> [T; 4] {
        values[self.0..].fill(filler);
        values
    }

    pub(super) fn flags(self, flags: [u32; 4]) -> [bool; 4] {
        self.pad(flags, 0).map(|flag| flag != 0)
    }

    /// Returns the caller's `point`, with zero for each axis that is left out.
    pub(super) fn point<T: Copy + Default>(self, point: &In<'_, T>) -> Result<[T; 4]> {
        let mut padded = [T::default(); 4];
        padded[..self.0].copy_from_slice(point.slice(self.0, "point")?);
        Ok(padded)
    }
}

impl gabion_grid {
    fn convert(&self) -> Result<Grid<i64, 4>> {
        let axes = AxisCount::new(self.axis_count)?;
        let (min, shape) = (axes.pad(self.origin, 0), axes.pad(self.shape, 1));
        let max = std::array::from_fn(|axis| min[axis].saturating_add_unsigned(shape[axis]));
        let grid = Grid::over(Bounds { min, max })
            .ghosts_by_axis(axes.pad(self.ghosts, 0).map(i64::from))
            .divisions(axes.pad(self.divisions, 1))
            .periodic(axes.flags(self.periodic))
            .shared_faces(axes.flags(self.shared_faces));
        let grid = if self.has_faces_only == 0 { grid } else { grid.faces_only() };
        Ok(with(grid, given(self.block_count), Grid::blocks))
    }
}

impl From<&Cell<i64, 4>> for gabion_cell {
    fn from(&Cell { id, position, core, bounds, .. }: &Cell<i64, 4>) -> Self {
        Self {
            id: id.0,
            position,
            core_min: core.min,
            core_max: core.max,
            bounds_min: bounds.min,
            bounds_max: bounds.max,
        }
    }
}

impl gabion_cell {
    fn bounds(&self) -> Bounds<i64, 4> {
        Bounds { min: self.bounds_min, max: self.bounds_max }
    }
}

/// Fills an empty master with this rank's share of the grid's blocks. The master keeps the grid,
/// also through a checkpoint. The caller keeps `grid` and `user`.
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
        let master = master.get("master")?;
        let make = callback(make, "make")?;
        let class = &master.class;
        let grid = grid.options("grid")?.convert()?;
        let make =
            |cell: &Cell<i64, 4>| class.make("make", |block| make(&cell.into(), user, block));
        master.with(|blocks| blocks.add_grid(&grid, make).map(drop))
    })
}

/// Stores the block's place in the master's grid.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_cell(
    context: In<'_, gabion_context<'_, '_>>,
    cell: Out<'_, gabion_cell>,
) -> gabion_status {
    guard(|| cell.put("cell", || using(&context, |own| Ok((&own.cell()?).into()))))
}

/// Stores the block of `grid` whose core holds `point`, or `GABION_NO_BLOCK`. `point` has one
/// coordinate for each axis.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_grid_block_at(
    grid: In<'_, gabion_grid>,
    point: In<'_, i64>,
    block: Out<'_, u32>,
) -> gabion_status {
    let find = || {
        let grid = grid.options("grid")?;
        let point = AxisCount::new(grid.axis_count)?.point(&point)?;
        Ok(grid.convert()?.decompose()?.block_at(point).map_or(GABION_NO_BLOCK, |id| id.0))
    };
    guard(|| block.put("block", find))
}

/// Stores the length of a block's array, which has one value for each point of the cell with its
/// ghosts. The last axis runs fastest.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_cell_point_count(
    cell: In<'_, gabion_cell>,
    count: Out<'_, usize>,
) -> gabion_status {
    guard(|| count.put("count", || Ok(cell.get("cell")?.bounds().point_count())))
}

/// Stores four numbers: how far apart in a block's array the neighbours along each axis are.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_cell_strides(
    cell: In<'_, gabion_cell>,
    strides: Out<'_, usize>,
) -> gabion_status {
    guard(|| {
        strides.slice(4, "strides")?.write_copy_of_slice(&cell.get("cell")?.bounds().strides());
        Ok(())
    })
}

/// Stores where in a block's array `point` is. It has four coordinates, with 0 for each axis that
/// the grid lacks.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_cell_index_of(
    cell: In<'_, gabion_cell>,
    point: In<'_, i64>,
    index: Out<'_, usize>,
) -> gabion_status {
    let find = || {
        let bounds = cell.get("cell")?.bounds();
        let point = AxisCount(4).point(&point)?;
        if !bounds.contains(point) {
            return Err(refusal(format!("the cell has no point {point:?}")));
        }
        Ok(bounds.index_of(point))
    };
    guard(|| index.put("index", find))
}
