//! Moving blocks between ranks. A block travels as messages to itself, so a move has the flow
//! control of an exchange and stays within the budget.

use std::sync::atomic::Ordering::Relaxed;

use gabion_core::Rank;
use gabion_core::blocks::{BlockId, Link};
use gabion_core::driver::blocks::{Balancer, BlockMove};
use parking_lot::Mutex;

use super::pass::Work;
use super::spill::{Loader, Spill};
use super::{Context, Master, Pass};
use crate::collective::Call;
use crate::{Error, Result};

/// A [`BlockMove`], as it travels to the other ranks.
#[derive(serde::Serialize, serde::Deserialize)]
struct SharedMove {
    block: BlockId,
    work: u64,
    to: u32,
}

impl<B: Send + Spill> Master<B> {
    /// Moves blocks to other ranks, with their links and the messages that wait for them. Any rank
    /// may name any block. The assigner follows, and local indices change. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, and with nothing moved, if a block or a rank does not exist, or a block
    /// is sent to two ranks.
    pub fn move_blocks(&mut self, moves: impl IntoIterator<Item = (BlockId, Rank)>) -> Result<()> {
        let own = Vec::from_iter(moves.into_iter().map(|(id, rank)| (id.0, rank.0)));
        let mut moves = self.world().share(Call::Move, &own)?.concat();
        moves.sort_unstable();
        moves.dedup();
        let moves = Vec::from_iter(moves.into_iter().map(|(id, rank)| (BlockId(id), Rank(rank))));
        self.check_moves(&moves)?;
        self.guard(|this| this.carry_out(&moves))
    }

    /// Evens out the time that the ranks' blocks have spent in passes since the last call, by
    /// [moving](Self::move_blocks) few of them. Returns how many moved. *Collective.*
    pub fn balance(&mut self) -> Result<usize> {
        let slots = self.table.slots.iter();
        let work = slots.map(|slot| (slot.id, slot.work_ns.swap(0, Relaxed)));
        self.even_out(&Vec::from_iter(work))
    }

    /// Evens out the ranks as [`balance`](Self::balance) does, by the `work` that each block
    /// declares, in any unit.
    pub fn balance_by(&mut self, work: impl Fn(&B) -> u64 + Sync) -> Result<usize> {
        let all = Mutex::new(Vec::new());
        self.run([Pass::read_only(|block, link| {
            let own = (link.id(), work(block));
            all.lock().push(own);
            Ok(())
        })])?;
        self.even_out(&all.into_inner())
    }

    fn even_out(&mut self, work: &[(BlockId, u64)]) -> Result<usize> {
        let world = self.world();
        let mut moves = Vec::new();
        let load: u128 = work.iter().map(|&(_, work)| u128::from(work)).sum();
        let mut balancer = Balancer::new(world.rank(), work, world.share(Call::Balance, &load)?);
        while let Some(own) = balancer.poll_moves() {
            let pack =
                |&BlockMove { block, work, to }: &BlockMove| SharedMove { block, work, to: to.0 };
            let unpack = |SharedMove { block, work, to }| BlockMove { block, work, to: Rank(to) };
            let own = Vec::from_iter(own.iter().map(pack));
            let by_rank = world.share(Call::Balance, &own)?.into_iter();
            let round = Vec::from_iter(by_rank.map(|own| own.into_iter().map(unpack).collect()));
            balancer.handle_round(&round);
            moves.extend(round.iter().flatten().map(|one| (one.block, one.to)));
        }
        self.guard(|this| this.carry_out(&moves)).map(|()| moves.len())
    }

    fn check_moves(&self, moves: &[(BlockId, Rank)]) -> Result<()> {
        let world = self.world();
        if let Some([(id, a), (_, b)]) = moves.array_windows().find(|[a, b]| a.0 == b.0) {
            return Err(Error::Usage(format!("block {id} cannot move to both ranks {a} and {b}")));
        } else if let Some((id, rank)) = moves.iter().find(|one| one.1.0 >= world.rank_count()) {
            return Err(Error::Usage(format!("there is no rank {rank} to move block {id} to")));
        }
        let is_missing = |&id: &BlockId| {
            let rank = self.assigner.rank_of(id, world.rank_count());
            rank.is_none_or(|rank| rank == world.rank() && self.local_index(id).is_none())
        };
        let missing = moves.iter().map(|&(id, _)| id).find(is_missing).map(|id| id.0);
        let missing = world.all_reduce_pairwise(missing, Option::or)?;
        missing.map_or(Ok(()), |id| Err(Error::Usage(format!("there is no block {id} to move"))))
    }

    fn carry_out(&mut self, moves: &[(BlockId, Rank)]) -> Result<()> {
        if moves.is_empty() {
            return Ok(());
        }
        let _span = tracing::info_span!("move", rank = self.world().rank().0).entered();
        let own = self.world().rank();
        let pending = self.take_pending()?;
        for &(id, rank) in moves {
            self.assigner.reassign(id, rank);
        }
        for &(id, _) in moves.iter().filter(|(_, rank)| *rank != own) {
            let Some(local) = self.local_index(id) else { continue };
            self.send_as(id, |table, link| {
                let slot = &table.slots[local];
                let held = slot.held.lock();
                link.send(id, &[u64::from(held.sent_count), slot.work_ns.load(Relaxed)])?;
                link.send(id, slot.link.to_bytes())?;
                held.stream(&mut |piece| link.send(id, piece))
            })?;
            self.remove(local)?;
        }
        let first = self.len();
        for &(id, _) in moves.iter().filter(|(_, rank)| *rank == own) {
            if self.local_index(id).is_none() {
                self.table.push(id, Link::new());
            }
        }
        self.deliver()?;
        self.unpack(first)?;
        self.put_pending(pending, |_, _, _| {})
    }

    /// Makes the blocks from local index `first` on out of their messages.
    fn unpack(&mut self, first: usize) -> Result<()> {
        let heads = Mutex::new(Vec::new());
        let damaged = || Error::transport("a block arrived damaged");
        let store = self.router.store.clone();
        let make = |link: &mut Context<'_>| {
            let limit_bytes = link.message_bytes();
            let mut messages = link.messages()?;
            let mut next = || messages.next().ok_or_else(damaged)?;
            let counts: [u64; 2] = next()?.as_slice()?.try_into().map_err(|_| damaged())?;
            let edges = Link::from_bytes(next()?.bytes()).ok_or_else(damaged)?;
            heads.lock().push((link.local_index(), counts, edges));
            let mut piece = messages.next().transpose()?;
            let mut start = 0;
            Loader::load(&*store.load_context, limit_bytes, &mut |bytes| {
                let Some(rest) = piece.as_ref().map(|piece| &piece.bytes()[start..]) else {
                    return Ok(0);
                };
                let len = rest.len().min(bytes.len());
                bytes[..len].copy_from_slice(&rest[..len]);
                start += len;
                if len == rest.len() {
                    (piece, start) = (messages.next().transpose()?, 0);
                }
                Ok(len)
            })
        };
        let pass = Pass::of(Work::Make(&make)).scratch_bytes(|peek| peek.message_bytes);
        self.run_on(&[pass], Some(&Vec::from_iter(first as u32..self.len() as u32)))?;
        for (local, [sent_count, work_ns], link) in heads.into_inner() {
            let slot = &mut self.table.slots[local];
            (slot.link, slot.held.get_mut().sent_count) = (link, sent_count as u32);
            *slot.work_ns.get_mut() = work_ns;
        }
        Ok(())
    }
}
