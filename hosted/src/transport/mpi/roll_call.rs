//! Divides the processes of a job into a program's ranks and offload services, once.
//!
//! The two kinds may be different builds on different processors. What they exchange here is bytes,
//! and must never change: one from each process, and then an info of fixed length from each
//! service.

use std::collections::VecDeque;

use gabion_core::Rank;
use mpi::ffi;
use parking_lot::Mutex;

use super::communicator::{Communicator, Request, Tag, napping};
use super::runtime::{self, Level};
use crate::transport::services::{Mailbox, SERVICES, Services};
use crate::{Error, Result};

const INFO_BYTES: usize = 16 << 10;

/// The processes that are no services, in a job that has some.
static PROGRAM: Mutex<Option<Communicator>> = Mutex::new(None);

/// Returns a new communicator of all processes that are no services. The first call is collective
/// for the whole job, and a service makes it with its `info`.
pub(super) fn program_communicator(info: Option<&[u8]>) -> Result<Communicator> {
    let mut program = PROGRAM.lock();
    if let Some(program) = &*program {
        return Communicator::duplicate(program.handle());
    }
    // SAFETY: The bindings' constants are initialized before `main`, and never written.
    let all = Communicator::duplicate(unsafe { ffi::RSMPI_COMM_WORLD })?;
    if SERVICES.get().is_some() {
        return Ok(all);
    }
    let kinds = all.gather_byte(info.is_some().into())?;
    let ranks = Vec::from_iter(
        (0..).map(Rank).zip(&kinds).filter(|(_, kind)| **kind != 0).map(|(rank, _)| rank),
    );
    if ranks.is_empty() {
        SERVICES.get_or_init(|| None);
        return Ok(all);
    }
    let mut infos = Vec::new();
    for &rank in &ranks {
        let mut own = info.unwrap_or_default().to_vec();
        own.resize(INFO_BYTES, 0);
        infos.push(all.broadcast(rank, own)?);
    }
    let own_rank = all.place()?.0;
    let kind = info.is_some().into();
    let own_kind = program.insert(all.split(kind)?.into_lasting());
    let is_thread_safe = runtime::level()? != Level::Funneled;
    let mailbox = Box::new(MpiMailbox(Mutex::new(MailboxState::new(all.into_lasting()))));
    SERVICES.get_or_init(|| Some(Services { mailbox, own_rank, ranks, infos, is_thread_safe }));
    Communicator::duplicate(own_kind.handle())
}

pub(crate) fn join_as_service(info: &[u8]) -> Result<()> {
    runtime::start()?;
    runtime::level()?;
    program_communicator(Some(info))?.free()
}

/// Tells the services, if there are any, that this process needs them no more.
pub(super) fn take_leave() {
    let Some(Services { mailbox, .. }) = Services::get() else { return };
    let mut nap = napping();
    // MPI is ending, so nobody is left to hear of an error.
    while mailbox.poll(&mut |_, _| {}).is_ok() && matches!(mailbox.poll_end(), Ok(false)) {
        let _ = nap();
    }
}

struct MpiMailbox(Mutex<MailboxState>);

struct MailboxState {
    all: Communicator,
    sending: Vec<(Request, Vec<u8>)>,
    /// The receives under way, in the order in which they were matched.
    receiving: VecDeque<(Request, Rank, Vec<u8>)>,
    end: Option<Request>,
}

impl MailboxState {
    fn new(all: Communicator) -> Self {
        Self { all, sending: Vec::new(), receiving: VecDeque::new(), end: None }
    }

    fn advance_sends(&mut self) -> Result<()> {
        for (request, _) in &mut self.sending {
            request.test()?;
        }
        self.sending.retain(|(request, _)| !request.is_done());
        Ok(())
    }

    fn advance_receives(&mut self, take: &mut dyn FnMut(Rank, Vec<u8>)) -> Result<()> {
        while let Some((from, len)) = self.all.probe(Tag::HEADER)? {
            let mut message = vec![0; len];
            // SAFETY: The list keeps the message's memory until the request is done.
            let request = unsafe { self.all.receive(Some(from), Tag::HEADER, &mut message) }?;
            self.receiving.push_back((request, from, message));
        }
        // The ranks of which an earlier message is still under way.
        let mut held_back = Vec::new();
        let mut index = 0;
        while let Some((request, from, _)) = self.receiving.get_mut(index) {
            if held_back.contains(from) || request.test()?.is_none() {
                held_back.push(*from);
                index += 1;
            } else if let Some((_, from, message)) = self.receiving.remove(index) {
                take(from, message);
            }
        }
        Ok(())
    }
}

impl Mailbox for MpiMailbox {
    fn send(&self, to: Rank, message: Vec<u8>) -> Result<()> {
        if message.len() > super::communicator::PIECE_BYTES {
            return Err(Error::transport("a message to or from a service has more than 1 GiB"));
        }
        let mut state = self.0.lock();
        // SAFETY: The list keeps the message's memory until the request is done.
        let request = unsafe { state.all.send(to, Tag::HEADER, &message) }?;
        state.sending.push((request, message));
        Ok(())
    }

    fn poll(&self, take: &mut dyn FnMut(Rank, Vec<u8>)) -> Result<bool> {
        let mut state = self.0.lock();
        state.advance_sends()?;
        state.advance_receives(take)?;
        Ok(!state.sending.is_empty() || !state.receiving.is_empty())
    }

    fn poll_end(&self) -> Result<bool> {
        let mut state = self.0.lock();
        let end = match state.end.take() {
            Some(end) => end,
            None => state.all.start_barrier()?,
        };
        Ok(state.end.insert(end).test()?.is_some())
    }

    fn abandon(&self) {
        runtime::COMMUNICATOR_COUNT.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
    }
}
