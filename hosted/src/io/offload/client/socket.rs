//! The link to a service on this host. The window is memory of this process that has no name, and
//! that only the service is given.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gabion_core::io::offload::Outage;
use gabion_core::io::v2::Versions;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::link::{Link, MAX_NAP};
use crate::io::offload::control;
use crate::io::offload::greeting::{self, Greeting};
use crate::io::offload::window::{self, Window};

/// A service that does not greet within this time has stalled.
const MAX_GREETING_TIME: Duration = Duration::from_secs(5);

pub(super) struct SocketLink {
    /// The control file.
    path: PathBuf,
    pub(super) root: PathBuf,
    memory: File,
    window: Window,
    session: Mutex<Session>,
}

/// The descriptors that connect this process to one service.
struct Session {
    socket: OwnedFd,
    doorbell: OwnedFd,
}

impl SocketLink {
    /// Meets the service whose control file is at `path`. An error may wrap an [`Outage`].
    pub(super) fn connect(path: &Path) -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let memory = File::from(memfd_create("gabion-window", flags)?);
        // Pages that are not in use cost nothing, but they count against `ulimit -f`.
        let allowed_bytes = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        memory.set_len(allowed_bytes.clamp(window::MIN_BYTES as u64, window::MAX_BYTES as u64))?;
        fcntl_add_seals(&memory, SealFlags::SHRINK)?;
        let window = Window::shared(&memory, window::MIN_BYTES)?;
        let path = std::path::absolute(path)?;
        let (session, root) = meet(&path, &memory)?;
        Ok(Self { path, root, memory, window, session: Mutex::new(session) })
    }
}

/// Greets the service, and returns its root too.
fn meet(path: &Path, memory: &File) -> io::Result<(Session, PathBuf)> {
    let absent = || io::Error::other(Outage::Absent);
    let connect = |socket: &OwnedFd, address: &_| rustix::net::connect(socket, address);
    let socket = greeting::socket_path(path).and_then(|path| greeting::open_socket(&path, connect));
    let socket = socket.map_err(|cause| match Errno::from_io_error(&cause) {
        Some(Errno::NOENT | Errno::CONNREFUSED) => absent(),
        Some(Errno::AGAIN) => io::Error::other(Outage::Stalled),
        _ => cause,
    })?;
    let own = Greeting { versions: Versions::SERVED, number: std::process::id(), root: Vec::new() };
    own.send(&socket, Some(memory.as_fd())).map_err(|_| absent())?;
    let started = Instant::now();
    while !is_readable(&socket, MAX_NAP) {
        if started.elapsed() > MAX_GREETING_TIME {
            return Err(io::Error::other(Outage::Stalled));
        }
    }
    let (theirs, doorbell) = Greeting::receive(&socket).ok_or_else(absent)?;
    own.versions.agree(theirs.versions).map_err(io::Error::other)?;
    match (theirs.number, doorbell) {
        (greeting::WELCOME, Some(doorbell)) => {
            let root = std::ffi::OsStr::from_bytes(&theirs.root).into();
            Ok((Session { socket, doorbell }, root))
        }
        (greeting::FULL, _) => Err(io::Error::other(Outage::Full)),
        _ => Err(io::Error::other("it cannot map this process's memory")),
    }
}

/// Returns whether `socket` has a message or has been closed, within `timeout`.
fn is_readable(socket: &OwnedFd, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&timeout)) == Ok(1)
}

impl Link for SocketLink {
    fn version(&self) -> u32 {
        Versions::SERVED.newest
    }

    fn window(&self) -> &Window {
        &self.window
    }

    fn memory(&self) -> Option<&File> {
        Some(&self.memory)
    }

    fn ring(&self, indices: Range<u32>) {
        if self.window.registers().ring(indices.end) {
            // The write fails only after 2^64 rings that nobody has read.
            let _ = rustix::io::write(&self.session.lock().doorbell, &1u64.to_ne_bytes());
        }
    }

    fn answer_count(&self) -> Result<u32, Outage> {
        Ok(self.window.registers().answer_count())
    }

    fn set_alarm(&self, count: u32) {
        self.window.registers().set_alarm(count);
    }

    fn sleep(&self, seen_count: u32, _: Duration) -> bool {
        window::sleep(self.window.registers().answer_word(), seen_count.to_le(), MAX_NAP)
    }

    fn heartbeat(&self) -> Result<u32, Outage> {
        if is_readable(&self.session.lock().socket, Duration::ZERO) {
            return Err(Outage::Absent);
        }
        Ok(self.window.registers().heartbeat())
    }

    fn reconnect(&self) -> Option<Result<(), Outage>> {
        self.window.registers().reset();
        Some(match meet(&self.path, &self.memory) {
            Ok((session, root)) if root == self.root => {
                *self.session.lock() = session;
                Ok(())
            }
            Ok(_) => Err(Outage::Restarted),
            Err(cause) => Err(cause.downcast().unwrap_or(Outage::Absent)),
        })
    }

    fn crash_message(&self) -> Option<String> {
        control::crash_message(&File::open(&self.path).ok()?)
    }

    fn leave(&self) {
        self.window.registers().leave();
        // The service may have gone already.
        let _ = rustix::net::shutdown(&self.session.lock().socket, rustix::net::Shutdown::Both);
    }
}
