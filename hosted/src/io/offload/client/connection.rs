//! This process's connection to one service. Whichever thread waits takes the answers for all.
//!
//! If the service goes, the connection waits a while for a new one, and callers notice only the
//! delay. After an outage that lasts, every command, old or new, ends with [`Fault::Outage`].

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gabion_core::driver::io::Fault;
use gabion_core::io::offload::{Name, Outage, Watchdog};
use gabion_core::io::v2::{Command, Operation};
use parking_lot::{Mutex, MutexGuard};

use super::handles::{Handles, target};
use super::lent_ranges::LentRanges;
use super::link::{Link, MAX_NAP};
use super::ring::{Reply, Ring, Waiter};
use crate::io::storage::path::resolve;

/// A service that ends this often in a row without answering anything is given up. One of the
/// commands that are repeated may be what ends it.
const MAX_FRUITLESS_RESTART_COUNT: u32 = 5;

pub(crate) struct Connection {
    /// What messages call the service.
    name: String,
    /// The service's control file, unless the service is a rank of the MPI job.
    pub(super) path: Option<PathBuf>,
    root: PathBuf,
    pub(super) link: Box<dyn Link>,
    /// The handles. A thread holds this lock while it sends, so that no handle changes under its
    /// requests.
    pub(super) handles: Mutex<Handles>,
    pub(super) lent: Mutex<LentRanges>,
    state: Mutex<Box<State>>,
    started: Instant,
    restart_time: Duration,
    outage: OnceLock<String>,
}

struct State {
    ring: Ring,
    /// The count of answers at which the service wakes the waiters.
    alarm: u32,
    watchdog: Watchdog,
    /// When the service was found gone, unless a new one has been met since.
    absent_since: Option<Instant>,
    fruitless_restart_count: u32,
}

/// The right to write commands. They are published when it is dropped, at the latest.
pub(super) struct Sender<'a> {
    connection: &'a Connection,
    state: MutexGuard<'a, Box<State>>,
}

impl Connection {
    pub(in crate::io::offload) fn new(
        name: String,
        path: Option<PathBuf>,
        root: PathBuf,
        link: Box<dyn Link>,
        restart_time: Duration,
    ) -> Self {
        let state = State {
            ring: Ring::new(),
            alarm: 0,
            watchdog: Watchdog::default(),
            absent_since: None,
            fruitless_restart_count: 0,
        };
        Self {
            name,
            path,
            root,
            link,
            handles: Mutex::default(),
            lent: Mutex::default(),
            state: Mutex::new(Box::new(state)),
            started: Instant::now(),
            restart_time,
            outage: OnceLock::new(),
        }
    }

    /// Returns whether `path` lies below the service's root.
    pub(crate) fn reaches(&self, path: &Path) -> bool {
        resolve(path).is_ok_and(|path| path.starts_with(&self.root))
    }

    /// Returns what the service calls the host's `path`.
    pub(crate) fn name_of(&self, path: &Path) -> io::Result<OsString> {
        name_below(&self.root, path, &self.name)
    }

    pub(super) fn outage(&self) -> Option<&str> {
        self.outage.get().map(String::as_str)
    }

    /// Returns what to tell the user of a `fault` of this service.
    pub(super) fn cause(&self, fault: Fault) -> io::Error {
        let name = &self.name;
        match (fault, self.outage()) {
            (Fault::Outage, Some(outage)) => io::Error::other(outage),
            (Fault::NotOpen, _) => io::Error::other(format!(
                "{name} has restarted, and the file has been moved or replaced meanwhile"
            )),
            (Fault::UnknownRequest, _) if self.link.version() == 1 => io::Error::new(
                io::ErrorKind::Unsupported,
                format!("{name} speaks version 1, which has no checksums and no work near storage"),
            ),
            _ => crate::io::storage::calls::error_of(fault),
        }
    }

    pub(super) fn sender(&self) -> Sender<'_> {
        Sender { connection: self, state: self.state.lock() }
    }

    /// Sends one command, and waits for its answer. `sent` has the command's data and its extra.
    pub(super) fn call(&self, command: Command, sent: [&[u8]; 2]) -> Result<(u64, Vec<u8>), Fault> {
        let reply = Arc::new(Reply::new());
        self.sender().push(command, sent, Waiter::Call(reply.clone()));
        self.wait(|| u32::from(reply.get().is_none()));
        reply.get().cloned().expect("every command is answered")
    }

    /// Waits until `missing`, which counts the answers that the caller lacks, returns zero.
    pub(super) fn wait(&self, missing: impl Fn() -> u32) {
        self.wait_with(&mut self.state.lock(), |_| missing());
    }

    /// Waits until a long `command` would hold up no short one. The caller must not hold the
    /// handles.
    pub(super) fn await_turn(&self, command: &Command) {
        if command.operation.is_long() {
            self.wait_with(&mut self.state.lock(), |ring| u32::from(!ring.has_room_for(command)));
        }
    }

    /// Returns a free handle. It closes one if it must, but never the one that is `spared`.
    pub(super) fn vacate(&self, handles: &mut Handles, spared: Option<usize>) -> usize {
        let handle = handles.choose(spared);
        self.close_handle(handles, handle);
        handle
    }

    /// Closes `handle`, if it is open. Its holder learns of a fault when it closes its file.
    pub(super) fn close_handle(&self, handles: &mut Handles, handle: usize) {
        let Some(holder) = handles.holders[handle].take() else { return };
        // The service refuses to close a handle that has an unanswered command.
        self.wait_with(&mut self.state.lock(), Ring::unanswered_count);
        let close = Command::new(Operation::Close, target(handle), 0, 0);
        if let Err(fault) = self.call(close, [&[], &[]]) {
            holder.late_fault.get_or_init(|| fault);
        }
    }

    /// Takes the answers that have come, and says whether the service is there or may come back.
    pub(super) fn poll(&self) -> bool {
        self.advance(&mut self.state.lock(), true)
    }

    fn wait_with(&self, state: &mut MutexGuard<'_, Box<State>>, missing: impl Fn(&Ring) -> u32) {
        let (mut started, mut must_look) = (None, false);
        while self.advance(state, must_look) {
            let count @ 1.. = missing(&state.ring) else { return };
            let waited = started.get_or_insert_with(Instant::now).elapsed();
            if state.absent_since.is_some() {
                MutexGuard::unlocked(state, || std::thread::sleep(MAX_NAP));
                must_look = true;
                continue;
            }
            let seen_count = state.ring.answer_count;
            let count = count.min(state.ring.max_sleep_count());
            // Another thread may have asked to be woken sooner.
            if !(1..=count).contains(&state.alarm.wrapping_sub(seen_count)) {
                state.alarm = seen_count.wrapping_add(count);
            }
            self.link.set_alarm(state.alarm);
            must_look = MutexGuard::unlocked(state, || self.link.sleep(seen_count, waited));
        }
    }

    /// Takes the answers that have come. If `must_look` is set, it also checks that the service
    /// lives. Returns false after an outage.
    fn advance(&self, state: &mut State, must_look: bool) -> bool {
        if self.outage.get().is_some() {
            return false;
        }
        let outcome = match state.absent_since {
            Some(since) => self.reconnect(state, since),
            None if must_look => self.look(state),
            None => self.reap(state),
        };
        let Err(outage) = outcome else { return true };
        let message = self.link.crash_message();
        let outage = if message.is_some() { Outage::Crashed } else { outage };
        self.outage.get_or_init(|| describe(&self.name, outage, message));
        // A service that was only stalled must not go on to run the commands that it has not taken.
        self.link.leave();
        if let Some(memory) = self.link.memory() {
            self.lent.lock().withdraw(memory);
        }
        state.ring.abandon();
        false
    }

    fn reap(&self, state: &mut State) -> Result<(), Outage> {
        if state.ring.reap(&*self.link)? {
            state.fruitless_restart_count = 0;
        }
        Ok(())
    }

    fn look(&self, state: &mut State) -> Result<(), Outage> {
        // The answers are taken after the heartbeat, so that none is missed from a service that is
        // found gone.
        let heartbeat = self.link.heartbeat();
        self.reap(state)?;
        match heartbeat {
            Err(Outage::Absent) => self.reconnect(state, Instant::now()),
            Ok(heartbeat) if state.ring.unanswered_count() > 0 => {
                let now_ms = self.started.elapsed().as_millis() as u64;
                state.watchdog.handle_look(heartbeat, state.ring.activity(), now_ms)
            }
            other => other.map(drop),
        }
    }

    /// Makes one attempt to go on with a new service. The old one has been absent `since` this
    /// time.
    fn reconnect(&self, state: &mut State, since: Instant) -> Result<(), Outage> {
        state.absent_since = Some(since);
        let met = self.link.reconnect().ok_or(Outage::Absent)?;
        match met.and_then(|()| state.ring.resume(&*self.link)) {
            Err(Outage::Absent) if since.elapsed() < self.restart_time => return Ok(()),
            resumed => resumed?,
        }
        state.absent_since = None;
        state.watchdog = Watchdog::default();
        if state.ring.unanswered_count() > 0 {
            state.fruitless_restart_count += 1;
        }
        if state.fruitless_restart_count > MAX_FRUITLESS_RESTART_COUNT {
            return Err(Outage::Restarted);
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.leave();
    }
}

impl Sender<'_> {
    /// Writes a command, and waits for room if need be. `sent` has the command's data and its
    /// extra.
    #[inline]
    pub(super) fn push(&mut self, command: Command, sent: [&[u8]; 2], mut waiter: Waiter) {
        let connection = self.connection;
        while connection.outage.get().is_none() {
            waiter = match self.state.ring.push(connection.link.window(), command, sent, waiter) {
                Ok(()) => return,
                Err(waiter) => waiter,
            };
            // Half of the commands are enough to keep the service busy while this thread wakes.
            let kept_count = self.state.ring.unanswered_count() / 2;
            let seen_count = self.state.ring.answer_count;
            self.publish();
            connection.wait_with(&mut self.state, |ring| {
                let has_moved = ring.answer_count != seen_count;
                if has_moved { 0 } else { ring.unanswered_count().saturating_sub(kept_count) }
            });
        }
        waiter.answer(Err(Fault::Outage));
    }

    #[inline]
    pub(super) fn publish(&mut self) {
        if self.state.absent_since.is_none() && self.connection.outage.get().is_none() {
            self.state.ring.publish(&*self.connection.link);
        }
    }
}

impl Drop for Sender<'_> {
    fn drop(&mut self) {
        self.publish();
    }
}

/// Returns what the `service` with this `root` calls `path`.
pub(in crate::io::offload) fn name_below(
    root: &Path,
    path: &Path,
    service: &str,
) -> io::Result<OsString> {
    let path = resolve(path)?;
    let outside = || io::Error::other(format!("it is outside {root:?}, the root of {service}"));
    let name = path.strip_prefix(root).map_err(|_| outside())?.as_os_str();
    Name::new(name.as_encoded_bytes()).map_err(io::Error::other)?;
    Ok(name.to_owned())
}

/// Describes the `outage` of the service with this `name`, with its `message` if it has crashed.
pub(super) fn describe(name: &str, outage: Outage, message: Option<String>) -> String {
    match message {
        Some(message) => format!("{name} {outage}: {message}"),
        None => format!("{name} {outage}"),
    }
}
