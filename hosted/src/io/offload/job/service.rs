//! A service among the ranks of an MPI job, and the copy engine for its clients.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::thread::{self, Scope};
use std::time::Instant;

use gabion_accel::service::{CopyEngine, Doorbell};
use gabion_core::Rank;
use gabion_core::driver::io::Fault;
use gabion_core::io::v2::Versions;
use parking_lot::Mutex;

use super::client::pause;
use super::executor::Executor;
use super::message::{self, Segments, ServiceInfo};
use crate::io::offload::service::{self, CLIENT_COUNT, HostEngine};
use crate::io::offload::window::Window;
use crate::transport::{Services, Signal};
use crate::{Error, Result};

struct Engine {
    services: &'static Services,
    clients: Box<[OnceLock<Client>]>,
    client_limit: AtomicUsize,
    change: Signal,
    /// Whether a worker has sent something since the mailbox was last polled.
    has_sent: AtomicBool,
}

struct Client {
    rank: Rank,
    /// A copy of what the client has written into its window.
    window: Window,
    command_count: AtomicU32,
    has_left: AtomicBool,
    is_released: AtomicBool,
    /// What has been stored since the client was last notified.
    stored: Mutex<Segments>,
}

/// Serves the job until all its other processes have ended. `roots` are the names of the root.
pub(crate) fn serve(
    roots: [PathBuf; 2],
    worker_count: u32,
    mut is_over: impl FnMut() -> bool,
) -> Result<()> {
    let info = ServiceInfo { versions: Versions::SERVED, roots: roots.to_vec() };
    let services = Services::join_as_service(&info.encode())?;
    let [root, _] = roots;
    tracing::info!(rank = services.own_rank.0, ?root, worker_count, "serving");
    let engine = &Engine {
        services,
        clients: (0..CLIENT_COUNT).map(|_| OnceLock::new()).collect(),
        client_limit: AtomicUsize::new(0),
        change: Signal::default(),
        has_sent: AtomicBool::new(false),
    };
    let executor = &Executor::new(root.clone());
    let mut busy = Instant::now();
    let outcome = thread::scope(|scope| {
        service::run(engine, &root, worker_count, || {
            let mut arrived = Vec::new();
            let is_transferring =
                services.mailbox.poll(&mut |from, message| arrived.push((from, message)))?;
            if engine.has_sent.swap(false, SeqCst) || !arrived.is_empty() {
                busy = Instant::now();
            }
            for (from, message) in arrived {
                engine.take(from, message, scope, executor)?;
            }
            if is_over() {
                return Err(Error::Interrupted);
            }
            pause(busy.elapsed(), is_transferring);
            Ok(!services.mailbox.poll_end()?)
        })
    });
    if outcome.is_err() {
        services.mailbox.abandon();
    }
    outcome
}

impl Engine {
    fn take<'scope>(
        &'scope self,
        from: Rank,
        message: Vec<u8>,
        scope: &'scope Scope<'scope, '_>,
        executor: &'scope Executor,
    ) -> Result<()> {
        let damaged = || Error::transport(format!("a message of rank {from} is damaged"));
        let (kind, number, body) = message::split_pair(&message).ok_or_else(damaged)?;
        match kind {
            message::WINDOW => {
                let client = self.attach(from)?;
                message::apply_segments(body, &client.window).ok_or_else(damaged)?;
                client.command_count.store(number, Release);
            }
            message::LEAVE => self.attach(from)?.has_left.store(true, SeqCst),
            message::CALL => {
                let call = body.to_vec();
                let answer =
                    move || self.send(from, message::with_body(kind, number, &executor.run(&call)));
                let builder = thread::Builder::new().name("gabion-call".into());
                builder.spawn_scoped(scope, answer).map_err(Error::no_thread)?;
            }
            _ => return Err(damaged()),
        }
        self.change.notify();
        Ok(())
    }

    fn attach(&self, rank: Rank) -> Result<&Client> {
        let index = self.services.client_index(rank);
        let slot = self.clients.get(index);
        let slot = slot.ok_or_else(|| Error::transport(format!("rank {rank} is one too many")))?;
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let window = Window::private()?;
        let client = slot.get_or_init(|| Client {
            rank,
            window,
            command_count: AtomicU32::new(0),
            has_left: AtomicBool::new(false),
            is_released: AtomicBool::new(false),
            stored: Mutex::default(),
        });
        self.client_limit.fetch_max(index + 1, Release);
        Ok(client)
    }

    fn client(&self, index: usize) -> Result<&Client, Fault> {
        self.clients[index]
            .get()
            .filter(|client| !client.has_left.load(SeqCst))
            .ok_or(Fault::Outage)
    }

    fn send(&self, to: Rank, message: Vec<u8>) {
        if let Err(cause) = self.services.mailbox.send(to, message) {
            tracing::error!(rank = to.0, %cause, "cannot answer");
        }
        self.has_sent.store(true, SeqCst);
    }
}

impl CopyEngine for Engine {
    fn client_limit(&self) -> usize {
        self.client_limit.load(Acquire)
    }

    fn doorbell(&self, client: usize) -> Doorbell {
        match self.clients[client].get() {
            Some(client) if !client.has_left.load(SeqCst) => {
                Doorbell::Rung(client.command_count.load(Acquire))
            }
            Some(client) if !client.is_released.load(SeqCst) => Doorbell::Left,
            _ => Doorbell::Vacant,
        }
    }

    fn process(&self, client: usize) -> u32 {
        self.clients[client].get().map_or(0, |client| client.rank.0)
    }

    async fn fetch(&self, client: usize, offset: u32, into: &mut [u8]) -> Result<(), Fault> {
        self.client(client)?.window.span(offset, into.len())?.copy_to(into);
        Ok(())
    }

    async fn store(&self, client: usize, offset: u32, from: &[u8]) -> Result<(), Fault> {
        let client = self.client(client)?;
        client.window.span(offset, from.len())?;
        client.stored.lock().push(offset, from);
        Ok(())
    }

    async fn notify(&self, client: usize, answer_count: u32) {
        if let Ok(client) = self.client(client) {
            // The lock keeps the messages in the order of their segments.
            let mut stored = client.stored.lock();
            self.send(client.rank, std::mem::take(&mut *stored).into_message(answer_count));
        }
    }

    fn release(&self, client: usize) {
        if let Some(client) = self.clients[client].get() {
            client.is_released.store(true, SeqCst);
        }
    }
}

impl HostEngine for Engine {
    fn sleep_unless(&self, is_work: impl FnOnce() -> bool) {
        let epoch = self.change.epoch();
        if !is_work() {
            self.change.sleep(epoch, None, || false);
        }
    }

    fn wake(&self) {
        self.change.notify();
    }
}
