//! This process's queue pair at one service. Whichever thread waits takes the replies for all.
//!
//! After an outage every command, old or new, ends with [`Fault::Outage`].

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{fs, io};

use gabion_accel::rings::{ClientEnd, Region, Span};
use gabion_core::io::offload::{Action, Name, Outage, Watchdog};
use gabion_core::io::{Fault, Kind, Request};
use parking_lot::{Mutex, MutexGuard};

use super::files::Handles;
use super::memory::{self, Memory};
use crate::io::completion::{Completion, Loan};
use crate::io::path::{require_regular, resolve};

/// How often a waiter looks whether the service still lives.
const MAX_NAP: Duration = Duration::from_millis(50);
/// Where the service cannot wake it, a waiter naps for a part of its wait so far.
const MIN_NAP: Duration = Duration::from_micros(30);
const NAP_PARTS: u32 = 8;

/// By the device and inode of their memory.
static CONNECTIONS: Mutex<Vec<([u64; 2], Weak<Connection>)>> = Mutex::new(Vec::new());

/// A command's outcome, and the bytes of its place.
type Answer = OnceLock<(Result<u64, Fault>, Vec<u8>)>;

pub(super) enum Waiter {
    Request(Request, Loan, Arc<Completion>),
    Call(Arc<Answer>),
}

/// `None` after an outage.
type End = Option<Box<ClientEnd<Waiter>>>;

pub(crate) struct Connection {
    pub(super) path: PathBuf,
    /// Held while a thread sends, so that no handle changes under its requests.
    pub(super) handles: Mutex<Handles>,
    root: PathBuf,
    memory: Memory,
    pair: usize,
    end: Mutex<End>,
    watch: Mutex<Watch>,
    outage: OnceLock<String>,
}

/// The right to write commands. They are published when it is dropped, at the latest.
pub(super) struct Sender<'a> {
    connection: &'a Connection,
    end: MutexGuard<'a, End>,
}

impl Connection {
    /// The process's connection to the service at `path`, which is made if need be.
    pub(crate) fn to(path: &Path) -> io::Result<Arc<Self>> {
        let refusal = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => describe(path, Outage::Absent, None),
            _ => format!("the offload service at {path:?} cannot be reached: {cause}"),
        };
        let refusal = |cause| io::Error::other(refusal(cause));
        let found = path.metadata().and_then(require_regular).map_err(refusal)?;
        let (identity, mut all) = ([found.dev(), found.ino()], CONNECTIONS.lock());
        all.retain(|(_, connection)| connection.strong_count() > 0);
        let mut own = all.iter().filter(|one| one.0 == identity).filter_map(|one| one.1.upgrade());
        if let Some(connection) = own.find(|connection| connection.poll()) {
            return Ok(connection);
        }
        let file = fs::File::options().read(true).write(true).open(path).map_err(refusal)?;
        memory::recognize(&file)
            .map_err(|outage| io::Error::other(describe(path, outage, None)))?;
        let memory = Memory::map(file).map_err(refusal)?;
        let pair = claim(&memory).map_err(refusal)?;
        let attached = pair.ok_or(Outage::Full).and_then(|pair| Ok((pair, attach(&memory, pair)?)));
        let (pair, end) =
            attached.map_err(|outage| io::Error::other(describe(path, outage, Some(&memory))))?;
        let connection = Arc::new(Self {
            path: path.to_owned(),
            handles: Mutex::default(),
            root: OsString::from_vec(memory.region().root().collect()).into(),
            memory,
            pair,
            end: Mutex::new(Some(end)),
            watch: Mutex::new(Watch::new()),
            outage: OnceLock::new(),
        });
        all.push((identity, Arc::downgrade(&connection)));
        Ok(connection)
    }

    /// Whether `path` lies below the service's root.
    pub(crate) fn reaches(&self, path: &Path) -> bool {
        resolve(path).is_ok_and(|path| path.starts_with(&self.root))
    }

    /// What the service calls the host's `path`.
    pub(crate) fn name_of(&self, path: &Path) -> io::Result<OsString> {
        let (path, Self { root, path: own, .. }) = (resolve(path)?, self);
        let outside =
            || format!("it is outside {root:?}, the root of the offload service at {own:?}");
        let name = path.strip_prefix(root).map_err(|_| io::Error::other(outside()))?.as_os_str();
        Name::new(name.as_encoded_bytes()).map_err(io::Error::other)?;
        Ok(name.to_owned())
    }

    pub(super) fn outage(&self) -> Option<&str> {
        self.outage.get().map(String::as_str)
    }

    pub(super) fn sender(&self) -> Sender<'_> {
        Sender { connection: self, end: self.end.lock() }
    }

    /// Sends one command whose place holds `bytes`, and waits for its answer.
    pub(super) fn call(&self, action: Action, bytes: &[u8]) -> Result<(u64, Vec<u8>), Fault> {
        let answer = Arc::new(Answer::new());
        self.sender().push(action, bytes.len(), Waiter::Call(answer.clone()), Some(bytes));
        self.wait(|| u32::from(answer.get().is_none()));
        let (outcome, bytes) = answer.get().cloned().expect("every command is answered");
        Ok((outcome?, bytes))
    }

    /// Waits until no replies are `missing`.
    pub(super) fn wait(&self, missing: impl Fn() -> u32) {
        self.wait_with(&mut self.end.lock(), |_| missing());
    }

    pub(super) fn drain(&self) {
        self.wait_with(&mut self.end.lock(), ClientEnd::unanswered_count);
    }

    /// Takes the replies that have come, and says whether the service is there.
    pub(super) fn poll(&self) -> bool {
        let mut guard = self.end.lock();
        let Some(end) = guard.as_mut() else { return false };
        let outcome = self.reap(end).and_then(|()| self.look(end));
        outcome.map_err(|outage| self.fail(&mut guard, outage)).is_ok()
    }

    fn wait_with(
        &self,
        guard: &mut MutexGuard<'_, End>,
        missing: impl Fn(&ClientEnd<Waiter>) -> u32,
    ) {
        let (region, mut started, mut has_timed_out) = (self.memory.region(), None, false);
        while let Some(end) = guard.as_mut() {
            let look = |end: &_| if has_timed_out { self.look(end) } else { Ok(()) };
            if let Err(outage) = self.reap(end).and_then(|()| look(end)) {
                return self.fail(guard, outage);
            }
            let count @ 1.. = missing(end) else { return };
            let nap = if region.wakes() {
                MAX_NAP
            } else {
                nap(*started.get_or_insert_with(Instant::now))
            };
            let alarm = end.set_alarm(region, count);
            has_timed_out = MutexGuard::unlocked(guard, || memory::sleep(alarm, Some(nap)));
        }
    }

    fn look(&self, end: &ClientEnd<Waiter>) -> Result<(), Outage> {
        self.watch.lock().look(&self.memory, (end.unanswered_count() > 0).then(|| end.activity()))
    }

    fn reap(&self, end: &mut ClientEnd<Waiter>) -> Result<(), Outage> {
        let region = self.memory.region();
        end.poll_replies(region, |waiter, reply, span| waiter.answer(reply.outcome, Some(span)))?;
        if end.is_open(region)? { Ok(()) } else { Err(Outage::Garbled) }
    }

    fn fail(&self, end: &mut End, outage: Outage) {
        let Some(end) = end.take() else { return };
        self.outage.get_or_init(|| describe(&self.path, outage, Some(&self.memory)));
        // A service that was only stalled must not go on to run the commands that it has not taken.
        self.memory.region().release(self.pair);
        end.abandon().for_each(|waiter| waiter.answer(Err(Fault::Outage), None));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.memory.region().release(self.pair);
        self.memory.press_doorbell();
    }
}

impl Sender<'_> {
    /// Writes a command with a place of `len`, and copies `bytes` there. It waits for room.
    #[inline]
    pub(super) fn push(
        &mut self,
        action: Action,
        len: usize,
        mut waiter: Waiter,
        bytes: Option<&[u8]>,
    ) {
        while let Some(end) = self.end.as_mut() {
            waiter = match end.push(self.connection.memory.region(), action, len as u32, waiter) {
                Ok(span) => {
                    bytes.inspect(|bytes| span.copy_from(bytes));
                    return;
                }
                Err(waiter) => waiter,
            };
            // Half of the window is enough to keep the service busy while this thread wakes.
            let goal = end.answer_count().wrapping_add(end.unanswered_count().div_ceil(2));
            self.publish();
            let missing =
                |end: &ClientEnd<_>| (goal.wrapping_sub(end.answer_count()) as i32).max(0);
            self.connection.wait_with(&mut self.end, |end| missing(end) as u32);
        }
        waiter.answer(Err(Fault::Outage), None);
    }

    pub(super) fn publish(&self) {
        if let Some(end) = &*self.end {
            end.publish(self.connection.memory.region());
            self.connection.memory.press_doorbell();
        }
    }
}

impl Drop for Sender<'_> {
    fn drop(&mut self) {
        self.publish();
    }
}

impl Waiter {
    #[inline]
    fn answer(self, outcome: Result<u64, Fault>, span: Option<Span<'_>>) {
        match self {
            Self::Request(request, loan, completion) => {
                let is_whole = |&bytes: &u64| loan.len() == 0 || bytes == loan.len() as u64;
                let outcome = outcome.and_then(|n| Some(n).filter(is_whole).ok_or(Fault::Unknown));
                if let (Kind::Read, Ok(_), Some(span)) = (request.kind(), outcome, span) {
                    // SAFETY: A read's loan is exclusive, and stands until this answer.
                    span.copy_to_uninit(unsafe { loan.target() });
                }
                completion.answer(&request, outcome);
            }
            Self::Call(answer) => {
                let mut bytes = vec![0; span.map_or(0, Span::byte_count)];
                span.inspect(|span| span.copy_to(&mut bytes));
                answer.get_or_init(|| (outcome, bytes));
            }
        }
    }
}

/// The core's watchdog on this machine's clock.
struct Watch {
    started: Instant,
    watchdog: Watchdog,
}

impl Watch {
    fn new() -> Self {
        Self { started: Instant::now(), watchdog: Watchdog::default() }
    }

    /// `activity` is `None` while the client expects nothing.
    fn look(&mut self, memory: &Memory, activity: Option<u32>) -> Result<(), Outage> {
        let (heartbeat, now_ms) = (memory.region().heartbeat(), self.started.elapsed().as_millis());
        match activity {
            _ if !memory.has_service() => Err(Outage::Absent),
            Some(activity) => self.watchdog.handle_look(heartbeat, activity, now_ms as u64),
            None => Ok(()),
        }
    }
}

fn nap(started: Instant) -> Duration {
    (started.elapsed() / NAP_PARTS).clamp(MIN_NAP, MAX_NAP)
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

fn attach(memory: &Memory, pair: usize) -> Result<Box<ClientEnd<Waiter>>, Outage> {
    let (region, mut watch, mut attached) = (memory.region(), Watch::new(), None);
    loop {
        watch.look(memory, Some(0))?;
        if attached.is_none() {
            attached = ClientEnd::attach(region, pair)?.map(Box::new);
            memory.press_doorbell();
        }
        match attached {
            Some(end) if end.is_open(region)? => return Ok(end),
            _ => std::thread::sleep(nap(watch.started)),
        }
    }
}

fn describe(path: &Path, outage: Outage, memory: Option<&Memory>) -> String {
    let text = format!("the offload service at {path:?} {outage}");
    let Some(memory) = memory.filter(|_| outage == Outage::Crashed) else { return text };
    let words = Vec::from_iter(memory.region().last_words());
    format!("{text}: {}", String::from_utf8_lossy(&words).escape_debug())
}
