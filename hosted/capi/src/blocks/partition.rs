//! K-d trees of points. The axes that the caller leaves out have no width.

use std::ffi::c_void;

use gabion::Result;
use gabion::blocks::{BlockId, Bounds, KdTree, Master, Partition};

use super::array::gabion_field;
use super::block::Block;
use super::grid::{AxisCount, GABION_NO_BLOCK};
use super::items::{Rearrangement, gabion_resize_fn, rearrange};
use super::master::gabion_master;
use super::real_grid::gabion_box;
use crate::argument::{Growable, In, Opaque, Out, Owned, callback, given, refusal, with};
use crate::status::{gabion_status, guard};

/// The boxes into which a partition has cut its domain.
pub struct gabion_tree {
    tree: KdTree<4>,
    axes: AxisCount,
}

/// How a domain is cut into a k-d tree.
#[repr(C)]
pub struct gabion_partition {
    /// The `sizeof` this struct.
    pub size: usize,
    /// The box that holds all points.
    pub domain: gabion_box,
    /// Each block is linked to all within this width. Default: to those that it touches.
    pub ghost_width: f64,
    /// Where it is not 0, the two ends of the axis are joined.
    pub periodic: [u32; 4],
    /// The number of axes, from 1 to 4. Later entries of the arrays are not read.
    pub axis_count: u32,
    /// The bins of the histograms that find a cut. Default: 256.
    pub bin_count: u32,
    /// If not 0, each cut is found in one look at about this many points, and by no histogram.
    pub sample_count: u64,
}

// SAFETY: It holds only numbers, and has no padding at its end.
unsafe impl Growable for gabion_partition {}

/// Stores one coordinate of the lent `point` for each axis. The point is aligned to 8 bytes.
pub type gabion_position_fn =
    Option<extern "C" fn(point: *const c_void, user: Opaque, position: *mut f64)>;

struct Cutting {
    partition: Partition<4>,
    axes: AxisCount,
    position: extern "C" fn(*const c_void, Opaque, *mut f64),
    user: Opaque,
}

impl gabion_partition {
    fn convert(&self, axes: AxisCount) -> Partition<4> {
        let min = axes.pad(self.domain.min, 0.0);
        let max = axes.pad(self.domain.max, 0.0);
        let partition = Partition::over(Bounds { min, max })
            .periodic(axes.flags(self.periodic))
            .ghosts(self.ghost_width);
        let partition = with(partition, given(self.bin_count), Partition::histogram);
        let sample_count = u32::try_from(self.sample_count).unwrap_or(u32::MAX);
        with(partition, given(sample_count), Partition::sampling)
    }
}

impl Rearrangement for Cutting {
    type Outcome = gabion_tree;

    fn run<const N: usize>(self, blocks: &mut Master<Block>) -> Result<gabion_tree> {
        let Self { partition, axes, position, user } = self;
        let position_of = |point: &[u64; N]| {
            let mut coordinates = [0.0; 4];
            position(point.as_ptr().cast(), user, coordinates.as_mut_ptr());
            axes.pad(coordinates, 0.0)
        };
        let tree = blocks.partition(&partition, |block| block.items.typed(), position_of)?;
        Ok(gabion_tree { tree, axes })
    }
}

/// Moves the `points` of all blocks so that each block has about as many, in a box of its own, and
/// links the blocks anew. Their ids must be 0 to some number. If a point lies outside the domain,
/// none moves. `resize` and `position` get the `user` of `points`. The caller keeps `partition` and
/// `points`, and owns `*tree` until `gabion_tree_free`.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_partition(
    master: In<'_, gabion_master>,
    partition: In<'_, gabion_partition>,
    points: In<'_, gabion_field>,
    resize: gabion_resize_fn,
    position: gabion_position_fn,
    tree: Out<'_, *mut gabion_tree>,
) -> gabion_status {
    let cut = || {
        let partition = partition.options("partition")?;
        let points = *points.get("points")?;
        let axes = AxisCount::new(partition.axis_count)?;
        let position = callback(position, "position")?;
        let work =
            Cutting { partition: partition.convert(axes), axes, position, user: points.user };
        rearrange(master.get("master")?, points, resize, work)
    };
    guard(|| tree.create("tree", cut))
}

/// Stores the box of `block`.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_tree_box(
    tree: In<'_, gabion_tree>,
    block: u32,
    core: Out<'_, gabion_box>,
) -> gabion_status {
    let find = || {
        let tree = &tree.get("tree")?.tree;
        if block >= tree.block_count() {
            return Err(refusal(format!("the tree has no block {block}")));
        }
        Ok(tree.bounds(BlockId(block)).into())
    };
    guard(|| core.put("core", find))
}

/// Stores the block whose box holds `point`, or `GABION_NO_BLOCK`. `point` has one coordinate for
/// each axis.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_tree_block_at(
    tree: In<'_, gabion_tree>,
    point: In<'_, f64>,
    block: Out<'_, u32>,
) -> gabion_status {
    let find = || {
        let gabion_tree { tree, axes } = tree.get("tree")?;
        Ok(tree.block_at(axes.point(&point)?).map_or(GABION_NO_BLOCK, |id| id.0))
    };
    guard(|| block.put("block", find))
}

/// Frees `tree`.
///
/// Any thread may call it, once no other uses the tree.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_tree_free(tree: Owned<gabion_tree>) -> gabion_status {
    guard(|| tree.take("tree").map(drop))
}
