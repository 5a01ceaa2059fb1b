//! One rank's requests to the concentrators of other ranks: its credits, and what is unanswered.

use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::io::{Credit, Fault, Kind, Reply, Request, grant_bytes};
use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;

use super::completion::{Completion, Loan};
use super::packet::{self, Label};
use crate::Result;
use crate::transport::{Buffer, Endpoint, Pool, Role};

/// A packet is sent once it holds this much, so that the concentrator can start on it.
const BATCH_BYTES: u64 = 256 << 10;

/// One request, and the concentrator that it is for.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub(super) ioc: Rank,
    pub(super) request: Request,
    pub(super) loan: Loan,
}

struct Pending {
    piece: Piece,
    /// `None` once the caller has given up, and taken its buffer back.
    completion: Option<Arc<Completion>>,
    uses_allowance: bool,
}

#[derive(Default)]
struct State {
    /// By request id.
    pending: Vec<Option<Pending>>,
    free_ids: Vec<u32>,
    credits: HashMap<Rank, Credit>,
    /// What may still go to each concentrator without a grant.
    allowances: HashMap<Rank, Credit>,
    ask_count: u64,
    /// The serial numbers of the grants that no thread has picked up yet.
    grants: HashSet<u64>,
}

pub(super) struct Client {
    pool: Arc<Pool>,
    credit: Credit,
    needs_grants: bool,
    state: Mutex<State>,
}

impl Client {
    pub(super) fn new(pool: &Arc<Pool>, credit: Credit, needs_grants: bool) -> Self {
        Self { pool: pool.clone(), credit, needs_grants, state: Mutex::default() }
    }

    /// The longest transfer that one request may ask for.
    pub(super) fn piece_bytes(&self) -> u64 {
        self.credit.piece_bytes()
    }

    /// Sends `pieces`, which are all for one concentrator, as fast as credit allows. A read's loan
    /// must stand until it is answered or [withdrawn](Self::withdraw). Unless the caller `may_wait`
    /// for a grant, a little goes without one.
    pub(super) fn send(
        &self,
        endpoint: &Endpoint,
        completion: &Arc<Completion>,
        may_wait: bool,
        mut pieces: &mut [Piece],
    ) -> Result<()> {
        while !pieces.is_empty() {
            let register = || Some(self.register(completion, pieces)).filter(|&count| count > 0);
            let count = endpoint.wait_as(Role::Server, register)?;
            let batch = &*pieces.split_off_mut(..count).expect("no more are registered than given");
            let is_granted = self.needs_grants && (may_wait || !self.try_spend_allowance(batch));
            if is_granted {
                self.await_grant(endpoint, batch)?;
            }
            let writes = batch.iter().filter(|piece| piece.request.kind() == Kind::Write);
            let write_bytes: usize = writes.clone().map(|piece| piece.loan.len()).sum();
            let data_offset = packet::data_offset(count, Request::WIRE_BYTES);
            let mut body = endpoint.buffer_to(batch[0].ioc, &self.pool, data_offset + write_bytes);
            batch.iter().for_each(|piece| body.extend(&piece.request.encode()));
            body.grow(data_offset - body.len());
            // SAFETY: The caller's loans stand during this call.
            writes.for_each(|piece| body.extend(unsafe { piece.loan.bytes() }));
            endpoint.send(batch[0].ioc, Label::Requests { count, is_granted }.on(body));
        }
        Ok(())
    }

    /// Pays for a batch that is to go without a grant, if the least of all credits covers it.
    fn try_spend_allowance(&self, batch: &[Piece]) -> bool {
        let State { pending, allowances, .. } = &mut *self.state.lock();
        let allowance = allowances.entry(batch[0].ioc).or_insert(Credit::share(0, 1));
        let mut rest = *allowance;
        if !batch.iter().all(|piece| rest.try_spend(piece.request.transfer_bytes())) {
            return false;
        }
        *allowance = rest;
        for piece in batch {
            let own = pending[piece.request.id() as usize].as_mut();
            own.expect("it has been registered, and not sent").uses_allowance = true;
        }
        true
    }

    fn await_grant(&self, endpoint: &Endpoint, batch: &[Piece]) -> Result<()> {
        let mut state = self.state.lock();
        state.ask_count += 1;
        let serial = state.ask_count;
        drop(state);
        let bytes = batch.iter().map(|piece| grant_bytes(&piece.request)).sum();
        endpoint.send(batch[0].ioc, Label::Ask { serial, bytes }.on(Buffer::default()));
        endpoint.wait_as(Role::Server, || self.state.lock().grants.take(&serial).map(drop))
    }

    pub(super) fn handle_grant(&self, serial: u64) {
        self.state.lock().grants.insert(serial);
    }

    /// Pays for and names the first pieces, and says how many.
    fn register(&self, completion: &Arc<Completion>, pieces: &mut [Piece]) -> usize {
        let State { pending, free_ids, credits, .. } = &mut *self.state.lock();
        let credit = credits.entry(pieces[0].ioc).or_insert(self.credit);
        let (mut count, mut bytes) = (0, 0);
        for piece in pieces {
            if bytes >= BATCH_BYTES || !credit.try_spend(piece.request.transfer_bytes()) {
                break;
            }
            let id = free_ids.pop().unwrap_or_else(|| {
                pending.push(None);
                pending.len() as u32 - 1
            });
            piece.request = piece.request.with_id(id);
            pending[id as usize] = Some(Pending {
                piece: *piece,
                completion: Some(completion.clone()),
                uses_allowance: false,
            });
            (count, bytes) = (count + 1, bytes + piece.request.transfer_bytes());
        }
        completion.expect(count);
        count
    }

    /// Ends the loans of all unanswered requests of `completion`.
    pub(super) fn withdraw(&self, completion: &Arc<Completion>) {
        for pending in self.state.lock().pending.iter_mut().flatten() {
            if pending.completion.take_if(|theirs| Arc::ptr_eq(theirs, completion)).is_some() {
                completion.answer(&pending.piece.request, Err(Fault::Outage));
            }
        }
    }

    /// Takes a packet of replies.
    pub(super) fn accept(&self, from: Rank, count: usize, body: &[u8]) -> Result<()> {
        let (headers, mut data) = packet::split(body, count)?;
        let mut state = self.state.lock();
        for Reply { id, outcome } in headers.iter().map(Reply::decode) {
            let pending = state.pending.get_mut(id as usize);
            let pending =
                pending.and_then(|pending| pending.take_if(|pending| pending.piece.ioc == from));
            let Pending { piece: Piece { request, loan, .. }, completion, uses_allowance } =
                pending.ok_or_else(packet::damaged)?;
            state.free_ids.push(id);
            let refund = |credit: &mut Credit| credit.refund(request.transfer_bytes());
            state.credits.entry(from).and_modify(refund);
            if uses_allowance {
                state.allowances.entry(from).and_modify(refund);
            }
            // A read that was refused on arrival comes alone, and without bytes.
            let read = (request.kind() == Kind::Read).then(|| data.split_off(..loan.len()));
            let Some(completion) = completion else { continue };
            let outcome = match (outcome, read) {
                (Ok(_), Some(None)) => Err(Fault::Unknown),
                (Ok(_), Some(Some(bytes))) => {
                    // SAFETY: A read's loan is exclusive, and has been neither answered nor withdrawn.
                    unsafe { loan.target() }.write_copy_of_slice(bytes);
                    outcome
                }
                _ => outcome,
            };
            completion.answer(&request, outcome);
        }
        Ok(())
    }
}
