//! A closure to run on every block, with what the master should know before it loads one.

use std::fmt;

use gabion_core::blocks::{BlockId, Link, Schedule};

use super::Context;
use crate::Result;

pub(super) type Change<'f, B> = dyn Fn(&mut B, &mut Context<'_>) -> Result<()> + Sync + 'f;
pub(super) type Make<'f, B> = dyn Fn(&mut Context<'_>) -> Result<B> + Sync + 'f;
type Question<'f, T> = Box<dyn Fn(&Peek<'_>) -> T + Sync + 'f>;

pub(super) enum Work<'f, B> {
    Change(Box<Change<'f, B>>),
    /// A change that is not boxed, so that a plain `for_each` allocates nothing.
    ChangeBorrowed(&'f Change<'f, B>),
    /// Fills the slots that have no block yet.
    Make(&'f Make<'f, B>),
    /// Only reads and sends messages, so no block is loaded. It runs alone.
    Mail(&'f Make<'f, ()>),
}

/// A pass that is deferred until [`Master::run`](super::Master::run).
///
/// ```
/// # use gabion::blocks::{Link, Master, Pass, Peek, Tally};
/// # let world = gabion::World::from_env()?;
/// # let mut blocks = Master::builder(&world).resident_blocks(1).build()?;
/// # blocks.add_all(3, |_| Link::new(), |_| Ok(vec![1.0f64; 4]))?;
/// let total = Tally::new();
/// blocks.run([
///     Pass::new(|block: &mut Vec<f64>, context| {
///         context.receive(|_, more| block.extend_from_slice(more))
///     })
///     .skip(Peek::has_no_messages),
///     Pass::read_only(|block: &Vec<f64>, context| {
///         total.add(context.id(), block.len());
///         Ok(())
///     }),
/// ])?;
/// assert_eq!(total.all_reduce(&world, |a, b| a + b)?, Some(12));
/// # Ok::<(), gabion::Error>(())
/// ```
#[must_use = "a pass does nothing until it is given to `Master::run`"]
pub struct Pass<'f, B> {
    pub(super) work: Work<'f, B>,
    /// Whether a spilled copy of the block is still good afterwards.
    pub(super) is_read_only: bool,
    /// Whether one block's messages to another must travel in order, because no exchange sorts
    /// them.
    pub(super) keeps_order: bool,
    /// Makes each message start along the groups of an all-to-all.
    pub(super) route: Option<&'f Schedule>,
    pub(super) skip: Option<Question<'f, bool>>,
    pub(super) scratch_bytes: Option<Question<'f, u64>>,
}

impl<'f, B> Pass<'f, B> {
    /// Creates a pass that may change its blocks.
    pub fn new(work: impl Fn(&mut B, &mut Context<'_>) -> Result<()> + Sync + 'f) -> Self {
        Self::of(Work::Change(Box::new(work)))
    }

    /// Creates a pass that leaves its blocks as they are, so that a spilled one is not written
    /// again. A change through interior mutability may be lost.
    pub fn read_only(work: impl Fn(&B, &mut Context<'_>) -> Result<()> + Sync + 'f) -> Self {
        Self::unchanging(move |block, link| work(block, link))
    }

    /// Creates a pass that leaves its blocks as they are, for work that reaches into a block
    /// through a caller's `&mut` accessor.
    pub(super) fn unchanging(
        work: impl Fn(&mut B, &mut Context<'_>) -> Result<()> + Sync + 'f,
    ) -> Self {
        Self { is_read_only: true, ..Self::new(work) }
    }

    pub(super) fn of(work: Work<'f, B>) -> Self {
        Self {
            work,
            is_read_only: false,
            keeps_order: false,
            route: None,
            skip: None,
            scratch_bytes: None,
        }
    }

    /// Leaves out, and does not load, the blocks for which `skip` is true. Among passes that run
    /// together, it sees a block as it was before the first.
    pub fn skip(self, skip: impl Fn(&Peek<'_>) -> bool + Sync + 'f) -> Self {
        Self { skip: Some(Box::new(skip)), ..self }
    }

    /// Says how much memory the closure needs on a block beyond the block's present size. That
    /// much of the budget is set aside first, and fewer blocks run at once if need be. Without it,
    /// a block's growth is counted only when the closure returns.
    pub fn scratch_bytes(self, bytes: impl Fn(&Peek<'_>) -> u64 + Sync + 'f) -> Self {
        Self { scratch_bytes: Some(Box::new(bytes)), ..self }
    }
}

impl<B> fmt::Debug for Pass<'_, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pass").finish_non_exhaustive()
    }
}

/// What is known of a block without loading it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Peek<'a> {
    /// The block's global id.
    pub id: BlockId,
    /// The block's index on this rank.
    pub local_index: usize,
    /// The block's link.
    pub link: &'a Link,
    /// The block's [size](super::Spill::memory_bytes) when it last ran, or zero if the master never
    /// spills.
    pub block_bytes: u64,
    /// The number of messages that wait for the block.
    pub message_count: usize,
    /// The size of those messages, with up to 31 bytes of framing for each.
    pub message_bytes: u64,
}

impl Peek<'_> {
    /// Returns whether no message waits for the block: the usual reason to [skip](Pass::skip) it.
    pub fn has_no_messages(peek: &Peek<'_>) -> bool {
        peek.message_count == 0
    }
}
