//! All I/O of one rank: it routes requests to a concentrator, and owns the threads that serve.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};

use gabion_core::Rank;
use gabion_core::io::{Credit, Fault, FileId, Layout};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::client::{Client, Piece};
use super::completion::Completion;
use super::concentrator::Concentrator;
use super::control::Answers;
use super::descriptor::Subfile;
use super::packet::Label;
use crate::transport::{Buffer, Channel, Endpoint, Handler, Packet, Pool, Threading};
use crate::{Error, Result, codec};

/// What all clients together may have outstanding at one concentrator.
const CONCENTRATOR_BYTES: u64 = 4 << 20;
const IDLE_POOL_BYTES: u64 = 4 << 20;
/// Requests are routed this many at a time, so a call's memory does not grow with its length.
const GROUP_COUNT: usize = 256;

pub(crate) struct Service {
    pub(super) answers: Answers,
    own: Weak<Self>,
    endpoint: Weak<Endpoint>,
    pool: Arc<Pool>,
    credit: Credit,
    client: Client,
    concentrator: OnceLock<Concentrator>,
    file_count: AtomicU32,
    workers: Mutex<Vec<JoinHandle<()>>>,
    /// The most workers that a file has asked for.
    worker_count: AtomicUsize,
    /// Whether this rank holds no file itself.
    is_server: bool,
}

impl Service {
    pub(crate) fn open(endpoint: &Arc<Endpoint>, is_server: bool) -> Arc<Self> {
        let pool = Pool::new(IDLE_POOL_BYTES);
        let credit = Credit::share(CONCENTRATOR_BYTES, endpoint.rank_count());
        let service = Arc::new_cyclic(|own| Self {
            answers: Answers::default(),
            own: own.clone(),
            worker_count: AtomicUsize::new(0),
            endpoint: Arc::downgrade(endpoint),
            client: Client::new(&pool, credit),
            pool,
            credit,
            concentrator: OnceLock::new(),
            file_count: AtomicU32::new(0),
            workers: Mutex::default(),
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
        self.concentrator.get_or_init(|| Concentrator::new(&self.pool, self.credit))
    }

    /// Starts to serve `subfiles` of a file that `holder_count` ranks have open.
    pub(super) fn host(
        &self,
        file: FileId,
        subfiles: HashMap<u32, Arc<Subfile>>,
        holder_count: u32,
        worker_count: u32,
    ) -> Result<()> {
        self.concentrator().host(file, subfiles, holder_count);
        self.worker_count.fetch_max(worker_count as usize, SeqCst);
        if holder_count == 1 && !self.is_server {
            return Ok(());
        }
        let (own, endpoint) = (self.own.clone(), self.endpoint.upgrade());
        let endpoint = endpoint.expect("a file holds its world");
        // Other ranks' requests must be taken in while this rank's own threads are busy.
        let is_hosting = move || own.upgrade().is_some_and(|own| own.concentrator().is_hosting());
        endpoint.listen_for("io", is_hosting)?;
        self.start_threads()
    }

    /// A rank that serves itself alone needs them only for transfers that nobody waits for.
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
        while self.concentrator().await_work() {
            while self.concentrator().serve(endpoint, None) {}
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
        let (local, remote) = (Completion::new(layout), Completion::new(layout));
        let _loans = Withdrawal { client: &self.client, completion: &remote };
        // A local loan cannot be withdrawn, so its requests are served even if the world fails.
        self.dispatch(endpoint, [&local, &remote], pieces, |concentrator| {
            endpoint.wait_through_failure(|| concentrator.help(endpoint, &local).then_some(()));
            Ok(())
        })?;
        endpoint.wait_for(|| remote.is_done().then_some(()))?;
        Ok(local.outcome().and_then(|bytes| Ok(bytes.max(remote.outcome()?))))
    }

    /// Queues `pieces`. Their loans stand until [`Self::finish`], or until this call fails.
    pub(super) fn start(
        &self,
        endpoint: &Endpoint,
        completion: &Arc<Completion>,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        self.dispatch(endpoint, [completion; 2], pieces, |concentrator| {
            self.start_threads()?;
            concentrator.wake_worker();
            let must_help =
                || endpoint.threading() == Threading::Forbidden || concentrator.is_full();
            endpoint.wait_for(|| {
                while must_help() && concentrator.serve(endpoint, None) {}
                (!concentrator.is_full()).then_some(())
            })
        })
        .inspect_err(|_| self.recall(endpoint, completion))
    }

    /// Waits for what [`Self::start`] began, and ends its loans even if the world fails.
    pub(super) fn finish(&self, endpoint: &Endpoint, completion: &Arc<Completion>) -> Result<()> {
        endpoint
            .wait_for(|| self.help(endpoint, completion))
            .inspect_err(|_| self.recall(endpoint, completion))
    }

    fn recall(&self, endpoint: &Endpoint, completion: &Arc<Completion>) {
        self.client.withdraw(completion);
        endpoint.wait_through_failure(|| self.help(endpoint, completion));
    }

    fn help(&self, endpoint: &Endpoint, completion: &Arc<Completion>) -> Option<()> {
        let own = self.concentrator.get();
        own.map_or(completion.is_done(), |own| own.help(endpoint, completion)).then_some(())
    }

    fn dispatch(
        &self,
        endpoint: &Endpoint,
        [local, remote]: [&Arc<Completion>; 2],
        mut pieces: impl Iterator<Item = Piece>,
        after_local: impl Fn(&Concentrator) -> Result<()>,
    ) -> Result<()> {
        let mut group = Vec::new();
        loop {
            endpoint.check()?;
            group.extend(pieces.by_ref().take(GROUP_COUNT));
            // This rank's own share comes last, so that the others work on theirs meanwhile. The
            // sort is stable, and requests on different subfiles never conflict.
            group.sort_by_key(|piece| {
                (piece.ioc == endpoint.rank(), piece.ioc, piece.request.target())
            });
            for pieces in group.chunk_by_mut(|a, b| a.ioc == b.ioc) {
                if pieces[0].ioc == endpoint.rank() {
                    self.concentrator()
                        .submit(local, pieces.iter().map(|piece| (piece.request, piece.loan)));
                    after_local(self.concentrator())?;
                } else {
                    self.client.send(endpoint, remote, pieces)?;
                }
            }
            if group.len() < GROUP_COUNT {
                return Ok(());
            }
            group.clear();
        }
    }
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
        match Label::of(packet.head)? {
            Label::Replies(count) => self.client.accept(from, count, &packet.body)?,
            Label::Requests(count) => {
                let concentrator = self.concentrator();
                let is_quick =
                    concentrator.accept(endpoint, from, count, packet.body.into_buffer())?;
                if endpoint.threading() == Threading::Forbidden {
                    while concentrator.serve(endpoint, None) {}
                } else if is_quick {
                    concentrator.serve(endpoint, None);
                } else {
                    concentrator.wake_worker();
                }
            }
            Label::Dropped(file) => self.concentrator().let_go(file),
            Label::Order(serial) => {
                let answer = self.obey(codec::decode(&packet.body)?)?;
                endpoint.send(from, Label::Answer(serial).on(Buffer::from_vec(answer)));
            }
            Label::Answer(serial) => self.answers.put(serial, packet.body.into_buffer()),
        }
        Ok(())
    }

    fn buffer(&self, bytes: usize) -> Buffer {
        self.pool.take(bytes)
    }
}
