//! The link to a service that speaks only version 1, such as a port of the first firmware.
//!
//! It translates each command of a private window into the shared rings. What version 1 has no
//! word for is answered here, as unknown.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gabion_accel::rings::{ClientEnd, Region};
use gabion_core::driver::io::Fault;
use gabion_core::driver::io::window::{ANSWER_BYTES, answer_offset};
use gabion_core::io::Statistics;
use gabion_core::io::offload::{Access, Action, Outage, Watchdog};
use gabion_core::io::v2::{Answer, Command, Operation};
use parking_lot::Mutex;

use super::link::{Link, NAPS, commands_between};
use crate::io::offload::control::{self, Memory};
use crate::io::offload::window::Window;

pub(super) struct FirstVersionLink {
    pub(super) root: PathBuf,
    memory: Memory,
    pair: usize,
    window: Window,
    state: Mutex<State>,
}

struct State {
    end: Box<ClientEnd<Command>>,
    /// The commands for which the shared arena has no room yet.
    backlog: VecDeque<Command>,
    answer_count: u32,
}

impl FirstVersionLink {
    /// Takes a queue pair of the memory at `path`. An error may wrap an [`Outage`].
    pub(super) fn connect(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        if file.metadata()?.len() < Region::BYTES as u64 {
            return Err(io::Error::other(Outage::Absent));
        }
        let memory = Memory::map(file)?;
        let pair = claim(&memory)?.ok_or(io::Error::other(Outage::Full))?;
        let end = attach(&memory, pair).map_err(io::Error::other)?;
        let root = OsString::from_vec(memory.region().root().collect()).into();
        let state = Mutex::new(State { end, backlog: VecDeque::new(), answer_count: 0 });
        Ok(Self { root, memory, pair, window: Window::private()?, state })
    }

    fn send_backlog(&self, state: &mut State) {
        let region = self.memory.region();
        while let Some(command) = state.backlog.pop_front() {
            let Some((action, bytes)) = translate(&command) else {
                let answer = Answer::new(command.id, Err(Fault::UnknownRequest));
                self.put_answer(&mut state.answer_count, answer);
                continue;
            };
            match state.end.push(region, action, bytes, command) {
                Ok(span) if command.operation.sends_data() => {
                    span.copy_from(&self.window.to_vec(command.data));
                }
                Ok(_) => {}
                Err(command) => {
                    state.backlog.push_front(command);
                    break;
                }
            }
        }
        state.end.publish(region);
        self.memory.press_doorbell();
    }

    fn put_answer(&self, count: &mut u32, answer: Answer) {
        let mut slot = [0; ANSWER_BYTES];
        answer.encode(&mut slot);
        self.window.store(answer_offset(*count), &slot);
        *count = count.wrapping_add(1);
    }
}

/// Returns the action that asks for the same as `command`, and the length of its place.
fn translate(command: &Command) -> Option<(Action, u32)> {
    let handle = command.target.file.0;
    let action = match command.operation {
        _ if command.extra.bytes > 0 => return None,
        Operation::Open => {
            let mut access = Access::default();
            access.is_writable = command.has(Command::WRITABLE);
            access.syncs_each_write = command.has(Command::SYNCS_EACH_WRITE);
            access.new_mode = command.has(Command::NEW).then_some(command.bytes as u16);
            Action::Open(handle, access)
        }
        Operation::Close => Action::Close(handle),
        Operation::Status => return Some((Action::Statistics, Statistics::WIRE_BYTES as u32)),
        _ => Action::Request(command.to_request()?),
    };
    Some((action, command.data.bytes))
}

impl Link for FirstVersionLink {
    fn version(&self) -> u32 {
        1
    }

    fn window(&self) -> &Window {
        &self.window
    }

    fn ring(&self, indices: Range<u32>) {
        let mut state = self.state.lock();
        state.backlog.extend(commands_between(&self.window, indices).map(|(_, command)| command));
        self.send_backlog(&mut state);
    }

    fn answer_count(&self) -> Result<u32, Outage> {
        let region = self.memory.region();
        let state = &mut *self.state.lock();
        state.end.poll_replies(region, |command, reply, span| {
            if !command.operation.sends_data() {
                let mut bytes = vec![0; span.byte_count()];
                span.copy_to(&mut bytes);
                self.window.store(command.data.offset, &bytes);
            }
            let outcome = match command.operation {
                Operation::Status => reply.outcome.map(|_| span.byte_count() as u64),
                _ => reply.outcome,
            };
            self.put_answer(&mut state.answer_count, Answer::new(command.id, outcome));
        })?;
        if !state.end.is_open(region)? {
            return Err(Outage::Garbled);
        }
        if !state.backlog.is_empty() {
            self.send_backlog(state);
        }
        Ok(state.answer_count)
    }

    fn sleep(&self, _: u32, waited: Duration) -> bool {
        std::thread::sleep(NAPS.nap(waited));
        true
    }

    fn heartbeat(&self) -> Result<u32, Outage> {
        heartbeat(&self.memory)
    }

    fn crash_message(&self) -> Option<String> {
        control::crash_message(&self.memory.file)
    }

    fn leave(&self) {
        self.memory.region().release(self.pair);
        self.memory.press_doorbell();
    }
}

fn heartbeat(memory: &Memory) -> Result<u32, Outage> {
    if !control::has_service(&memory.file) {
        return Err(Outage::Absent);
    }
    Ok(memory.region().heartbeat())
}

fn claim(memory: &Memory) -> io::Result<Option<usize>> {
    memory.sweep()?;
    for pair in 0..Region::PAIR_COUNT {
        if memory.try_lock(pair)? {
            return memory.reserve(Region::pair_range(pair)).map(|()| Some(pair));
        }
    }
    Ok(None)
}

fn attach(memory: &Memory, pair: usize) -> Result<Box<ClientEnd<Command>>, Outage> {
    let region = memory.region();
    let started = Instant::now();
    let mut watchdog = Watchdog::default();
    let mut attached = None;
    loop {
        watchdog.handle_look(heartbeat(memory)?, 0, started.elapsed().as_millis() as u64)?;
        if attached.is_none() {
            attached = ClientEnd::attach(region, pair)?.map(Box::new);
            memory.press_doorbell();
        }
        match attached {
            Some(end) if end.is_open(region)? => return Ok(end),
            _ => std::thread::sleep(NAPS.nap(started.elapsed())),
        }
    }
}
