//! One rank's I/O concentrator: the core's queue, and the subfiles that it serves.
//!
//! Any thread may serve. A caller on this rank serves until its own requests are done, so its I/O
//! costs neither a copy nor a change of thread. Workers serve the other ranks, and so do
//! such callers where that is quick.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use gabion_core::Rank;
use gabion_core::io::{
    Credit, Fault, FileId, Grants, Kind, Queue, Reply, Request, Statistics, Target,
};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::completion::{Completion, Loan};
use super::descriptor::Subfile;
use super::packet::{self, Label};
use super::shift::{self, Job, Origin, Task};
use crate::Result;
use crate::transport::{Buffer, Endpoint, Pool, Signal};

const QUEUE_CAPACITY: usize = 512;
const MAX_SHIFT_COUNT: usize = 128;
const MAX_SHIFT_BYTES: u64 = 256 << 10;
/// On slow storage, a shift takes one part in this many of the small requests that wait.
const SHIFT_PARTS: usize = 4;
/// Waking a worker takes longer than a request of this size on storage that answers this fast.
const MAX_QUICK_BYTES: u64 = 256 << 10;
const MAX_QUICK_NS: u64 = 1_000_000;

pub(super) struct Concentrator {
    pool: Arc<Pool>,
    credit: Credit,
    epoch: Instant,
    state: Mutex<State>,
    has_work: Signal,
    /// Whether other ranks use any of its files.
    is_shared: AtomicBool,
}

struct State {
    queue: Box<Queue<Job, QUEUE_CAPACITY>>,
    /// Arrivals that found the queue full, in order. Credits or grants bound them.
    overflow: VecDeque<(Request, Job)>,
    credits: HashMap<Rank, Credit>,
    /// For a client and its serial number, if clients must ask.
    grants: Option<Grants<(Rank, u64)>>,
    sets: HashMap<FileId, OpenSet>,
    /// The work that other ranks have sent since no request was waiting.
    arrived_bytes: u64,
    /// How long the last shift took.
    shift_ns: u64,
    is_stopped: bool,
}

struct OpenSet {
    /// This concentrator's own, by index.
    subfiles: HashMap<u32, Arc<Subfile>>,
    /// The ranks that have not dropped their handle.
    holder_count: u32,
    is_shared: bool,
}

impl Concentrator {
    pub(super) fn new(pool: &Arc<Pool>, credit: Credit, grant_bytes: Option<u64>) -> Self {
        let state = State {
            queue: Box::default(),
            overflow: VecDeque::new(),
            credits: HashMap::new(),
            grants: grant_bytes.map(Grants::new),
            sets: HashMap::new(),
            arrived_bytes: 0,
            shift_ns: 0,
            is_stopped: false,
        };
        let (state, has_work) = (Mutex::new(state), Signal::default());
        let is_shared = AtomicBool::new(false);
        Self { pool: pool.clone(), credit, epoch: Instant::now(), state, has_work, is_shared }
    }

    pub(super) fn host(
        &self,
        file: FileId,
        subfiles: HashMap<u32, Arc<Subfile>>,
        holder_count: u32,
        is_shared: bool,
    ) {
        let mut state = self.state.lock();
        state.sets.insert(file, OpenSet { subfiles, holder_count, is_shared });
        self.is_shared.fetch_or(is_shared, Relaxed);
    }

    /// Notes that a rank has dropped `file`, and [evicts](Self::evict) it after the last.
    pub(super) fn let_go(&self, file: FileId) -> Option<HashMap<u32, Arc<Subfile>>> {
        let is_last = self.state.lock().sets.get_mut(&file).is_some_and(|set| {
            set.holder_count -= 1;
            set.holder_count == 0
        });
        is_last.then(|| self.evict(file))
    }

    /// Stops serving `file`. Its subfiles are handed out, because closing one can take long.
    pub(super) fn evict(&self, file: FileId) -> HashMap<u32, Arc<Subfile>> {
        let mut state = self.state.lock();
        let evicted = state.sets.remove(&file);
        self.is_shared.store(state.sets.values().any(|set| set.is_shared), Relaxed);
        evicted.map(|set| set.subfiles).unwrap_or_default()
    }

    pub(super) fn subfile(&self, target: Target) -> Result<Arc<Subfile>, Fault> {
        self.state.lock().subfile(target)
    }

    pub(super) fn statistics(&self) -> Statistics {
        self.state.lock().queue.statistics()
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// Queues requests of this rank. Their loans must stand until they are answered.
    pub(super) fn submit(
        &self,
        completion: &Arc<Completion>,
        requests: impl ExactSizeIterator<Item = (Request, Loan)>,
    ) {
        completion.expect(requests.len());
        let (mut state, now_ns) = (self.state.lock(), self.now_ns());
        for (request, loan) in requests {
            state.enqueue(request, Job { origin: Origin::Local(completion.clone()), loan }, now_ns);
        }
    }

    /// Serves until `own` is done or nothing is ready, and says whether it is done.
    pub(super) fn help(&self, endpoint: &Endpoint, own: &Arc<Completion>) -> bool {
        while !own.is_done() && self.serve(endpoint, Some(own)) {}
        own.is_done()
    }

    pub(super) fn is_full(&self) -> bool {
        !self.state.lock().overflow.is_empty()
    }

    pub(super) fn wake_worker(&self) {
        self.has_work.notify_one();
    }

    /// Changes whenever a worker is woken.
    pub(super) fn work_epoch(&self) -> u64 {
        self.has_work.epoch()
    }

    pub(super) fn has_work(&self) -> bool {
        self.state.lock().queue.has_candidates()
    }

    /// Whether the caller had better serve what has arrived than wake a worker.
    pub(super) fn has_little_work(&self) -> bool {
        let state = self.state.lock();
        state.shift_ns < MAX_QUICK_NS && state.arrived_bytes <= MAX_QUICK_BYTES
    }

    /// Grants a client's wish to send a batch of `bytes`, now or when there is room.
    pub(super) fn ask(&self, endpoint: &Endpoint, client: Rank, serial: u64, bytes: u64) {
        let mut state = self.state.lock();
        if let Some(grants) = &mut state.grants {
            grants.handle_ask((client, serial), bytes);
        }
        state.send_grants(endpoint);
    }

    /// Queues a packet of requests from another rank, and answers bad ones at once.
    pub(super) fn accept(
        &self,
        endpoint: &Endpoint,
        from: Rank,
        count: usize,
        is_granted: bool,
        body: Buffer,
    ) -> Result<()> {
        let body = Arc::new(body);
        let (headers, mut data) = packet::split(&body, count)?;
        let (mut state, now_ns) = (self.state.lock(), self.now_ns());
        for header in headers {
            let admitted = Request::decode(header).and_then(|request| {
                let bytes = request.transfer_bytes();
                let write_bytes = if request.kind() == Kind::Write { bytes as usize } else { 0 };
                let payload = data.split_off(..write_bytes).ok_or((request.id(), Fault::Range))?;
                let is_covered = state.credits.entry(from).or_insert(self.credit).try_spend(bytes);
                is_covered.then_some((request, payload)).ok_or((request.id(), Fault::NoCredit))
            });
            match admitted {
                Ok((request, payload)) => {
                    state.arrived_bytes += weight(&request);
                    let origin = Origin::Remote { client: from, is_granted, packet: body.clone() };
                    state.enqueue(request, Job { origin, loan: Loan::shared(payload) }, now_ns);
                }
                Err((id, fault)) => {
                    let mut reply = self.pool.take(packet::data_offset(1, Reply::WIRE_BYTES));
                    reply.extend(&Reply { id, outcome: Err(fault) }.encode());
                    reply.grow(packet::data_offset(1, Reply::WIRE_BYTES) - Reply::WIRE_BYTES);
                    endpoint.send(from, Label::Replies(1).on(reply));
                }
            }
        }
        Ok(())
    }

    /// Serves one shift, and says whether there was one. `own` is what the caller waits for.
    pub(super) fn serve(&self, endpoint: &Endpoint, own: Option<&Arc<Completion>>) -> bool {
        let (mut state, start_ns) = (self.state.lock(), self.now_ns());
        let mut tasks = state.start_shift(start_ns);
        if tasks.is_empty() {
            return false;
        }
        if state.queue.has_candidates() {
            self.has_work.notify_one();
        } else {
            state.arrived_bytes = 0;
        }
        drop(state);
        let mut packets = shift::work(&mut tasks, endpoint, &self.pool);

        let (mut state, now_ns) = (self.state.lock(), self.now_ns());
        state.shift_ns = now_ns - start_ns;
        let mut concerns_others = false;
        for Task { ticket, job, outcome, .. } in tasks {
            let request = ticket.request();
            state.queue.handle_done(ticket, now_ns);
            match job.origin {
                Origin::Local(completion) => {
                    concerns_others |= own.is_none_or(|own| !Arc::ptr_eq(own, &completion));
                    completion.answer(&request, outcome);
                }
                Origin::Remote { client, is_granted, .. } => {
                    state
                        .credits
                        .entry(client)
                        .and_modify(|credit| credit.refund(request.transfer_bytes()));
                    if let Some(grants) = &mut state.grants
                        && is_granted
                    {
                        grants.handle_answer(&request);
                    }
                }
            }
        }
        state.refill(now_ns);
        state.send_grants(endpoint);
        if state.queue.has_candidates() {
            concerns_others = true;
            self.has_work.notify_one();
        }
        // The files are closed after a failure, whose notice tells a client more than a reply
        // would.
        if state.is_stopped {
            packets.clear();
        }
        drop(state);
        // Only now is the credit back, which a client may spend as soon as it has its answer.
        packets.into_iter().for_each(|(client, packet)| endpoint.send(client, packet));
        if concerns_others {
            endpoint.notify();
        }
        true
    }

    /// Sleeps until there may be work. Returns false once the concentrator has stopped.
    pub(super) fn await_work(&self) -> bool {
        loop {
            let (epoch, state) = (self.has_work.epoch(), self.state.lock());
            if state.is_stopped || state.queue.has_candidates() {
                return !state.is_stopped;
            }
            drop(state);
            self.has_work.sleep(epoch, None, || false);
        }
    }

    pub(super) fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.sets.clear();
        self.has_work.notify();
    }

    fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }
}

impl State {
    fn send_grants(&mut self, endpoint: &Endpoint) {
        while let Some((client, serial)) = self.grants.as_mut().and_then(Grants::poll_grant) {
            endpoint.send(client, Label::Grant(serial).on(Buffer::default()));
        }
    }

    fn enqueue(&mut self, request: Request, job: Job, now_ns: u64) {
        self.overflow.push_back((request, job));
        self.refill(now_ns);
    }

    fn refill(&mut self, now_ns: u64) {
        while let Some((request, job)) = self.overflow.pop_front() {
            if let Err(job) = self.queue.handle_request(request, job, now_ns) {
                return self.overflow.push_front((request, job));
            }
        }
    }

    /// Takes a worker's share of the small requests, and beyond that any that are adjacent.
    fn start_shift(&mut self, now_ns: u64) -> Vec<Task> {
        // Fast storage gains more from one reply for many requests than from several threads.
        let parts = if self.shift_ns < MAX_QUICK_NS { 1 } else { SHIFT_PARTS };
        let share_count = self.queue.len().div_ceil(parts);
        let (mut tasks, mut bytes) = (Vec::<Task>::new(), 0);
        while tasks.len() < MAX_SHIFT_COUNT && bytes < MAX_SHIFT_BYTES {
            let next = match tasks.last() {
                Some(last) if tasks.len() >= share_count => {
                    self.queue.poll_adjacent(&last.ticket.request(), now_ns)
                }
                _ => self.queue.poll_ready(now_ns),
            };
            let Some((ticket, job)) = next else { break };
            let request = ticket.request();
            bytes += weight(&request);
            tasks.push(Task {
                ticket,
                job,
                subfile: self.subfile(request.target()),
                outcome: Ok(0),
            });
        }
        tasks
    }

    fn subfile(&self, target: Target) -> Result<Arc<Subfile>, Fault> {
        let set = self.sets.get(&target.file).ok_or(Fault::NotOpen)?;
        set.subfiles.get(&target.subfile.0).cloned().ok_or(Fault::NoSubfile)
    }
}

/// The work of a request, in bytes. A sync or truncate may take long, so it fills a shift.
fn weight(request: &Request) -> u64 {
    match request.kind() {
        Kind::Sync | Kind::Truncate => MAX_SHIFT_BYTES + 1,
        _ => request.transfer_bytes(),
    }
}
