//! The two blocks of the master that stand for one block of the grid.

use gabion::blocks::{Assigner, BlockId, Context, Loader, Pass, Peek, Saver, Spill};
use gabion::{Result, World};

use super::forest::Forest;
use super::slab::Slab;

/// Block `2 * i` of the master is the slab of block `i` of the grid, and the next its forest.
pub(super) enum Block {
    Slab(Slab),
    Forest(Forest),
}

pub(super) fn slab_id(index: u32) -> BlockId {
    BlockId(2 * index)
}

pub(super) fn forest_id(index: u32) -> BlockId {
    BlockId(2 * index + 1)
}

pub(super) fn index_of(id: BlockId) -> u32 {
    id.0 / 2
}

pub(super) fn is_slab(peek: &Peek<'_>) -> bool {
    peek.id == slab_id(index_of(peek.id))
}

/// Gives each rank a run of the grid's blocks, and keeps each slab with its forest.
pub(super) fn assigner(world: &World, block_count: u32) -> Assigner {
    let by_index = Assigner::contiguous(block_count);
    let ranks =
        (0..block_count).filter_map(|index| by_index.rank_of(BlockId(index), world.rank_count()));
    Assigner::table(ranks.flat_map(|rank| [rank; 2]))
}

impl Block {
    pub(super) fn empty(id: BlockId) -> Self {
        if id == slab_id(index_of(id)) {
            Self::Slab(Slab::default())
        } else {
            Self::Forest(Forest::default())
        }
    }
}

impl Spill for Block {
    fn memory_bytes(&self) -> u64 {
        match self {
            Self::Slab(slab) => slab.memory_bytes(),
            Self::Forest(forest) => forest.memory_bytes(),
        }
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_value(&matches!(self, Self::Slab(_)))?;
        match self {
            Self::Slab(slab) => slab.save(out),
            Self::Forest(forest) => forest.save(out),
        }
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        if input.take_value()? {
            Slab::load(input).map(Self::Slab)
        } else {
            Forest::load(input).map(Self::Forest)
        }
    }
}

pub(super) fn on_slabs<'f>(
    work: impl Fn(&mut Slab, &mut Context<'_>) -> Result<()> + Sync + 'f,
) -> Pass<'f, Block> {
    let pass = Pass::new(move |block, link| match block {
        Block::Slab(slab) => work(slab, link),
        Block::Forest(_) => unreachable!("forests are skipped"),
    });
    pass.skip(|peek| !is_slab(peek))
}
