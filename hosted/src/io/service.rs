//! All I/O of one rank: it routes requests to a concentrator, and owns the threads that serve.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};

use gabion_core::Rank;
use gabion_core::io::v2::Operation;
use gabion_core::io::{Credit, Fault, FileId, Layout, needs_grants};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::client::{Client, Piece};
use super::completion::Completion;
use super::concentrator::Concentrator;
use super::descriptor::Subfile;
use super::errand::Errands;
use super::packet::Label;
use crate::transport::{self, Buffer, Channel, Endpoint, Handler, Packet, Pool, Role, Threading};
use crate::{Error, Result, codec};

/// What all clients together may have outstanding at one concentrator.
const CONCENTRATOR_BYTES: u64 = 4 << 20;
/// With this, a simulation of five ranks has too many for credit alone.
const SIMULATED_CONCENTRATOR_BYTES: u64 = 256 << 10;
/// One client's credit, where grants bound the sum.
const GRANTED_CREDIT_BYTES: u64 = 256 << 10;
const IDLE_POOL_BYTES: u64 = 4 << 20;
/// Requests are routed this many at a time, so a call's memory does not grow with its length.
const GROUP_COUNT: usize = 256;
const LONG_CHECKED_READ_BYTES: u64 = 2 << 20;

pub(crate) struct Service {
    pub(super) errands: Errands,
    own: Weak<Self>,
    endpoint: Weak<Endpoint>,
    pool: Arc<Pool>,
    credit: Credit,
    /// The room of a concentrator, if its clients must ask for grants.
    grant_bytes: Option<u64>,
    client: Client,
    concentrator: OnceLock<Concentrator>,
    file_count: AtomicU32,
    workers: Mutex<Vec<JoinHandle<()>>>,
    /// The most workers that a file has asked for.
    worker_count: AtomicUsize,
    /// Whether a worker is looking for packets.
    is_lingering: AtomicBool,
    /// Whether this rank holds no file itself.
    is_server: bool,
}

impl Service {
    pub(crate) fn open(endpoint: &Arc<Endpoint>, is_server: bool) -> Arc<Self> {
        let pool = Pool::new(IDLE_POOL_BYTES);
        let bytes = match endpoint.is_simulated() {
            true => SIMULATED_CONCENTRATOR_BYTES,
            false => CONCENTRATOR_BYTES,
        };
        let grant_bytes = needs_grants(bytes, endpoint.rank_count()).then_some(bytes);
        let credit = match grant_bytes {
            Some(_) => Credit::share(GRANTED_CREDIT_BYTES, 1),
            None => Credit::share(bytes, endpoint.rank_count()),
        };
        let service = Arc::new_cyclic(|own| Self {
            errands: Errands::default(),
            own: own.clone(),
            worker_count: AtomicUsize::new(0),
            endpoint: Arc::downgrade(endpoint),
            client: Client::new(&pool, credit, grant_bytes.is_some()),
            pool,
            credit,
            grant_bytes,
            concentrator: OnceLock::new(),
            file_count: AtomicU32::new(0),
            workers: Mutex::default(),
            is_lingering: AtomicBool::new(false),
            is_server,
        });
        endpoint.open(Some(Channel::IO), |_| service)
    }

    /// Files are opened collectively, so every rank counts to the same id.
    pub(super) fn next_file_id(&self) -> FileId {
        FileId(self.file_count.fetch_add(1, SeqCst))
    }

    pub(super) fn piece_bytes(&self) -> u64 {
        self.client.piece_bytes()
    }

    pub(super) fn concentrator(&self) -> &Concentrator {
        self.concentrator
            .get_or_init(|| Concentrator::new(&self.pool, self.credit, self.grant_bytes))
    }

    /// Starts to serve `subfiles` of a file that `holder_count` ranks have open.
    pub(super) fn host(
        &self,
        file: FileId,
        subfiles: HashMap<u32, Arc<Subfile>>,
        holder_count: u32,
        worker_count: u32,
    ) -> Result<()> {
        let is_shared = holder_count > 1 || self.is_server;
        self.concentrator().host(file, subfiles, holder_count, is_shared);
        self.concentrator().allow_long_work(worker_count);
        self.worker_count.fetch_max(worker_count as usize, SeqCst);
        if !is_shared {
            return Ok(());
        }
        let (own, endpoint) = (self.own.clone(), self.endpoint.upgrade());
        let endpoint = endpoint.expect("a file holds its world");
        // Other ranks' requests must be taken in while this rank's own threads are busy.
        let is_hosting = move || own.upgrade().is_some_and(|own| own.concentrator().is_shared());
        endpoint.listen_for("io", is_hosting)?;
        self.start_threads()
    }

    /// Starts the workers. A rank that serves itself alone needs them only for transfers that nobody
    /// waits for, and to share the checking of long reads.
    fn start_threads(&self) -> Result<()> {
        let (own, endpoint) =
            self.own.upgrade().zip(self.endpoint.upgrade()).expect("a file holds its world");
        let mut threads = self.workers.lock();
        while endpoint.threading() > Threading::Forbidden
            && threads.len() < self.worker_count.load(SeqCst)
        {
            let (service, endpoint) = (own.clone(), endpoint.clone());
            let thread = thread::Builder::new()
                .name("gabion-ioc".into())
                .spawn(move || service.work(&endpoint));
            threads.push(thread.map_err(Error::no_thread)?);
        }
        Ok(())
    }

    fn work(&self, endpoint: &Endpoint) {
        transport::enter_background();
        let concentrator = self.concentrator();
        while concentrator.await_work() {
            while concentrator.serve(endpoint, None) || concentrator.serve_long(endpoint) {}
            // More requests are likely, and a thread that takes them in itself need not be woken.
            if concentrator.is_shared() && !self.is_lingering.swap(true, SeqCst) {
                let epoch = concentrator.work_epoch();
                if !concentrator.has_work() {
                    endpoint.linger_as_server(|| concentrator.work_epoch() != epoch);
                }
                self.is_lingering.store(false, SeqCst);
            }
        }
    }

    pub(crate) fn stop(&self) {
        self.concentrator.get().inspect(|concentrator| concentrator.stop());
        // A panic there is our own bug, and has been printed.
        let threads = std::mem::take(&mut *self.workers.lock());
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    /// Has `pieces` served, and ends their loans before it returns. The inner result is the first
    /// fault, or the file's length if the pieces ask for sizes.
    pub(super) fn run(
        &self,
        endpoint: &Endpoint,
        layout: Layout,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<Result<u64, Fault>> {
        // A rank that makes call after call serves the others' requests between its own.
        if self.concentrator.get().is_some_and(Concentrator::is_shared) {
            endpoint.poll_as_server();
        }
        let (local, remote) = (Completion::new(layout), Completion::new(layout));
        let _loans = Withdrawal { client: &self.client, completion: &remote };
        // A local loan cannot be withdrawn, so its requests are served even if the world fails.
        self.dispatch(endpoint, [&local, &remote], true, pieces, |concentrator| {
            let is_done = || concentrator.help(endpoint, &local).then_some(());
            endpoint.wait_through_failure(Role::Server, is_done);
            Ok(())
        })?;
        endpoint.wait_as(Role::Server, || remote.is_done().then_some(()))?;
        Ok(local.outcome().and_then(|bytes| Ok(bytes.max(remote.outcome()?))))
    }

    /// Queues `pieces`. Their loans stand until [`Self::finish`], or until this call fails.
    pub(super) fn start(
        &self,
        endpoint: &Endpoint,
        completion: &Arc<Completion>,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        // Replies must not pile up at a concentrator while their ranks compute.
        if self.grant_bytes.is_some() {
            self.endpoint.upgrade().expect("a file holds its world").advance_in_background()?;
        }
        // A concentrator that answers only inside its own calls may be waiting for this rank.
        let may_wait = endpoint.threading() == Threading::Background;
        self.dispatch(endpoint, [completion; 2], may_wait, pieces, |concentrator| {
            self.start_threads()?;
            concentrator.wake_worker();
            let must_help =
                || endpoint.threading() == Threading::Forbidden || concentrator.is_full();
            endpoint.wait_as(Role::Server, || {
                while must_help() && concentrator.serve(endpoint, None) {}
                (!concentrator.is_full()).then_some(())
            })
        })
        .inspect_err(|_| self.recall(endpoint, completion))
    }

    /// Waits for what [`Self::start`] began, and ends its loans even if the world fails.
    pub(super) fn finish(&self, endpoint: &Endpoint, completion: &Arc<Completion>) -> Result<()> {
        endpoint
            .wait_as(Role::Server, || self.help(endpoint, completion))
            .inspect_err(|_| self.recall(endpoint, completion))
    }

    fn recall(&self, endpoint: &Endpoint, completion: &Arc<Completion>) {
        self.client.withdraw(completion);
        endpoint.wait_through_failure(Role::Server, || self.help(endpoint, completion));
    }

    fn help(&self, endpoint: &Endpoint, completion: &Arc<Completion>) -> Option<()> {
        let own = self.concentrator.get();
        own.map_or(completion.is_done(), |own| own.help(endpoint, completion)).then_some(())
    }

    fn dispatch(
        &self,
        endpoint: &Endpoint,
        [local, remote]: [&Arc<Completion>; 2],
        may_wait: bool,
        mut pieces: impl Iterator<Item = Piece>,
        after_local: impl Fn(&Concentrator) -> Result<()>,
    ) -> Result<()> {
        let mut group = Vec::new();
        loop {
            endpoint.check()?;
            group.extend(pieces.by_ref().take(GROUP_COUNT));
            // This rank's own share comes last, so that the others work on theirs meanwhile. The
            // sort is stable, and one call's requests on different subfiles never conflict.
            group.sort_by_key(|piece| {
                (piece.ioc == endpoint.rank(), piece.ioc, piece.command.target)
            });
            for pieces in group.chunk_by_mut(|a, b| a.ioc == b.ioc) {
                if pieces[0].ioc == endpoint.rank() {
                    if is_long_checked_read(pieces) {
                        self.start_threads()?;
                    }
                    self.concentrator().submit(local, pieces);
                    after_local(self.concentrator())?;
                } else {
                    self.client.send(endpoint, remote, may_wait, pieces)?;
                }
            }
            if group.len() < GROUP_COUNT {
                return Ok(());
            }
            group.clear();
        }
    }
}

/// Whether `pieces` have so many checksums to compute that a worker should take part.
fn is_long_checked_read(pieces: &[Piece]) -> bool {
    let commands = pieces.iter().map(|piece| &piece.command);
    let checked = commands.filter(|own| own.operation == Operation::Read && own.extra.bytes > 0);
    checked.map(|command| command.bytes).sum::<u64>() >= LONG_CHECKED_READ_BYTES
}

/// Takes a caller's buffers back if it leaves before its answers have come.
struct Withdrawal<'a> {
    client: &'a Client,
    completion: &'a Arc<Completion>,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        if !self.completion.is_done() {
            self.client.withdraw(self.completion);
        }
    }
}

impl Handler for Service {
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()> {
        let own = || self.own.upgrade().expect("the endpoint holds its handlers");
        match Label::of(packet.head)? {
            Label::Replies(count) => self.client.accept(from, count, &packet.body)?,
            Label::Requests { count, is_granted } => {
                let body = packet.body.into_buffer();
                self.concentrator().accept(endpoint, from, count, is_granted, body)?
            }
            Label::Ask { serial, bytes } => self.concentrator().ask(endpoint, from, serial, bytes),
            Label::Grant(serial) => self.client.handle_grant(serial),
            Label::Dropped(file) => {
                // Closing a subfile can take long.
                if let Some(subfiles) = self.concentrator().let_go(file) {
                    endpoint.defer(move |_| {
                        drop(subfiles);
                        Ok(())
                    })?;
                }
            }
            Label::Orders(run) => {
                let (this, orders) = (own(), codec::decode(&packet.body)?);
                endpoint
                    .defer(move |end| this.run_errand(end, Some((from, run)), orders).map(drop))?;
            }
            Label::Answers(run) => self.put_answers(endpoint, run, codec::decode(&packet.body)?)?,
        }
        Ok(())
    }

    fn is_request(&self, packet: &Packet) -> bool {
        matches!(Label::of(packet.head), Ok(Label::Requests { .. }))
    }

    fn serve(&self, endpoint: &Endpoint, role: Role) {
        let concentrator = self.concentrator();
        if endpoint.threading() == Threading::Forbidden {
            while concentrator.serve(endpoint, None) {}
        } else if role == Role::Server && concentrator.has_little_work() {
            concentrator.serve(endpoint, None);
        } else {
            concentrator.wake_worker();
        }
    }

    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        Some(self.pool.take(bytes))
    }
}
