//! The blocks of the master: two for each box of the grid, and the pages of a table.

use gabion::Result;
use gabion::blocks::{Context, Loader, Pass, Saver, Spill};

use super::forest::Forest;
use super::grid::{Grid, Role};
use super::slab::Slab;
use crate::job::Job;

pub(super) enum Block {
    Slab(Slab),
    Forest(Forest),
    /// Some lines of the table.
    Page(Vec<u8>),
}

impl Block {
    pub(super) fn empty(role: Role) -> Self {
        match role {
            Role::Slab(_) => Self::Slab(Slab::default()),
            Role::Forest(_) => Self::Forest(Forest::default()),
            Role::Page(_) => Self::Page(Vec::new()),
        }
    }
}

const SLAB: u8 = 0;
const FOREST: u8 = 1;
const PAGE: u8 = 2;

impl Spill for Block {
    fn memory_bytes(&self) -> u64 {
        match self {
            Self::Slab(slab) => slab.memory_bytes(),
            Self::Forest(forest) => forest.memory_bytes(),
            Self::Page(text) => text.memory_bytes(),
        }
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        match self {
            Self::Slab(slab) => out.put_value(&SLAB).and_then(|()| slab.save(out)),
            Self::Forest(forest) => out.put_value(&FOREST).and_then(|()| forest.save(out)),
            Self::Page(text) => out.put_value(&PAGE).and_then(|()| text.save(out)),
        }
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        match input.take_value()? {
            SLAB => Slab::load(input).map(Self::Slab),
            FOREST => Forest::load(input).map(Self::Forest),
            _ => Vec::load(input).map(Self::Page),
        }
    }
}

/// Creates a pass that gives `work` each slab, with the index of its box.
pub(super) fn on_slabs<'f>(
    job: &'f Job<'_>,
    grid: &'f Grid,
    work: impl Fn(u32, &mut Slab, &mut Context<'_>) -> Result<()> + Sync + 'f,
) -> Pass<'f, Block> {
    let pass = Pass::new(move |block, context| match block {
        Block::Slab(slab) => job.attempt(|| work(grid.index(context.id()), slab, context)),
        _ => unreachable!("the others are skipped"),
    });
    pass.skip(|peek| !matches!(grid.role(peek.id), Role::Slab(_)))
}
