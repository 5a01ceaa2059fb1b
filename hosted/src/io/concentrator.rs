//! One rank's I/O concentrator: the core's queue, and the subfiles that it serves.
//!
//! Any thread may serve. A caller on this rank serves until its own requests are done, so its I/O
//! costs neither a copy nor a change of thread. Workers serve the other ranks.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use gabion_core::Rank;
use gabion_core::io::{Credit, Fault, FileId, Kind, Queue, Reply, Request, Target};
use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};

use super::completion::{Completion, Loan};
use super::packet::{self, Label};
use super::shift::{self, Job, Origin, Task};
use crate::Result;
use crate::transport::{Buffer, Endpoint, Pool};

const QUEUE_CAPACITY: usize = 512;
const MAX_SHIFT_COUNT: usize = 128;
const MAX_SHIFT_BYTES: u64 = 256 << 10;
pub(super) const WORKER_COUNT: usize = 4;

pub(super) struct Concentrator {
    pool: Arc<Pool>,
    credit: Credit,
    epoch: Instant,
    state: Mutex<State>,
    has_work: Condvar,
}

struct State {
    queue: Box<Queue<Job, QUEUE_CAPACITY>>,
    /// Arrivals that found the queue full, in order. The clients' credits bound them.
    overflow: VecDeque<(Request, Job)>,
    credits: HashMap<Rank, Credit>,
    sets: HashMap<FileId, OpenSet>,
    is_stopped: bool,
}

struct OpenSet {
    /// By index; `None` for those of other concentrators.
    subfiles: Vec<Option<Arc<File>>>,
    /// The ranks that have not dropped their handle.
    holder_count: u32,
}

impl Concentrator {
    pub(super) fn new(pool: &Arc<Pool>, credit: Credit) -> Self {
        let state = State {
            queue: Box::default(),
            overflow: VecDeque::new(),
            credits: HashMap::new(),
            sets: HashMap::new(),
            is_stopped: false,
        };
        let (state, has_work) = (Mutex::new(state), Condvar::new());
        Self { pool: pool.clone(), credit, epoch: Instant::now(), state, has_work }
    }

    pub(super) fn host(&self, file: FileId, subfiles: Vec<Option<Arc<File>>>, holder_count: u32) {
        self.state.lock().sets.insert(file, OpenSet { subfiles, holder_count });
    }

    /// Stops serving `file` if `count` more ranks are the last to let go of it.
    pub(super) fn let_go(&self, file: FileId, count: u32) {
        let mut state = self.state.lock();
        let Some(set) = state.sets.get_mut(&file) else { return };
        set.holder_count = set.holder_count.saturating_sub(count);
        if set.holder_count == 0 {
            // Closing a large scratch file takes long, so it happens outside the lock.
            let _set = state.sets.remove(&file);
            drop(state);
        }
    }

    pub(super) fn is_hosting(&self) -> bool {
        !self.state.lock().sets.is_empty()
    }

    /// Serves requests of this rank, and returns when all are answered, even if the world fails.
    pub(super) fn run_local(
        &self,
        endpoint: &Endpoint,
        completion: &Arc<Completion>,
        requests: impl ExactSizeIterator<Item = (Request, Loan)>,
    ) {
        completion.expect(requests.len());
        let (mut state, now_ns) = (self.state.lock(), self.now_ns());
        for (request, loan) in requests {
            state.enqueue(request, Job { origin: Origin::Local(completion.clone()), loan }, now_ns);
        }
        drop(state);
        endpoint.wait_through_failure(|| {
            while !completion.is_done() && self.serve(endpoint, Some(completion)) {}
            completion.is_done().then_some(())
        });
    }

    /// Queues a packet of requests from another rank. Bad ones are answered at once.
    pub(super) fn accept(
        &self,
        endpoint: &Endpoint,
        from: Rank,
        count: usize,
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
                    let origin = Origin::Remote(from, body.clone());
                    state.enqueue(request, Job { origin, loan: Loan::shared(payload) }, now_ns);
                }
                Err((id, fault)) => {
                    let reply = self.pool.copy_of(&Reply { id, outcome: Err(fault) }.encode());
                    endpoint.send(from, Label::Replies(1).on(reply));
                }
            }
        }
        self.has_work.notify_one();
        Ok(())
    }

    /// Serves one shift, and says whether there was one. `own` is what the caller waits for.
    pub(super) fn serve(&self, endpoint: &Endpoint, own: Option<&Arc<Completion>>) -> bool {
        let mut state = self.state.lock();
        let mut tasks = state.start_shift(self.now_ns());
        if tasks.is_empty() {
            return false;
        }
        if state.queue.has_candidates() {
            self.has_work.notify_one();
        }
        drop(state);
        let packets = shift::work(&mut tasks, &self.pool);

        let (mut state, now_ns) = (self.state.lock(), self.now_ns());
        let mut concerns_others = false;
        for Task { ticket, job, outcome, .. } in tasks {
            let request = ticket.request();
            state.queue.handle_done(ticket, now_ns);
            match job.origin {
                Origin::Local(completion) => {
                    concerns_others |= own.is_none_or(|own| !Arc::ptr_eq(own, &completion));
                    completion.answer(&request, outcome);
                }
                Origin::Remote(client, _) => {
                    state
                        .credits
                        .entry(client)
                        .and_modify(|credit| credit.refund(request.transfer_bytes()));
                }
            }
        }
        state.refill(now_ns);
        if state.queue.has_candidates() {
            concerns_others = true;
            self.has_work.notify_one();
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
        let mut state = self.state.lock();
        self.has_work
            .wait_while(&mut state, |state| !state.is_stopped && !state.queue.has_candidates());
        !state.is_stopped
    }

    pub(super) fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.sets.clear();
        self.has_work.notify_all();
    }

    fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }
}

impl State {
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
        let share_count = self.queue.len().div_ceil(WORKER_COUNT);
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
            // A sync or truncate may take long, so nothing queues behind it in the shift.
            bytes += Some(request.transfer_bytes())
                .filter(|&bytes| bytes > 0)
                .unwrap_or(MAX_SHIFT_BYTES);
            tasks.push(Task {
                ticket,
                job,
                subfile: self.subfile(request.target()),
                outcome: Ok(0),
            });
        }
        tasks
    }

    fn subfile(&self, target: Target) -> Result<Arc<File>, Fault> {
        let set = self.sets.get(&target.file).ok_or(Fault::NotOpen)?;
        set.subfiles.get(target.subfile.0 as usize).cloned().flatten().ok_or(Fault::NoSubfile)
    }
}
