//! The workloads of `bench blocks`. Their arithmetic is that of the DIY peer, so the checksums
//! agree.

use std::sync::LazyLock;

use gabion::blocks::{
    BlockId, Context, Loader, Master, Pattern, Progress, Saver, Schedule, Spill, Step,
};

use gabion::{Error, Result};
use gabion_accel::Kernels;

use super::mix;

pub(super) struct Setup {
    pub(super) block_count: u32,
    pub(super) round_count: u64,
    /// The words of `--bytes`.
    pub(super) len: usize,
    /// The width of the cube of blocks, if they have neighbours.
    pub(super) side: u32,
    pub(super) neighbor_count: usize,
}

pub(super) struct Block {
    pub(super) sum: u64,
    pub(super) words: Vec<u64>,
}

/// For each block of this rank, memory that stands in for its messages.
pub(super) type Copies = [parking_lot::Mutex<Vec<u64>>];

fn seed(id: BlockId, index: usize) -> u64 {
    mix((u64::from(id.0) << 32) + index as u64)
}

/// Runs a loop with the processor's widest vectors. The peer is built with `-march=native`.
#[inline(always)]
fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    static KERNELS: LazyLock<Kernels> = LazyLock::new(Kernels::best);
    KERNELS.vectorize(work)
}

#[inline]
pub(super) fn digest(words: &[u64]) -> u64 {
    /// A shorter loop is over before the call to wider vectors has paid.
    const MIN_VECTORIZED_LEN: usize = 256;
    #[inline(always)]
    fn sum(words: &[u64]) -> u64 {
        words.iter().zip(0..).fold(0, |sum, (word, index): (_, u64)| sum.wrapping_add(word ^ index))
    }
    if words.len() < MIN_VECTORIZED_LEN {
        return sum(words);
    }
    vectorized(
        #[inline(always)]
        || sum(words),
    )
}

/// Fills `words` with `sum` mixed with each one's index, which starts at `first`.
fn count(words: &mut [u64], sum: u64, first: usize) {
    vectorized(
        #[inline(always)]
        || words.iter_mut().zip(first as u64..).for_each(|(word, index)| *word = sum ^ index),
    );
}

fn add_to(sums: &mut [u64], terms: &[u64]) {
    vectorized(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = sum.wrapping_add(*term)),
    );
}

fn add(sums: &mut [u64], left: &[u64], right: &[u64]) {
    let terms = left.iter().zip(right);
    vectorized(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, (a, b))| *sum = a.wrapping_add(*b)),
    );
}

impl Block {
    pub(super) fn new(id: BlockId, len: usize) -> Self {
        Self { sum: mix(id.0.into()), words: (0..len).map(|index| seed(id, index)).collect() }
    }

    fn take_in(&mut self, from: BlockId, face: &[u64]) {
        self.sum = self.sum.wrapping_add(mix(digest(face).wrapping_add(from.0.into())));
    }

    /// Ends a round, by adding the new sum to every `stride`-th word.
    fn stir(&mut self, stride: usize) {
        self.sum = mix(self.sum);
        let add = |word: &mut u64| *word = word.wrapping_add(self.sum);
        match stride {
            1 => self.words.iter_mut().for_each(add),
            _ => self.words.iter_mut().step_by(stride).for_each(add),
        }
    }

    pub(super) fn absorb(&mut self, context: &mut Context<'_>, stride: usize) -> Result<()> {
        context.receive(|from, face| self.take_in(from.block(), face))?;
        self.stir(stride);
        Ok(())
    }
}

impl Spill for Block {
    fn memory_bytes(&self) -> u64 {
        self.words.memory_bytes()
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        out.put_value(&self.sum).and_then(|()| out.put_slice(&self.words))
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Ok(Self { sum: input.take_value()?, words: input.take_vec()? })
    }
}

pub(super) fn send_faces(block: &Block, context: &mut Context<'_>, face_len: usize) -> Result<()> {
    let mut faces = context.neighbors().iter().zip(block.words.chunks(face_len));
    faces.try_for_each(|(&to, face)| context.send(to, face))
}

impl Setup {
    /// Returns the rounds and `extra_count` more, as steps.
    pub(super) fn step_count(&self, extra_count: u64) -> Result<u32> {
        let too_many = |_| Error::Usage("--rounds is too large for this workload".into());
        self.round_count.saturating_add(extra_count).try_into().map_err(too_many)
    }

    /// Runs the halo workload. One pass ends a round and starts the next, so a spilled block is
    /// loaded once a round.
    pub(super) fn halo(
        &self,
        blocks: &mut Master<Block>,
        face_len: usize,
        stride: usize,
    ) -> Result<()> {
        for round in 0..=self.round_count {
            blocks.for_each(|block, context| {
                if round > 0 {
                    block.absorb(context, stride)?;
                }
                if round < self.round_count { send_faces(block, context, face_len) } else { Ok(()) }
            })?;
            if round < self.round_count {
                blocks.exchange()?;
            }
        }
        Ok(())
    }

    /// Runs the halo workload without a barrier.
    pub(super) fn iterated_halo(&self, blocks: &mut Master<Block>) -> Result<()> {
        let step_count = self.step_count(1)?;
        blocks.iterate(step_count, |block, context, step| {
            if step > 0 {
                block.absorb(context, self.len)?;
            }
            if step + 1 < step_count { send_faces(block, context, self.len) } else { Ok(()) }
        })
    }

    /// Does only what a halo must do in any runtime: copy each face, and read the copy a round
    /// later.
    pub(super) fn bare_halo(&self, blocks: &mut Master<Block>, copies: &Copies) -> Result<()> {
        (0..=self.round_count).try_for_each(|round| {
            blocks.for_each(|block, context| {
                let mut copy = copies[context.local_index()].lock();
                if round > 0 {
                    copy.chunks(self.len).for_each(|face| block.take_in(context.id(), face));
                    block.stir(self.len);
                }
                if round < self.round_count {
                    for (to, face) in copy.chunks_mut(self.len).zip(block.words.chunks(self.len)) {
                        to.copy_from_slice(face);
                    }
                }
                Ok(())
            })
        })
    }

    /// Does only what a swap must do in any runtime: add a copy to the own part, and copy half of
    /// that.
    pub(super) fn bare_swap(&self, blocks: &mut Master<Block>, copies: &Copies) -> Result<()> {
        let last = self.block_count.ilog2();
        (0..self.round_count).flat_map(|_| 0..=last).try_for_each(|round| {
            blocks.for_each(|Block { sum, words }, context| {
                let mut copy = copies[context.local_index()].lock();
                let part = &mut words[..self.len >> round];
                match (round, *sum) {
                    (0, sum) => count(part, sum, 0),
                    _ => add_to(part, &copy),
                }
                let half = part.len() / 2;
                if round == last {
                    *sum = mix(sum.wrapping_add(digest(part)))
                } else {
                    copy[..half].copy_from_slice(&part[half..])
                }
                Ok(())
            })
        })
    }

    pub(super) fn all_to_all(&self, blocks: &mut Master<Block>) -> Result<()> {
        let direct = Schedule::new(self.block_count, self.block_count);
        for round in 0..self.round_count {
            blocks.all_to_all(&direct, |block, context| {
                if round > 0 {
                    block.absorb(context, self.len)?;
                }
                (0..)
                    .zip(block.words.chunks(self.len))
                    .try_for_each(|(to, face)| context.send(BlockId(to), face))
            })?;
        }
        blocks.for_each(|block, context| block.absorb(context, self.len))
    }

    pub(super) fn swap_reduce(&self, blocks: &mut Master<Block>) -> Result<()> {
        let schedule = Schedule::new(self.block_count, 2).distant_first();
        let step = |block: &mut Block, context: &mut Context<'_>, step: &Step<'_>| {
            self.swap(block, context, step)
        };
        (0..self.round_count)
            .try_for_each(|_| blocks.iterate_reduction(Pattern::Swap, &schedule, step))
    }

    /// Takes one step of a swap. The half that leaves is computed straight into its message.
    fn swap(&self, block: &mut Block, context: &mut Context<'_>, step: &Step<'_>) -> Result<()> {
        let message = context.messages()?.next().transpose()?;
        let part = step.part(self.len);
        let sum = block.sum;
        let theirs: Option<&[u64]> =
            message.as_ref().map(|message| message.as_slice()).transpose()?;
        let own = context.id();
        for (to, half) in
            step.portions(self.len).chain(step.is_last().then_some((own, part.clone())))
        {
            let theirs = theirs.map(|theirs| &theirs[half.start - part.start..]);
            let ours = &mut block.words[half.clone()];
            match theirs {
                None if to == own => count(ours, sum, half.start),
                None => context.send_with(to, half.len(), |out| count(out, sum, half.start))?,
                Some(theirs) if to == own => add_to(ours, theirs),
                Some(theirs) => context.send_with(to, half.len(), |out| add(out, ours, theirs))?,
            }
        }
        if step.is_last() {
            block.sum = mix(sum.wrapping_add(digest(&block.words[part])));
        }
        Ok(())
    }

    /// Runs the workload of tokens. A token is a value and the hops that it has left. A block's one
    /// word says that it has begun.
    pub(super) fn tokens(&self, blocks: &mut Master<Block>) -> Result<()> {
        thread_local!(static LEAVING: std::cell::RefCell<[Vec<[u64; 2]>; 6]> = Default::default());
        blocks.iexchange(|block, context| {
            LEAVING.with_borrow_mut(|leaving| {
                let id = context.id();
                let mut sum = block.sum;
                let mut visit = |tokens: &[[u64; 2]]| {
                    for &[value, hop_count] in tokens {
                        let value = mix(value.wrapping_add(id.0.into()));
                        sum = sum.wrapping_add(value);
                        if hop_count > 0 {
                            leaving[(value % 6) as usize].push([value, hop_count - 1]);
                        }
                    }
                };
                if block.words.is_empty() {
                    block.words.push(0);
                    visit(&Vec::from_iter(
                        (0..self.len / 2).map(|i| [seed(id, i), self.round_count]),
                    ));
                }
                context.receive(|_, tokens| visit(tokens))?;
                block.sum = sum;
                for (&to, tokens) in
                    context.neighbors().iter().zip(leaving).filter(|(_, all)| !all.is_empty())
                {
                    context.send(to, &*tokens)?;
                    tokens.clear();
                }
                Ok(Progress::Idle)
            })
        })
    }
}
