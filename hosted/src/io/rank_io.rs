//! All I/O of one rank: it routes requests to a concentrator, and owns the threads that serve.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};

use gabion_core::Rank;
use gabion_core::driver::io::{Credit, Fault, FileId, needs_grants};
use gabion_core::io::Layout;
use gabion_core::io::v2::Operation;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::client::completion::Completion;
use super::client::groups::Groups;
use super::client::remote::Client;
use super::client::subrequest::Subrequest;
use super::concentrator::Concentrator;
use super::orders::fanout::Fanouts;
use super::packet::Header;
use super::storage::descriptor::Subfile;
use crate::transport::{self, Buffer, Channel, Endpoint, Handler, Packet, Pool, Role, Threading};
use crate::{Error, Result, codec};

/// What all clients together may have outstanding at one concentrator.
const CONCENTRATOR_BYTES: u64 = 4 << 20;
/// The same bound under the simulator. It is so small that five ranks already need grants.
const SIMULATED_CONCENTRATOR_BYTES: u64 = 256 << 10;
/// One client's credit, where grants bound the sum.
const GRANTED_CREDIT_BYTES: u64 = 256 << 10;
const IDLE_POOL_BYTES: u64 = 4 << 20;

const LONG_CHECKED_READ_BYTES: u64 = 2 << 20;

pub(crate) struct RankIo {
    pub(super) fanouts: Fanouts,
    own: Weak<Self>,
    endpoint: Weak<Endpoint>,
    pool: Arc<Pool>,
    credit: Credit,
    /// The memory of a concentrator that clients can be granted, if they must ask for grants.
    grant_bytes: Option<u64>,
    client: Client,
    concentrator: OnceLock<Concentrator>,
    file_count: AtomicU32,
    workers: Mutex<Vec<JoinHandle<()>>>,
    /// The most workers that a file has asked for.
    worker_count: AtomicUsize,
    /// Whether an idle worker is polling for packets.
    is_polling: AtomicBool,
    /// Whether this rank only serves, and holds no file itself.
    is_server: bool,
}

impl RankIo {
    pub(crate) fn open(endpoint: &Arc<Endpoint>, is_server: bool) -> Arc<Self> {
        let pool = Pool::new(IDLE_POOL_BYTES);
        let bytes =
            if endpoint.is_simulated() { SIMULATED_CONCENTRATOR_BYTES } else { CONCENTRATOR_BYTES };
        let grant_bytes = needs_grants(bytes, endpoint.rank_count()).then_some(bytes);
        let credit = match grant_bytes {
            Some(_) => Credit::share(GRANTED_CREDIT_BYTES, 1),
            None => Credit::share(bytes, endpoint.rank_count()),
        };
        let service = Arc::new_cyclic(|own| Self {
            fanouts: Fanouts::default(),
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
            is_polling: AtomicBool::new(false),
            is_server,
        });
        endpoint.open(Some(Channel::IO), |_| service)
    }

    /// Returns the id for the next file. Files are opened collectively, so every rank counts to the
    /// same id.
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
        let own = self.own.clone();
        let endpoint = self.endpoint.upgrade();
        let endpoint = endpoint.expect("a file holds its world");
        // Other ranks' requests must be taken in while this rank's own threads are busy.
        let is_hosting = move || own.upgrade().is_some_and(|own| own.concentrator().is_shared());
        endpoint.listen_for("io", is_hosting)?;
        self.start_threads()
    }

    /// Starts the workers. A rank that serves itself alone needs them only for transfers that
    /// nobody waits for, and to share the checking of long reads.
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
            if concentrator.is_shared() && !self.is_polling.swap(true, SeqCst) {
                let epoch = concentrator.work_epoch();
                if !concentrator.has_work() {
                    endpoint.poll_while_busy(|| concentrator.work_epoch() != epoch);
                }
                self.is_polling.store(false, SeqCst);
            }
        }
    }

    pub(crate) fn stop(&self) {
        if let Some(concentrator) = self.concentrator.get() {
            concentrator.stop();
        }
        // A worker's panic is our own bug, and has been printed.
        let threads = std::mem::take(&mut *self.workers.lock());
        for thread in threads {
            drop(thread.join());
        }
    }

    /// Has `subrequests` served, and ends their loans before it returns. The inner result is the
    /// first fault, or the file's length if the pieces ask for sizes.
    pub(super) fn run(
        &self,
        endpoint: &Endpoint,
        layout: Layout,
        subrequests: impl Iterator<Item = Subrequest>,
    ) -> Result<Result<u64, Fault>> {
        // A rank that makes call after call serves the others' requests between its own.
        if self.concentrator.get().is_some_and(Concentrator::is_shared) {
            endpoint.poll_as_server();
        }
        let (local, remote) = (Completion::new(layout), Completion::new(layout));
        let _loans = Withdrawal { client: &self.client, completion: &remote };
        // A local loan cannot be withdrawn, so its requests are served even if the world fails.
        self.dispatch(endpoint, [&local, &remote], true, subrequests, |concentrator| {
            let is_done = || concentrator.help(endpoint, &local).then_some(());
            endpoint.wait_through_failure(Role::Server, is_done);
            Ok(())
        })?;
        endpoint.wait_as(Role::Server, || remote.is_done().then_some(()))?;
        Ok(local.outcome().and_then(|bytes| Ok(bytes.max(remote.outcome()?))))
    }

    /// Queues `subrequests`. Their loans stand until [`Self::finish`], or until this call fails.
    pub(super) fn start(
        &self,
        endpoint: &Endpoint,
        completion: &Arc<Completion>,
        subrequests: impl Iterator<Item = Subrequest>,
    ) -> Result<()> {
        // Replies must not pile up at a concentrator while their ranks compute.
        if self.grant_bytes.is_some() {
            self.endpoint.upgrade().expect("a file holds its world").advance_in_background()?;
        }
        // A concentrator that answers only inside its own calls may be waiting for this rank.
        let may_wait = endpoint.threading() == Threading::Background;
        let dispatched =
            self.dispatch(endpoint, [completion; 2], may_wait, subrequests, |concentrator| {
                self.start_threads()?;
                concentrator.wake_worker();
                let must_help =
                    || endpoint.threading() == Threading::Forbidden || concentrator.is_full();
                endpoint.wait_as(Role::Server, || {
                    while must_help() && concentrator.serve(endpoint, None) {}
                    (!concentrator.is_full()).then_some(())
                })
            });
        if dispatched.is_err() {
            self.recall(endpoint, completion);
        }
        dispatched
    }

    /// Waits for what [`Self::start`] began, and ends its loans even if the world fails.
    pub(super) fn finish(&self, endpoint: &Endpoint, completion: &Arc<Completion>) -> Result<()> {
        let finished = endpoint.wait_as(Role::Server, || self.help(endpoint, completion));
        if finished.is_err() {
            self.recall(endpoint, completion);
        }
        finished
    }

    /// Ends the loans of `completion` after a failure of the world.
    fn recall(&self, endpoint: &Endpoint, completion: &Arc<Completion>) {
        self.client.withdraw(completion);
        endpoint.wait_through_failure(Role::Server, || self.help(endpoint, completion));
    }

    fn help(&self, endpoint: &Endpoint, completion: &Arc<Completion>) -> Option<()> {
        let own = self.concentrator.get();
        own.map_or(completion.is_done(), |own| own.help(endpoint, completion)).then_some(())
    }

    /// Sends each of `subrequests` to its concentrator. This rank's own are answered to `local`,
    /// and `after_local` runs after each group of them.
    fn dispatch(
        &self,
        endpoint: &Endpoint,
        [local, remote]: [&Arc<Completion>; 2],
        may_wait: bool,
        subrequests: impl Iterator<Item = Subrequest>,
        after_local: impl Fn(&Concentrator) -> Result<()>,
    ) -> Result<()> {
        // This rank's own share comes last, so that the others work on theirs meanwhile.
        let order = |subrequest: &Subrequest| {
            (subrequest.ioc == endpoint.rank(), subrequest.ioc, subrequest.command.target)
        };
        let mut groups = Groups::new(subrequests);
        while let Some(group) = groups.next_sorted_by(order) {
            endpoint.check()?;
            for subrequests in group.chunk_by_mut(|a, b| a.ioc == b.ioc) {
                if subrequests[0].ioc == endpoint.rank() {
                    if is_long_checked_read(subrequests) {
                        self.start_threads()?;
                    }
                    self.concentrator().submit(local, subrequests);
                    after_local(self.concentrator())?;
                } else {
                    self.client.send(endpoint, remote, may_wait, subrequests)?;
                }
            }
        }
        Ok(())
    }
}

/// Returns whether `subrequests` have so many checksums to compute that a worker should take part.
fn is_long_checked_read(subrequests: &[Subrequest]) -> bool {
    let commands = subrequests.iter().map(|subrequest| &subrequest.command);
    let checked =
        commands.filter(|own| own.operation == Operation::Read && own.has_checksum_list());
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

impl Handler for RankIo {
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()> {
        let own = || self.own.upgrade().expect("the endpoint holds its handlers");
        match Header::of(packet.head)? {
            Header::Replies(count) => self.client.accept(from, count, &packet.body)?,
            Header::Requests { count, is_granted } => {
                let body = packet.body.into_buffer();
                self.concentrator().accept(endpoint, from, count, is_granted, body)?
            }
            Header::Ask { serial, bytes } => self.concentrator().ask(endpoint, from, serial, bytes),
            Header::Grant(serial) => self.client.handle_grant(serial),
            Header::Dropped(file) => {
                // Closing a subfile can take long.
                if let Some(subfiles) = self.concentrator().release(file) {
                    endpoint.defer(move |_| {
                        drop(subfiles);
                        Ok(())
                    })?;
                }
            }
            Header::Orders(branch) => {
                let this = own();
                let orders = codec::decode(&packet.body)?;
                endpoint.defer(move |end| {
                    this.start_fanout(end, Some((from, branch)), orders).map(drop)
                })?;
            }
            Header::Answers(branch) => {
                self.put_answers(endpoint, branch, codec::decode(&packet.body)?)?
            }
        }
        Ok(())
    }

    fn is_request(&self, packet: &Packet) -> bool {
        matches!(Header::of(packet.head), Ok(Header::Requests { .. }))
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
