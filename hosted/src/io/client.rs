//! One rank's requests to the concentrators of other ranks: its credits, and what is unanswered.

use std::sync::Arc;

use gabion_accel::near::{check_list, fill_list};
use gabion_core::Rank;
use gabion_core::io::v2::{Answer, Command, Operation};
use gabion_core::io::{Credit, Fault, grant_bytes};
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
    pub(super) command: Command,
    /// The bytes of a transfer, or the room for a result.
    pub(super) loan: Loan,
    /// The arguments of work near storage.
    pub(super) arguments: Loan,
}

impl Piece {
    /// The room that it takes in a packet, besides its command.
    fn sent_bytes(&self) -> usize {
        let Command { operation, .. } = self.command;
        let data_bytes = if operation.sends_data() { self.loan.len() } else { 0 };
        data_bytes + if operation.sends_extra() { packet::extra_bytes(&self.command) } else { 0 }
    }

    /// Appends what it sends to `body`.
    ///
    /// # Safety
    /// Its loans must stand.
    unsafe fn pack(&self, body: &mut Buffer) {
        let Self { command, loan, arguments, .. } = self;
        if command.operation.sends_data() {
            // SAFETY: The caller's promise.
            body.extend(unsafe { loan.bytes() });
        }
        if command.operation.sends_extra() && command.extra.bytes > 0 {
            let extra =
                &mut body.grow(packet::extra_bytes(command))[..command.extra.bytes as usize];
            // SAFETY: The caller's promise.
            unsafe {
                match command.operation {
                    Operation::Write => fill_list(command.offset, loan.bytes(), extra),
                    _ => extra.copy_from_slice(arguments.bytes()),
                }
            }
        }
    }

    /// Splits what it returns off the front of `rest`: its data, and its list of checksums.
    fn unpack<'a>(
        &self,
        outcome: Result<u64, Fault>,
        rest: &mut &'a [u8],
    ) -> Option<[&'a [u8]; 2]> {
        match (self.command.operation, outcome) {
            (Operation::Read, _) => {
                let data = rest.split_off(..self.loan.len())?;
                let list = rest.split_off(..packet::extra_bytes(&self.command))?;
                Some([data, &list[..self.command.extra.bytes as usize]])
            }
            (operation, Ok(len)) if operation.is_long() && self.loan.len() > 0 => {
                let result = rest.split_off(..len as usize)?;
                (result.len() <= self.loan.len()).then_some([result, &[]])
            }
            _ => Some([&[], &[]]),
        }
    }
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
            let data_offset = packet::data_offset(count, Command::wire_bytes());
            let body_bytes = data_offset + batch.iter().map(Piece::sent_bytes).sum::<usize>();
            let mut body = endpoint.buffer_to(batch[0].ioc, &self.pool, body_bytes);
            for (slot, piece) in body.grow(data_offset).chunks_mut(Command::wire_bytes()).zip(batch)
            {
                piece.command.encode(slot);
            }
            for piece in batch {
                // SAFETY: The caller's loans stand during this call.
                unsafe { piece.pack(&mut body) };
            }
            endpoint.send(batch[0].ioc, Label::Requests { count, is_granted }.on(body));
        }
        Ok(())
    }

    /// Pays for a batch that is to go without a grant, if the least of all credits covers it.
    fn try_spend_allowance(&self, batch: &[Piece]) -> bool {
        let State { pending, allowances, .. } = &mut *self.state.lock();
        let allowance = allowances.entry(batch[0].ioc).or_insert(Credit::share(0, 1));
        let mut rest = *allowance;
        if !batch.iter().all(|piece| rest.try_spend(rest.cost_bytes(&piece.command))) {
            return false;
        }
        *allowance = rest;
        for piece in batch {
            let own = pending[piece.command.id as usize].as_mut();
            own.expect("it has been registered, and not sent").uses_allowance = true;
        }
        true
    }

    fn await_grant(&self, endpoint: &Endpoint, batch: &[Piece]) -> Result<()> {
        let mut state = self.state.lock();
        state.ask_count += 1;
        let serial = state.ask_count;
        drop(state);
        let bytes = batch.iter().map(|piece| grant_bytes(&piece.command)).sum();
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
            let cost_bytes = credit.cost_bytes(&piece.command);
            if bytes >= BATCH_BYTES || !credit.try_spend(cost_bytes) {
                break;
            }
            let id = free_ids.pop().unwrap_or_else(|| {
                pending.push(None);
                pending.len() as u32 - 1
            });
            piece.command.id = id;
            pending[id as usize] = Some(Pending {
                piece: *piece,
                completion: Some(completion.clone()),
                uses_allowance: false,
            });
            (count, bytes) = (count + 1, bytes + cost_bytes);
        }
        completion.expect(count);
        count
    }

    /// Ends the loans of all unanswered requests of `completion`.
    pub(super) fn withdraw(&self, completion: &Arc<Completion>) {
        for pending in self.state.lock().pending.iter_mut().flatten() {
            if pending.completion.take_if(|theirs| Arc::ptr_eq(theirs, completion)).is_some() {
                completion.answer(&pending.piece.command, Err(Fault::Outage));
            }
        }
    }

    /// Takes a packet of replies.
    pub(super) fn accept(&self, from: Rank, count: usize, body: &[u8]) -> Result<()> {
        let (headers, mut data) = packet::split::<{ Answer::wire_bytes() }>(body, count)?;
        let mut state = self.state.lock();
        for Answer { id, outcome, .. } in headers.iter().map(|slot| Answer::decode(slot)) {
            let pending = state.pending.get_mut(id as usize);
            let pending =
                pending.and_then(|pending| pending.take_if(|pending| pending.piece.ioc == from));
            let Pending { piece, completion, uses_allowance } =
                pending.ok_or_else(packet::damaged)?;
            state.free_ids.push(id);
            let refund = |credit: &mut Credit| credit.refund(credit.cost_bytes(&piece.command));
            state.credits.entry(from).and_modify(refund);
            if uses_allowance {
                state.allowances.entry(from).and_modify(refund);
            }
            // A read that was refused on arrival comes alone, and without bytes.
            let returned = piece.unpack(outcome, &mut data);
            let Some(completion) = completion else { continue };
            let outcome = outcome.and_then(|value| {
                let [bytes, list] = returned.ok_or(Fault::Unknown)?;
                if !bytes.is_empty() {
                    // SAFETY: This loan is exclusive, and has been neither answered nor withdrawn.
                    let target = unsafe { piece.loan.target() };
                    let copy = target[..bytes.len()].write_copy_of_slice(bytes);
                    if !list.is_empty() {
                        check_list(piece.command.offset, copy, list)?;
                    }
                }
                Ok(value)
            });
            completion.answer(&piece.command, outcome);
        }
        Ok(())
    }
}
