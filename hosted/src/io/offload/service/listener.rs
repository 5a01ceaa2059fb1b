//! The clients on this host, and a copy engine for their windows.
//!
//! A client gives the service its window, and gets a doorbell of its own. No two clients share a
//! byte or a descriptor, so none can read, change or silence another.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use gabion_accel::service::{CopyEngine, Doorbell};
use gabion_core::driver::io::Fault;
use gabion_core::io::v2::Versions;
use parking_lot::{Mutex, RwLock};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use rustix::fs::{SealFlags, fcntl_get_seals};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};

use super::workers::HostEngine;
use crate::io::offload::control::{self, Memory, State};
use crate::io::offload::greeting::{self, Greeting};
use crate::io::offload::window::{self, Window};
use crate::io::storage::path::unless_missing;

const BACKLOG_COUNT: i32 = 4096;
/// A process that connects and does not greet within this time is dropped.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// The clients of a service on this host. It is no part of the API.
#[derive(Debug)]
pub struct Listener {
    control: Memory,
    socket_path: PathBuf,
    socket: OwnedFd,
    root: PathBuf,
    clients: Box<[RwLock<Option<Client>>]>,
    /// All clients from this number on have always been vacant.
    client_limit: AtomicUsize,
    peers: Mutex<Vec<Peer>>,
    /// Watches the doorbells of all clients, and [`Self::own_doorbell`].
    epoll: OwnedFd,
    own_doorbell: OwnedFd,
}

#[derive(Debug)]
struct Client {
    window: Window,
    process: u32,
    doorbell: OwnedFd,
    has_hung_up: Arc<AtomicBool>,
}

/// A process that has connected.
#[derive(Debug)]
struct Peer {
    socket: OwnedFd,
    since: Instant,
    /// Its client's flag for a closed socket, once the peer has greeted.
    has_hung_up: Option<Arc<AtomicBool>>,
}

impl Listener {
    /// Makes the socket beside the `control` file at `path`, for up to `client_count` clients.
    pub(super) fn new(
        control: Memory,
        path: &Path,
        root: PathBuf,
        client_count: usize,
    ) -> io::Result<Self> {
        use std::os::unix::fs::FileTypeExt;
        let socket_path = greeting::socket_path(path)?;
        if socket_path.symlink_metadata().is_ok_and(|found| !found.file_type().is_socket()) {
            return Err(io::Error::other(format!("{socket_path:?} is in the way of its socket")));
        }
        unless_missing(fs::remove_file(&socket_path))?;
        let socket =
            greeting::open_socket(&socket_path, |socket, address| net::bind(socket, address))?;
        // Whoever may write to the control file may connect, and nobody can before it listens.
        fs::set_permissions(&socket_path, control.file.metadata()?.permissions())?;
        net::listen(&socket, BACKLOG_COUNT)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self {
            control,
            socket_path,
            socket,
            root,
            clients: (0..client_count).map(|_| RwLock::default()).collect(),
            client_limit: AtomicUsize::new(0),
            peers: Mutex::default(),
            own_doorbell: new_doorbell(&epoll)?,
            epoll,
        })
    }

    /// Shows clients that the service serves.
    pub fn announce(&self) -> io::Result<()> {
        control::announce(&self.control.file, State::Serving)
    }

    /// Shows clients that the service has crashed, and why.
    pub fn mark_crash(&self, cause: &str) -> io::Result<()> {
        control::mark_crash(&self.control.file, cause)
    }

    /// Shows clients that the service lives, by a `count` that changes at least once a second.
    pub fn beat(&self, count: u32) {
        self.for_each_window(|window| window.registers().beat(count));
    }

    /// Greets new clients and notices those that have gone, for at most `timeout`.
    pub fn poll_clients(&self, timeout: Duration) {
        let mut peers = self.peers.lock();
        let sockets = peers.iter().map(|peer| &peer.socket).chain([&self.socket]);
        let mut polled = Vec::from_iter(sockets.map(|socket| PollFd::new(socket, PollFlags::IN)));
        // A signal ends the wait early, and the caller comes again.
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        let mut has_news =
            Vec::from_iter(polled.iter().map(|one| !one.revents().is_empty())).into_iter();
        peers.retain_mut(|peer| self.serve_peer(peer, has_news.next() == Some(true)));
        loop {
            match net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Ok(socket) => peers.push(Peer { socket, since: Instant::now(), has_hung_up: None }),
                Err(Errno::AGAIN) => return,
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a client");
                    return std::thread::sleep(timeout);
                }
            }
        }
    }

    /// Greets `peer`, or notices that it has gone. Returns whether it stays.
    fn serve_peer(&self, peer: &mut Peer, has_news: bool) -> bool {
        match (&peer.has_hung_up, has_news) {
            (Some(_), false) => true,
            (None, false) => peer.since.elapsed() < MAX_SILENCE,
            (Some(has_hung_up), true) => {
                has_hung_up.store(true, SeqCst);
                self.wake();
                false
            }
            (None, true) => {
                peer.has_hung_up = self.greet(&peer.socket);
                peer.has_hung_up.is_some()
            }
        }
    }

    /// Answers a greeting. Returns the flag of the new client, if there is one.
    fn greet(&self, socket: &OwnedFd) -> Option<Arc<AtomicBool>> {
        let (theirs, memory) = Greeting::receive(socket)?;
        let root = self.root.as_os_str().as_encoded_bytes().to_owned();
        let mut own = Greeting { versions: Versions::SERVED, number: greeting::REFUSED, root };
        let vacant = self.clients.iter().position(|slot| slot.read().is_none());
        let admitted = match (own.versions.agree(theirs.versions), vacant) {
            (Err(outage), _) => Err(io::Error::other(format!("it {outage}"))),
            (_, None) => {
                own.number = greeting::FULL;
                Err(io::Error::other("there are too many clients"))
            }
            (_, Some(index)) => {
                self.new_client(memory, theirs.number).map(|client| (index, client))
            }
        };
        let (index, client) = match admitted {
            Ok(admitted) => admitted,
            Err(cause) => {
                tracing::warn!(process = theirs.number, %cause, "a client is refused");
                // The client may have gone already.
                let _ = own.send(socket, None);
                return None;
            }
        };
        own.number = greeting::WELCOME;
        own.send(socket, Some(client.doorbell.as_fd())).ok()?;
        let has_hung_up = client.has_hung_up.clone();
        *self.clients[index].write() = Some(client);
        self.client_limit.fetch_max(index + 1, Release);
        self.wake();
        Some(has_hung_up)
    }

    fn new_client(&self, memory: Option<OwnedFd>, process: u32) -> io::Result<Client> {
        let memory = File::from(memory.ok_or(io::Error::other("it has brought no window"))?);
        // A copy from memory that has shrunk would kill the service.
        let is_sealed = fcntl_get_seals(&memory)?.contains(SealFlags::SHRINK);
        let len = memory.metadata()?.len() as usize;
        if !is_sealed || !(window::MIN_BYTES..=window::MAX_BYTES).contains(&len) {
            return Err(io::Error::other("its window could shrink, or has a wrong length"));
        }
        let window = Window::shared(&memory, len)?;
        let doorbell = new_doorbell(&self.epoll)?;
        Ok(Client { window, process, doorbell, has_hung_up: Arc::default() })
    }

    fn for_each_window(&self, visit: impl Fn(&Window)) {
        for slot in &self.clients[..self.client_limit()] {
            if let Some(client) = &*slot.read() {
                visit(&client.window);
            }
        }
    }

    /// Runs `copy` on the window of `client`. A client that gives up may reuse its buffers, so what
    /// was copied counts only if it has not left afterwards either.
    #[inline]
    fn copy(
        &self,
        client: usize,
        copy: impl FnOnce(&Window) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let slot = self.clients.get(client).ok_or(Fault::Outage)?.read();
        let client = slot.as_ref().filter(|client| !client.has_left()).ok_or(Fault::Outage)?;
        copy(&client.window)?;
        if client.has_left() { Err(Fault::Outage) } else { Ok(()) }
    }
}

impl Client {
    #[inline]
    fn has_left(&self) -> bool {
        self.has_hung_up.load(SeqCst) || self.window.registers().has_left()
    }
}

/// Creates an event counter whose every change ends a wait on `epoll`. Nobody has to read it.
fn new_doorbell(epoll: &OwnedFd) -> io::Result<OwnedFd> {
    let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    epoll::add(epoll, &doorbell, epoll::EventData::new_u64(0), flags)?;
    Ok(doorbell)
}

impl CopyEngine for Listener {
    fn client_limit(&self) -> usize {
        self.client_limit.load(Acquire)
    }

    #[inline]
    fn doorbell(&self, client: usize) -> Doorbell {
        match &*self.clients[client].read() {
            None => Doorbell::Vacant,
            Some(client) if client.has_left() => {
                // The client could take its own flag back.
                client.has_hung_up.store(true, SeqCst);
                Doorbell::Left
            }
            Some(client) => Doorbell::Rung(client.window.registers().command_count()),
        }
    }

    fn process(&self, client: usize) -> u32 {
        self.clients[client].read().as_ref().map_or(0, |client| client.process)
    }

    async fn fetch(&self, client: usize, offset: u32, into: &mut [u8]) -> Result<(), Fault> {
        self.copy(client, |window| {
            window.span(offset, into.len())?.copy_to(into);
            Ok(())
        })
    }

    async fn store(&self, client: usize, offset: u32, from: &[u8]) -> Result<(), Fault> {
        self.copy(client, |window| {
            window.span(offset, from.len())?.copy_from(from);
            Ok(())
        })
    }

    async fn notify(&self, client: usize, answer_count: u32) {
        if let Some(client) = &*self.clients[client].read()
            && let Some(word) = client.window.registers().notify(answer_count)
        {
            window::wake(word);
        }
    }

    fn release(&self, client: usize) {
        if let Some(client) = self.clients[client].write().take() {
            // The client's own copy of the descriptor would keep it in the list.
            let _ = epoll::delete(&self.epoll, &client.doorbell);
        }
    }
}

impl HostEngine for Listener {
    fn sleep_unless(&self, is_work: impl FnOnce() -> bool) {
        self.for_each_window(|window| window.registers().arm());
        if !is_work() {
            let mut events = Vec::with_capacity(self.client_limit() + 1);
            // A signal ends the wait early, and the caller comes again.
            let _ = epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), None);
        }
    }

    fn wake(&self) {
        // The write fails only after 2^64 wakes.
        let _ = rustix::io::write(&self.own_doorbell, &1u64.to_ne_bytes());
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // The next service replaces a socket that stays.
        let _ = fs::remove_file(&self.socket_path);
    }
}
