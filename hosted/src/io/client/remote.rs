//! One rank's requests to the concentrators of other ranks: its credits, and what is unanswered.

use std::sync::Arc;

use gabion_accel::near::check_list;
use gabion_core::Rank;
use gabion_core::driver::io::{Credit, Fault, grant_bytes};
use gabion_core::io::v2::{Answer, Command};
use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;

use super::completion::Completion;
use super::subrequest::Subrequest;
use crate::Result;
use crate::io::packet::{self, Header};
use crate::transport::{Buffer, Endpoint, Pool, Role};

/// A packet is sent once it holds this much, so that the concentrator can start on it.
const BATCH_BYTES: u64 = 256 << 10;

/// A subrequest that has been paid for, and has no answer yet.
struct Outstanding {
    subrequest: Subrequest,
    /// Where the answer goes, or `None` once the caller has given up and taken its buffer back.
    completion: Option<Arc<Completion>>,
    uses_allowance: bool,
}

#[derive(Default)]
struct State {
    /// The requests that have no answer yet, by id.
    outstanding: Vec<Option<Outstanding>>,
    free_ids: Vec<u32>,
    credits: HashMap<Rank, Credit>,
    /// What may still go to each concentrator without a grant.
    allowances: HashMap<Rank, Credit>,
    ask_count: u64,
    /// The serial numbers of the grants that no thread has picked up yet.
    grants: HashSet<u64>,
}

pub(crate) struct Client {
    pool: Arc<Pool>,
    credit: Credit,
    needs_grants: bool,
    state: Mutex<State>,
}

impl Client {
    pub(crate) fn new(pool: &Arc<Pool>, credit: Credit, needs_grants: bool) -> Self {
        Self { pool: pool.clone(), credit, needs_grants, state: Mutex::default() }
    }

    /// Returns the longest transfer that one request may ask for.
    pub(crate) fn piece_bytes(&self) -> u64 {
        self.credit.piece_bytes()
    }

    /// Sends `subrequests`, which are all for one concentrator, as fast as credit allows. A read's
    /// loan must stand until it is answered or [withdrawn](Self::withdraw). Unless the caller
    /// `may_wait` for a grant, a little goes without one.
    pub(crate) fn send(
        &self,
        endpoint: &Endpoint,
        completion: &Arc<Completion>,
        may_wait: bool,
        mut subrequests: &mut [Subrequest],
    ) -> Result<()> {
        while !subrequests.is_empty() {
            let register = || {
                let count = self.register(completion, subrequests);
                (count > 0).then_some(count)
            };
            let count = endpoint.wait_as(Role::Server, register)?;
            let batch =
                &*subrequests.split_off_mut(..count).expect("no more are registered than given");
            let mut is_granted = self.needs_grants;
            if is_granted && !may_wait {
                is_granted = !self.try_spend_allowance(batch);
            }
            if is_granted {
                self.await_grant(endpoint, batch)?;
            }
            let data_offset = packet::data_offset(count, Command::wire_bytes());
            let body_bytes = data_offset + batch.iter().map(Subrequest::sent_bytes).sum::<usize>();
            let mut body = endpoint.buffer_to(batch[0].ioc, &self.pool, body_bytes);
            for (slot, subrequest) in
                body.grow(data_offset).chunks_mut(Command::wire_bytes()).zip(batch)
            {
                subrequest.command.encode(slot);
            }
            for subrequest in batch {
                // SAFETY: The caller's loans stand during this call.
                unsafe { subrequest.pack(&mut body) };
            }
            endpoint.send(batch[0].ioc, Header::Requests { count, is_granted }.on(body));
        }
        Ok(())
    }

    /// Pays for a batch that is to go without a grant, if the least of all credits covers it.
    fn try_spend_allowance(&self, batch: &[Subrequest]) -> bool {
        let State { outstanding, allowances, .. } = &mut *self.state.lock();
        let allowance = allowances.entry(batch[0].ioc).or_insert(Credit::share(0, 1));
        let mut rest = *allowance;
        for subrequest in batch {
            if !rest.try_spend(rest.cost_bytes(&subrequest.command)) {
                return false;
            }
        }
        *allowance = rest;
        for subrequest in batch {
            let own = outstanding[subrequest.command.id as usize].as_mut();
            own.expect("it has been registered, and not sent").uses_allowance = true;
        }
        true
    }

    fn await_grant(&self, endpoint: &Endpoint, batch: &[Subrequest]) -> Result<()> {
        let mut state = self.state.lock();
        state.ask_count += 1;
        let serial = state.ask_count;
        drop(state);
        let bytes = batch.iter().map(|subrequest| grant_bytes(&subrequest.command)).sum();
        endpoint.send(batch[0].ioc, Header::Ask { serial, bytes }.on(Buffer::default()));
        endpoint.wait_as(Role::Server, || self.state.lock().grants.take(&serial).map(drop))
    }

    pub(crate) fn handle_grant(&self, serial: u64) {
        self.state.lock().grants.insert(serial);
    }

    /// Pays for as many of the first subrequests as fit into one packet and the credit, and gives
    /// them ids. Returns their number.
    fn register(&self, completion: &Arc<Completion>, subrequests: &mut [Subrequest]) -> usize {
        let State { outstanding, free_ids, credits, .. } = &mut *self.state.lock();
        let credit = credits.entry(subrequests[0].ioc).or_insert(self.credit);
        let (mut count, mut bytes) = (0, 0);
        for subrequest in subrequests {
            let cost_bytes = credit.cost_bytes(&subrequest.command);
            if bytes >= BATCH_BYTES || !credit.try_spend(cost_bytes) {
                break;
            }
            let id = free_ids.pop().unwrap_or_else(|| {
                outstanding.push(None);
                outstanding.len() as u32 - 1
            });
            subrequest.command.id = id;
            outstanding[id as usize] = Some(Outstanding {
                subrequest: *subrequest,
                completion: Some(completion.clone()),
                uses_allowance: false,
            });
            count += 1;
            bytes += cost_bytes;
        }
        completion.expect(count);
        count
    }

    /// Ends the loans of all unanswered requests of `completion`.
    pub(crate) fn withdraw(&self, completion: &Arc<Completion>) {
        for outstanding in self.state.lock().outstanding.iter_mut().flatten() {
            if outstanding.completion.take_if(|theirs| Arc::ptr_eq(theirs, completion)).is_some() {
                completion.answer(&outstanding.subrequest.command, Err(Fault::Outage));
            }
        }
    }

    /// Takes a packet of replies.
    pub(crate) fn accept(&self, from: Rank, count: usize, body: &[u8]) -> Result<()> {
        let (headers, mut data) = packet::split::<{ Answer::wire_bytes() }>(body, count)?;
        let mut state = self.state.lock();
        for Answer { id, outcome, .. } in headers.iter().map(|slot| Answer::decode(slot)) {
            let outstanding = state.outstanding.get_mut(id as usize);
            let outstanding = outstanding.and_then(|outstanding| {
                outstanding.take_if(|outstanding| outstanding.subrequest.ioc == from)
            });
            let Outstanding { subrequest, completion, uses_allowance } =
                outstanding.ok_or_else(packet::damaged)?;
            state.free_ids.push(id);
            let refund =
                |credit: &mut Credit| credit.refund(credit.cost_bytes(&subrequest.command));
            state.credits.entry(from).and_modify(refund);
            if uses_allowance {
                state.allowances.entry(from).and_modify(refund);
            }
            // A read that was refused on arrival comes alone, and without bytes.
            let returned = subrequest.unpack(outcome, &mut data);
            let Some(completion) = completion else { continue };
            let outcome = outcome.and_then(|value| {
                let [bytes, list] = returned.ok_or(Fault::Unknown)?;
                if !bytes.is_empty() {
                    // SAFETY: This loan is exclusive, and has been neither answered nor withdrawn.
                    let target = unsafe { subrequest.loan.target() };
                    let copy = target[..bytes.len()].write_copy_of_slice(bytes);
                    if !list.is_empty() {
                        check_list(subrequest.command.offset, copy, list)?;
                    }
                }
                Ok(value)
            });
            completion.answer(&subrequest.command, outcome);
        }
        Ok(())
    }
}
