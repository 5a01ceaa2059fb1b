//! All I/O of one rank: it routes requests to a concentrator, and owns the threads that serve.

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};

use gabion_core::Rank;
use gabion_core::io::{Credit, Fault, FileId, Layout};
use parking_lot::Mutex;

use super::client::{Client, Piece};
use super::completion::Completion;
use super::concentrator::{Concentrator, WORKER_COUNT};
use super::packet::{self, Label};
use crate::transport::{Buffer, Channel, Endpoint, Handler, Packet, Pool, Signal, Threading};
use crate::{Error, Result};

/// What all clients together may have outstanding at one concentrator.
const CONCENTRATOR_BYTES: u64 = 8 << 20;
const IDLE_POOL_BYTES: u64 = 4 << 20;
/// Requests are routed this many at a time, so a call's memory does not grow with its length.
const GROUP_COUNT: usize = 256;

pub(crate) struct Service {
    endpoint: Weak<Endpoint>,
    pool: Arc<Pool>,
    credit: Credit,
    client: Client,
    concentrator: OnceLock<Concentrator>,
    file_count: AtomicU32,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Wakes the listener when there is a file to serve again.
    hosting: Signal,
    is_stopped: AtomicBool,
}

impl Service {
    pub(crate) fn open(endpoint: &Arc<Endpoint>) -> Arc<Self> {
        let pool = Pool::new(IDLE_POOL_BYTES);
        let credit = Credit::share(CONCENTRATOR_BYTES, endpoint.rank_count());
        endpoint.open(Some(Channel::IO), |_| Self {
            endpoint: Arc::downgrade(endpoint),
            client: Client::new(&pool, credit),
            pool,
            credit,
            concentrator: OnceLock::new(),
            file_count: AtomicU32::new(0),
            threads: Mutex::default(),
            hosting: Signal::default(),
            is_stopped: AtomicBool::new(false),
        })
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

    /// Starts to serve `subfiles` of a file.
    pub(super) fn host(
        self: &Arc<Self>,
        file: FileId,
        subfiles: Vec<Option<Arc<File>>>,
    ) -> Result<()> {
        let endpoint = self.endpoint.upgrade().expect("a file holds its world");
        self.concentrator().host(file, subfiles, endpoint.rank_count());
        self.hosting.notify();
        let mut threads = self.threads.lock();
        if !threads.is_empty()
            || endpoint.rank_count() == 1
            || endpoint.threading() == Threading::Forbidden
        {
            return Ok(());
        }
        let work: fn(&Self, &Endpoint) = Self::work;
        let listen = (endpoint.threading() == Threading::Background).then_some(Self::listen as _);
        for job in [work; WORKER_COUNT].into_iter().chain(listen) {
            let (service, endpoint) = (self.clone(), endpoint.clone());
            let thread = thread::Builder::new()
                .name("gabion-ioc".into())
                .spawn(move || job(&service, &endpoint));
            threads.push(
                thread.map_err(|cause| Error::Usage(format!("cannot start a thread: {cause}")))?,
            );
        }
        Ok(())
    }

    fn work(&self, endpoint: &Endpoint) {
        while self.concentrator().await_work() {
            while self.concentrator().serve(endpoint, None) {}
        }
    }

    /// Takes in other ranks' requests while this rank's own threads are busy.
    fn listen(&self, endpoint: &Endpoint) {
        let (is_stopped, is_hosting) =
            (|| self.is_stopped.load(SeqCst), || self.concentrator().is_hosting());
        while !is_stopped() {
            self.hosting.wait_for(|| (is_stopped() || is_hosting()).then_some(()));
            endpoint.wait_through_failure(|| (is_stopped() || !is_hosting()).then_some(()));
        }
    }

    pub(crate) fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.concentrator.get().inspect(|concentrator| concentrator.stop());
        self.hosting.notify();
        self.endpoint.upgrade().inspect(|endpoint| endpoint.notify());
        // A panic there is our own bug, and has been printed.
        self.threads.lock().drain(..).for_each(|thread| drop(thread.join()));
    }

    /// Has `pieces` served, and ends their loans before it returns. The inner result is the first
    /// fault, or the file's length if the pieces ask for sizes.
    pub(super) fn run(
        &self,
        endpoint: &Endpoint,
        layout: Layout,
        mut pieces: impl Iterator<Item = Piece>,
    ) -> Result<Result<u64, Fault>> {
        let (local, remote) = (Completion::new(layout), Completion::new(layout));
        let _loans = Withdrawal { client: &self.client, completion: &remote };
        let mut group = Vec::new();
        loop {
            endpoint.check()?;
            group.extend(pieces.by_ref().take(GROUP_COUNT));
            if group.is_empty() {
                break;
            }
            // This rank's own share comes last, so that the others work on theirs meanwhile.
            group.sort_by_key(|piece| (piece.ioc == endpoint.rank(), piece.ioc));
            for pieces in group.chunk_by_mut(|a, b| a.ioc == b.ioc) {
                if pieces[0].ioc == endpoint.rank() {
                    let requests = pieces.iter().map(|piece| (piece.request, piece.loan));
                    self.concentrator().run_local(endpoint, &local, requests);
                } else {
                    self.client.send(endpoint, &remote, pieces)?;
                }
            }
            group.clear();
        }
        endpoint.wait_for(|| remote.is_done().then_some(()))?;
        Ok(local.outcome().and_then(|bytes| Ok(bytes.max(remote.outcome()?))))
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
                let concentrator = self.concentrator.get().ok_or_else(packet::damaged)?;
                concentrator.accept(endpoint, from, count, packet.body)?;
                while endpoint.threading() == Threading::Forbidden
                    && concentrator.serve(endpoint, None)
                {}
            }
            Label::Dropped(file) => self.concentrator().let_go(file, 1),
        }
        Ok(())
    }

    fn buffer(&self, bytes: usize) -> Buffer {
        self.pool.take(bytes)
    }
}
