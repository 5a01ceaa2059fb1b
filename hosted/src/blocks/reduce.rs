//! Reductions along the core's schedules: merge, swap, all-reduce, broadcast and all-to-all.

use gabion_core::blocks::{Pattern, Schedule, Step};
use gabion_core::driver::blocks::Envelope;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pass::Work;
use super::{Context, Master, Pass, Peek};
use crate::{Error, Result, codec};

/// Each of these is *collective*, and needs the blocks of all ranks to be those of the schedule.
/// Whatever was sent before must have been exchanged, so that it cannot mix with the reduction.
impl<B: Send> Master<B> {
    /// Runs `work` on each block for each of its steps in `pattern`, with an exchange in between.
    /// It should receive from the step's incoming blocks, and send to its outgoing ones. A block
    /// that rests in a step is not loaded.
    pub fn reduce(
        &mut self,
        pattern: Pattern,
        schedule: &Schedule,
        work: impl Fn(&mut B, &mut Context<'_>, &Step<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.begin_reduction(schedule)?;
        for round in 0..=schedule.exchange_count(pattern) {
            if round > 0 {
                self.exchange()?;
            }
            let step = |id| schedule.step(pattern, round, id);
            let pass = Pass::new(|block, link| {
                step(link.id()).map_or(Ok(()), |step| work(block, link, &step))
            });
            self.run([pass.skip(|peek| step(peek.id).is_none())])?;
        }
        Ok(())
    }

    /// Reduces one `value` of each block along the schedule. In each step, a block's value becomes
    /// that of its incoming blocks, combined from the left, and is sent on.
    pub fn reduce_values<T: Serialize + DeserializeOwned>(
        &mut self,
        pattern: Pattern,
        schedule: &Schedule,
        value: impl Fn(&mut B) -> &mut T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<()> {
        self.reduce(pattern, schedule, |block, link, step| {
            let value = value(block);
            let mut all = None;
            if step.round() > 0 {
                link.receive_values(|_, next| {
                    all = Some(match all.take() {
                        Some(before) => combine(before, next),
                        None => next,
                    });
                })?;
            }
            if let Some(all) = all {
                *value = all;
            }
            if step.outgoing().len() > 0 {
                let bytes = codec::encode(value)?;
                for to in step.outgoing() {
                    link.send(to, &bytes)?;
                }
            }
            Ok(())
        })
    }

    /// Runs `send` on every block, and delivers what it sends as an exchange does. The messages
    /// pass through the groups of a swap, without loading a block, so that each block talks to few
    /// others. That pays only on many ranks; with a radix of the block count, they go directly.
    pub fn all_to_all(
        &mut self,
        schedule: &Schedule,
        send: impl Fn(&mut B, &mut Context<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.begin_reduction(schedule)?;
        let hop_count = schedule.exchange_count(Pattern::Swap);
        let route = (hop_count > 1).then_some(schedule);
        self.run([Pass { route, ..Pass::new(send) }])?;
        self.exchange()?;
        for round in 1..hop_count {
            let relay = |link: &mut Context<'_>| {
                link.messages()?.try_for_each(|message| {
                    let message = message?;
                    let damaged = || Error::transport("a routed message has no envelope");
                    let (envelope, payload) =
                        message.bytes().split_first_chunk().ok_or_else(damaged)?;
                    let envelope = Envelope::from_bytes(envelope);
                    if round + 1 == hop_count {
                        return link.forward(envelope, payload);
                    }
                    link.send(schedule.next_hop(round, link.id(), envelope.to), message.bytes())
                })
            };
            self.run([Pass::of(Work::Mail(&relay)).skip(Peek::has_no_messages)])?;
            self.exchange()?;
        }
        Ok(())
    }

    pub(super) fn begin_reduction(&mut self, schedule: &Schedule) -> Result<()> {
        let count = self.dense_count()?;
        let expected = schedule.block_count();
        let problem = || format!("the schedule is for {expected} blocks, but there are {count}");
        if count == expected { Ok(()) } else { Err(Error::Usage(problem())) }
    }

    /// Returns the number of blocks on all ranks, once it is certain that their ids have no gap and
    /// that no message waits for an exchange. *Collective.*
    pub(super) fn dense_count(&mut self) -> Result<u32> {
        let end = self.ids().map(|id| u64::from(id.0) + 1).max().unwrap_or(0);
        let own = IdSummary { count: self.len() as u64, end, has_sent: self.table.has_sent() };
        let IdSummary { count, end, has_sent } =
            self.world().all_reduce_pairwise(own, IdSummary::merge)?;
        if has_sent {
            return Err(Error::usage("what the blocks have sent must be exchanged first"));
        }
        if count != end {
            return Err(Error::Usage(format!(
                "the blocks must be numbered from 0 without a gap, but the last of {count} is {}",
                end - 1
            )));
        }
        Ok(count as u32)
    }
}

/// What some ranks know of their blocks before a reduction.
#[derive(Serialize, serde::Deserialize)]
struct IdSummary {
    count: u64,
    /// The highest id, plus one.
    end: u64,
    /// Whether a message waits for an exchange.
    has_sent: bool,
}

impl IdSummary {
    fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            end: self.end.max(other.end),
            has_sent: self.has_sent || other.has_sent,
        }
    }
}
