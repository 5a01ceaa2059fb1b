//! Sorting the items of all blocks.

use std::ffi::{c_int, c_void};

use gabion::Result;
use gabion::blocks::Master;

use super::array::gabion_field;
use super::block::Block;
use super::items::{Rearrangement, gabion_resize_fn, rearrange};
use super::master::gabion_master;
use crate::argument::{In, Opaque, callback};
use crate::status::{gabion_status, guard};

/// Compares two items as for `qsort`. It borrows both, and they are aligned to 8 bytes.
pub type gabion_compare_fn =
    Option<extern "C" fn(a: *const c_void, b: *const c_void, user: Opaque) -> c_int>;

struct Sort {
    compare: extern "C" fn(*const c_void, *const c_void, Opaque) -> c_int,
    user: Opaque,
}

impl Rearrangement for Sort {
    type Outcome = ();

    fn run<const N: usize>(self, blocks: &mut Master<Block>) -> Result<()> {
        let Self { compare, user } = self;
        let order = |a: &[u64; N], b: &[u64; N]| {
            compare(a.as_ptr().cast(), b.as_ptr().cast(), user).cmp(&0)
        };
        blocks.sort_by(|block| block.items.typed(), order)
    }
}

/// Sorts the `items` of all blocks, so that each block has about as many, in order, and none that
/// belongs after those of the next block. Equal items keep their order. The blocks' ids must be 0
/// to some number. `resize` and `compare` get the `user` of `items`, which the caller keeps.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_sort(
    master: In<'_, gabion_master>,
    items: In<'_, gabion_field>,
    resize: gabion_resize_fn,
    compare: gabion_compare_fn,
) -> gabion_status {
    guard(|| {
        let items = *items.get("items")?;
        let compare = callback(compare, "compare")?;
        rearrange(master.get("master")?, items, resize, Sort { compare, user: items.user })
    })
}
