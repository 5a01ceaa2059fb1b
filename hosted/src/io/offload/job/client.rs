//! A rank's links to the services of its job. They share one mailbox, which any thread that waits
//! empties for all.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gabion_core::Rank;
use gabion_core::driver::io::window::COMMAND_BYTES;
use gabion_core::io::offload::{Outage, Place};
use gabion_core::io::v2::Versions;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::message::{self, Segments, ServiceInfo};
use crate::io::offload::client::{Connection, Link, NAPS, commands_between};
use crate::io::offload::service::CLIENT_COUNT;
use crate::io::offload::window::Window;
use crate::nap::NapPolicy;
use crate::transport::Services;

/// A waiter only yields its core for this long, and then naps.
const SPIN_TIME: Duration = Duration::from_micros(100);
/// MPI moves a long message only while it is polled.
const TRANSFER_NAPS: NapPolicy = NapPolicy { longest: Duration::from_micros(100), ..NAPS };
const QUIET_NAPS: NapPolicy = NapPolicy { longest: Duration::from_millis(2), ..NAPS };

static CLIENT: OnceLock<Result<Client, String>> = OnceLock::new();

/// This process as a client of the job's services.
pub(super) struct Client {
    dispatcher: Arc<Dispatcher>,
    connections: Vec<Arc<Connection>>,
}

struct Dispatcher {
    services: &'static Services,
    /// One inbox for each service.
    inboxes: Vec<Inbox>,
    call_count: AtomicU32,
    /// The results of calls that their threads have not picked up yet.
    results: Mutex<HashMap<u32, Vec<u8>>>,
    is_transferring: AtomicBool,
    is_broken: AtomicBool,
    started: Instant,
}

struct Inbox {
    window: Window,
    answer_count: AtomicU32,
}

struct JobLink {
    dispatcher: Arc<Dispatcher>,
    /// The index of this link's service among all.
    index: usize,
}

/// Returns the names of the root that the job's services have. A service gets none, and neither
/// does a job without services.
pub(super) fn roots() -> Vec<PathBuf> {
    let services = Services::get().filter(|services| !services.is_service());
    services.map_or(Vec::new(), |services| ServiceInfo::decode(&services.infos[0]).roots)
}

/// Returns the connection to each of the job's services.
pub(crate) fn connections() -> io::Result<Vec<Arc<Connection>>> {
    Ok(Client::get()?.connections.clone())
}

/// Yields or naps once, in a wait that has lasted for `waited`.
pub(super) fn pause(waited: Duration, is_transferring: bool) {
    if waited < SPIN_TIME {
        return std::thread::yield_now();
    }
    let naps = if is_transferring { TRANSFER_NAPS } else { QUIET_NAPS };
    std::thread::sleep(naps.nap(waited));
}

impl Client {
    pub(super) fn get() -> io::Result<&'static Self> {
        let services =
            Services::get().ok_or(io::Error::other("this job has no offload service"))?;
        let client = CLIENT.get_or_init(|| Self::new(services));
        client.as_ref().map_err(|problem| io::Error::other(problem.clone()))
    }

    fn new(services: &'static Services) -> Result<Self, String> {
        let name = |rank: Rank| format!("the offload service on MPI rank {rank}");
        let infos = Vec::from_iter(services.infos.iter().map(|info| ServiceInfo::decode(info)));
        for (&rank, info) in services.ranks.iter().zip(&infos) {
            Versions::SERVED
                .agree(info.versions)
                .map_err(|outage| format!("{} {outage}", name(rank)))?;
            if info.roots.first() != infos[0].roots.first() {
                return Err(format!("{} has another root than the first service", name(rank)));
            }
        }
        if services.client_index(services.own_rank) >= CLIENT_COUNT {
            return Err(format!("offload services take at most {CLIENT_COUNT} ranks"));
        } else if !services.is_thread_safe {
            return Err("an offload service cannot be used at MPI_THREAD_FUNNELED".into());
        }
        let inbox = |_| Ok(Inbox { window: Window::private()?, answer_count: AtomicU32::new(0) });
        let inboxes = infos.iter().map(inbox).collect::<io::Result<_>>();
        let dispatcher = Arc::new(Dispatcher {
            services,
            inboxes: inboxes.map_err(|cause| cause.to_string())?,
            call_count: AtomicU32::new(0),
            results: Mutex::default(),
            is_transferring: AtomicBool::new(false),
            is_broken: AtomicBool::new(false),
            started: Instant::now(),
        });
        let connect = |(index, &rank): (usize, &Rank)| {
            let link = Box::new(JobLink { dispatcher: dispatcher.clone(), index });
            Arc::new(Connection::new(name(rank), None, PathBuf::new(), link, Duration::ZERO))
        };
        let connections = services.ranks.iter().enumerate().map(connect).collect();
        Ok(Self { dispatcher, connections })
    }

    pub(super) fn service_count(&self) -> usize {
        self.connections.len()
    }

    /// Sends the first service a call, and waits for its result. The launcher ends the job if a
    /// service dies, so the wait has no limit.
    pub(super) fn call(&self, call: &[u8]) -> io::Result<Vec<u8>> {
        let number = self.dispatcher.call_count.fetch_add(1, Relaxed);
        self.dispatcher.send(0, message::with_body(message::CALL, number, call));
        let started = Instant::now();
        loop {
            self.dispatcher
                .receive()
                .map_err(|outage| io::Error::other(format!("its service {outage}")))?;
            if let Some(result) = self.dispatcher.results.lock().remove(&number) {
                return Ok(result);
            }
            pause(started.elapsed(), self.dispatcher.is_transferring.load(Relaxed));
        }
    }
}

impl Dispatcher {
    /// Sends `message` to service `index`. An error shows at the next receive.
    fn send(&self, index: usize, message: Vec<u8>) {
        if self.services.mailbox.send(self.services.ranks[index], message).is_err() {
            self.is_broken.store(true, Relaxed);
        }
    }

    /// Takes in what has arrived from all services.
    fn receive(&self) -> Result<(), Outage> {
        let mut is_sound = true;
        let polled = self.services.mailbox.poll(&mut |from, message| {
            is_sound &= self.take(from, &message).is_some();
        });
        self.is_transferring.store(matches!(polled, Ok(true)), Relaxed);
        if polled.is_err() || !is_sound {
            self.is_broken.store(true, Relaxed);
        }
        if self.is_broken.load(Relaxed) { Err(Outage::Absent) } else { Ok(()) }
    }

    /// Takes in one message. Returns `None` if it is damaged.
    fn take(&self, from: Rank, message: &[u8]) -> Option<()> {
        let inbox = &self.inboxes[self.services.ranks.binary_search(&from).ok()?];
        match message::split_pair(message)? {
            (message::WINDOW, count, body) => {
                message::apply_segments(body, &inbox.window)?;
                inbox.answer_count.store(count, Release);
            }
            (message::CALL, number, body) => drop(self.results.lock().insert(number, body.into())),
            _ => return None,
        }
        Some(())
    }
}

impl Link for JobLink {
    fn version(&self) -> u32 {
        Versions::SERVED.newest
    }

    fn window(&self) -> &Window {
        &self.dispatcher.inboxes[self.index].window
    }

    fn ring(&self, indices: Range<u32>) {
        let mut segments = Segments::default();
        for (offset, command) in commands_between(self.window(), indices.clone()) {
            let places = [
                (Place { offset, bytes: COMMAND_BYTES as u32 }, true),
                (command.data, command.operation.sends_data()),
                (command.extra, command.operation.sends_extra()),
            ];
            for (place, is_sent) in places {
                if is_sent && place.bytes > 0 {
                    segments.push_span(place.offset, self.window().own(place));
                }
            }
        }
        self.dispatcher.send(self.index, segments.into_message(indices.end));
    }

    fn answer_count(&self) -> Result<u32, Outage> {
        self.dispatcher.receive()?;
        Ok(self.dispatcher.inboxes[self.index].answer_count.load(Acquire))
    }

    fn sleep(&self, _: u32, waited: Duration) -> bool {
        pause(waited, self.dispatcher.is_transferring.load(Relaxed));
        true
    }

    /// Returns the launcher watches the service, so this returns only the time.
    fn heartbeat(&self) -> Result<u32, Outage> {
        Ok(self.dispatcher.started.elapsed().as_millis() as u32)
    }

    fn leave(&self) {
        self.dispatcher.send(self.index, message::with_body(message::LEAVE, 0, &[]));
    }
}
