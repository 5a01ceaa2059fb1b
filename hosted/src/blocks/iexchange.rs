//! Work without rounds.
//!
//! A rank sweeps over those of its blocks that have messages or more to do, and between sweeps it
//! takes whatever has arrived. It waits for no other rank until it has nothing left. The whole is
//! one round of the exchange, so it has the same flow control and spills in the same way.

use parking_lot::Mutex;

use super::mail::Router;
use super::pass::Work;
use super::{Context, Master, Pass};
use crate::collective::{Call, Wave};
use crate::{Error, Result, World};

/// What a block says after its turn in [`Master::iexchange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The block has nothing to do until a message comes.
    Idle,
    /// The block wants another turn, with or without a message.
    Busy,
}

impl<B: Send> Master<B> {
    /// Runs `work` on every block, and again whenever it has messages or is [`Progress::Busy`],
    /// until all blocks of all ranks are idle and no message is under way. *Collective.*
    ///
    /// Messages need no exchange. Those of one sender arrive in order, but how they fall into turns
    /// depends on timing. `work` also gets what earlier passes sent, or did not take.
    ///
    /// # Errors
    /// If `work` fails or panics, or leaves a block's messages untaken.
    pub fn iexchange(
        &mut self,
        work: impl Fn(&mut B, &mut Context<'_>) -> Result<Progress> + Sync,
    ) -> Result<()> {
        let _span = tracing::info_span!("iexchange", rank = self.world().rank().0).entered();
        let busy = Mutex::new(Vec::new());
        let turn = |block: &mut B, link: &mut Context<'_>| {
            if work(block, link)? == Progress::Busy {
                busy.lock().push(link.local_index() as u32);
            }
            if link.has_messages() {
                return Err(Error::Usage(format!("block {} did not take its messages", link.id())));
            }
            Ok(())
        };
        let passes = [Pass { keeps_order: true, ..Pass::of(Work::ChangeBorrowed(&turn)) }];
        self.guard(|this| {
            let world = this.world().clone();
            let router = this.router.clone();
            let endpoint = world.endpoint();
            let mut due = Vec::from_iter(0..this.len() as u32);
            let mut wave = None;
            loop {
                this.run_on(&passes, Some(&due))?;
                due.clear();
                due.append(&mut busy.lock());
                endpoint.progress();
                let is_over = await_work(&world, &router, &mut wave, due.is_empty())?;
                let inbox = this.table.inbox.get_mut();
                inbox.refill(&world, &this.table.locals, |queue| {
                    if is_over {
                        router.start_next_round(queue)
                    } else {
                        router.take_arrivals(queue)
                    }
                })?;
                if is_over {
                    this.table.start_round();
                    return Ok(());
                }
                due.extend_from_slice(inbox.addressed());
                due.sort_unstable();
                due.dedup();
            }
        })
    }
}

/// Votes in waves until the rank has something to do, or all work has ended. Returns whether all
/// work has ended.
fn await_work<'a>(
    world: &'a World,
    router: &Router,
    wave: &mut Option<Wave<'a>>,
    are_idle: bool,
) -> Result<bool> {
    let endpoint = world.endpoint();
    let poll = |wave: &mut Option<Wave<'a>>| loop {
        if let Some(was_disturbed) = router.poll_vote(are_idle) {
            let (call, object) = (Call::Iexchange, router.channel.0);
            *wave = Some(world.team().start_wave(endpoint, call, object, was_disturbed)?);
        }
        let outcome = wave.as_mut().map_or(Ok(None), Wave::poll)?;
        let Some(was_any_disturbed) = outcome else {
            return Ok::<_, Error>((!are_idle || router.has_arrivals()).then_some(false));
        };
        *wave = None;
        if router.handle_wave(was_any_disturbed) {
            return Ok(Some(true));
        }
    };
    let probe_time = |wave: &Option<Wave<'_>>| wave.as_ref()?.probe_time;
    loop {
        // The wait starts anew whenever the wave wants another alarm.
        let alarm = probe_time(wave);
        let outcome = endpoint.wait_until(alarm, || match poll(wave) {
            Ok(None) if probe_time(wave) == alarm => None,
            outcome => Some(outcome),
        })?;
        if let Some(is_over) = outcome.transpose()?.flatten() {
            return Ok(is_over);
        }
    }
}
