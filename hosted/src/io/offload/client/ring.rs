//! A client's rings in its window: it writes commands, takes answers, and after a restart of the
//! service opens its files again and repeats what was not answered.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gabion_accel::near::{check_list, fill_list};
use gabion_core::driver::io::window::{
    ANSWER_BYTES, COMMAND_BYTES, SPARE, answer_offset, command_offset,
};
use gabion_core::driver::io::{ClientRing, Fault, HANDLE_COUNT};
use gabion_core::io::offload::{Outage, Place, Watchdog};
use gabion_core::io::v2::{Answer, Command, Operation};

use super::link::Link;
use crate::io::client::completion::Completion;
use crate::io::client::subrequest::Subrequest;
use crate::io::offload::window::{self, Window};

/// A command's outcome, and the bytes that it has returned.
pub(super) type Reply = OnceLock<Result<(u64, Vec<u8>), Fault>>;

/// Who waits for an answer.
pub(super) enum Waiter {
    Request(Subrequest, Arc<Completion>),
    Call(Arc<Reply>),
}

/// What it takes to open a handle again.
struct OpenHandle {
    command: Command,
    /// The names of the subfile and of its checksum file.
    names: [Vec<u8>; 2],
    identity: u64,
}

pub(super) struct Ring {
    sent: ClientRing<Waiter>,
    /// The commands that have been written for this service.
    written_count: u32,
    /// The commands that the service has been told of.
    rung_count: u32,
    /// The answers that have been taken from the service.
    pub(super) answer_count: u32,
    handles: [Option<OpenHandle>; HANDLE_COUNT],
}

impl Ring {
    pub(super) fn new() -> Self {
        Self {
            sent: ClientRing::default(),
            written_count: 0,
            rung_count: 0,
            answer_count: 0,
            handles: [const { None }; _],
        }
    }

    pub(super) fn unanswered_count(&self) -> u32 {
        self.sent.unanswered_count()
    }

    pub(super) fn max_sleep_count(&self) -> u32 {
        self.sent.max_sleep_count()
    }

    pub(super) fn has_room_for(&self, command: &Command) -> bool {
        self.sent.welcomes(command)
    }

    /// Returns a number that changes with each command and each answer.
    pub(super) fn activity(&self) -> u32 {
        self.written_count.wrapping_add(self.answer_count)
    }

    /// Writes `command`, and the `data` and the `extra` that it sends. A write makes its own list
    /// of checksums. It gives the waiter back if there is no room.
    #[inline]
    pub(super) fn push(
        &mut self,
        window: &Window,
        command: Command,
        [data, extra]: [&[u8]; 2],
        waiter: Waiter,
    ) -> Result<(), Waiter> {
        let command = self.sent.push(command, waiter)?;
        if !data.is_empty() && !is_lent(command.data) {
            window.store(command.data.offset, data);
        }
        if command.operation == Operation::Write && command.has_checksum_list() {
            let mut list = vec![0; command.extra.bytes as usize];
            fill_list(command.offset, data, &mut list);
            window.store(command.extra.offset, &list);
        } else if !extra.is_empty() {
            window.store(command.extra.offset, extra);
        }
        self.write(window, &command);
        Ok(())
    }

    /// Hands over all commands so far.
    #[inline]
    pub(super) fn publish(&mut self, link: &dyn Link) {
        if self.rung_count != self.written_count {
            link.ring(self.rung_count..self.written_count);
            self.rung_count = self.written_count;
        }
    }

    /// Gives each answer that has come to its waiter, and says whether there was one.
    pub(super) fn reap(&mut self, link: &dyn Link) -> Result<bool, Outage> {
        let count = link.answer_count()?.wrapping_sub(self.answer_count);
        if count > self.unanswered_count() {
            return Err(Outage::Garbled);
        }
        let window = link.window();
        for _ in 0..count {
            let Answer { id, outcome, .. } = self.take_answer(window);
            let (command, waiter) = self.sent.handle_answer(id)?;
            self.track_handle(window, &command, outcome);
            waiter.answer(outcome.map(|value| (value, &command, window)));
        }
        Ok(count > 0)
    }

    /// Ends every unanswered command with an outage.
    pub(super) fn abandon(&mut self) {
        while let Some((_, waiter)) = self.sent.abandon_one() {
            waiter.answer(Err(Fault::Outage));
        }
    }

    /// Notes that the service has gone, after its last answer has been taken.
    pub(super) fn forget_service(&mut self) {
        (self.written_count, self.rung_count, self.answer_count) = (0, 0, 0);
    }

    /// Opens the files again at a new service, and repeats the unanswered commands.
    pub(super) fn resume(&mut self, link: &dyn Link) -> Result<(), Outage> {
        self.forget_service();
        for index in 0..HANDLE_COUNT {
            self.reopen(link, index)?;
        }
        for command in Vec::from_iter(self.sent.repeats()) {
            self.write(link.window(), &command);
        }
        self.publish(link);
        Ok(())
    }

    /// Opens a handle again, if it was open. One that is not the same file any more stays closed,
    /// so that its commands fail.
    fn reopen(&mut self, link: &dyn Link, index: usize) -> Result<(), Outage> {
        let Some(OpenHandle { command, names, identity }) = &self.handles[index] else {
            return Ok(());
        };
        let (mut command, identity) = (*command, *identity);
        command.flags &= Command::WRITABLE | Command::SYNCS_EACH_WRITE;
        command.data.offset = SPARE.start;
        command.extra.offset = SPARE.start + command.data.bytes;
        link.window().store(SPARE.start, &names.concat());
        let opened = self.call_alone(link, &command)?;
        if opened == Ok(identity) {
            return Ok(());
        }
        if opened.is_ok() {
            // Nothing was written through it, so closing it has no error to report.
            let _ = self.call_alone(link, &Command::new(Operation::Close, command.target, 0, 0))?;
        }
        self.handles[index] = None;
        Ok(())
    }

    /// Sends `command` to a service that has no other, and waits for its outcome.
    fn call_alone(
        &mut self,
        link: &dyn Link,
        command: &Command,
    ) -> Result<Result<u64, Fault>, Outage> {
        self.write(link.window(), command);
        self.publish(link);
        link.set_alarm(self.written_count);
        let started = Instant::now();
        let mut watchdog = Watchdog::default();
        while link.answer_count()? == self.answer_count {
            if link.sleep(self.answer_count, started.elapsed()) {
                watchdog.handle_look(link.heartbeat()?, 0, started.elapsed().as_millis() as u64)?;
            }
        }
        Ok(self.take_answer(link.window()).outcome)
    }

    #[inline]
    fn write(&mut self, window: &Window, command: &Command) {
        let mut slot = [0; COMMAND_BYTES];
        command.encode(&mut slot);
        window.store(command_offset(self.written_count), &slot);
        self.written_count = self.written_count.wrapping_add(1);
    }

    #[inline]
    fn take_answer(&mut self, window: &Window) -> Answer {
        let slot = window.load::<ANSWER_BYTES>(answer_offset(self.answer_count));
        self.answer_count = self.answer_count.wrapping_add(1);
        Answer::decode(&slot)
    }

    #[inline]
    fn track_handle(&mut self, window: &Window, command: &Command, outcome: Result<u64, Fault>) {
        let index = command.target.file.0 as usize;
        match (command.operation, outcome) {
            (Operation::Open, Ok(identity)) => {
                let names = [command.data, command.extra].map(|place| window.to_vec(place));
                self.handles[index] = Some(OpenHandle { command: *command, names, identity });
            }
            (Operation::Close, _) => self.handles[index] = None,
            _ => {}
        }
    }
}

/// Returns whether `place` lies in a lent buffer, which is the caller's own memory.
#[inline]
fn is_lent(place: Place) -> bool {
    place.offset as usize >= window::MIN_BYTES
}

impl Waiter {
    /// Gives the waiter its answer. A success comes with the command as it was sent, and the window
    /// that has its results.
    #[inline]
    pub(super) fn answer(self, outcome: Result<(u64, &Command, &Window), Fault>) {
        match self {
            Self::Request(subrequest, completion) => {
                let outcome = outcome.and_then(|(value, sent, window)| {
                    deliver(&subrequest, value, sent, window).map(|()| value)
                });
                completion.answer(&subrequest.command, outcome);
            }
            Self::Call(reply) => {
                let copy = |(value, sent, window): (u64, &Command, &Window)| match sent.operation {
                    Operation::Status => Ok((value, window.to_vec(result_place(value, sent)?))),
                    _ => Ok((value, Vec::new())),
                };
                reply.get_or_init(|| outcome.and_then(copy));
            }
        }
    }
}

/// Returns where the result lies whose length is `value`.
fn result_place(value: u64, sent: &Command) -> Result<Place, Fault> {
    if value > sent.data.bytes.into() {
        return Err(Fault::Unknown);
    }
    Ok(Place { bytes: value as u32, ..sent.data })
}

/// Copies what a command has returned into the loan of its `subrequest`, and checks a read.
#[inline]
fn deliver(
    subrequest: &Subrequest,
    value: u64,
    sent: &Command,
    window: &Window,
) -> Result<(), Fault> {
    let is_transfer = matches!(sent.operation, Operation::Read | Operation::Write);
    if is_transfer && value != sent.bytes {
        return Err(Fault::Unknown);
    } else if sent.operation.sends_data() || subrequest.loan.len() == 0 {
        return Ok(());
    }
    if !is_lent(sent.data) {
        let place = result_place(value, sent)?;
        // SAFETY: A loan that is not sent is exclusive, and stands until this answer.
        window
            .own(place)
            .copy_to_uninit(&mut unsafe { subrequest.loan.target() }[..value as usize]);
    }
    if sent.operation == Operation::Read && sent.has_checksum_list() {
        // SAFETY: The read has filled the loan, which stands until this answer.
        check_list(sent.offset, unsafe { subrequest.loan.bytes() }, &window.to_vec(sent.extra))?;
    }
    Ok(())
}
