//! One rank's I/O concentrator: the core's state machine, and the subfiles that it serves.
//!
//! Any thread may serve. A caller on this rank serves until its own requests are done, so its I/O
//! costs neither a copy nor a change of thread. Workers serve the other ranks, and so do
//! such callers where that is quick. Work near storage is left to the workers, and never takes all
//! of them.

mod tasks;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use gabion_accel::near::Workspace;
use gabion_core::Rank;
use gabion_core::driver::io::{
    Account, Admitted, Concentrator as Decisions, Credit, Fault, FileId, Grants, Target,
};
use gabion_core::io::Statistics;
use gabion_core::io::v2::{Answer, Command, Operation};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::client::completion::{Completion, Loan};
use super::client::subrequest::Subrequest;
use super::concentrator::tasks::{Origin, QueuedCommand, Task};
use super::packet::{self, Header};
use super::storage::descriptor::Subfile;
use crate::Result;
use crate::transport::{Buffer, Endpoint, Packet, Pool, Signal, Threading};

const QUEUE_CAPACITY: usize = 512;
const MAX_BATCH_COUNT: usize = 128;

pub(super) struct Concentrator {
    pool: Arc<Pool>,
    credit: Credit,
    epoch: Instant,
    state: Mutex<State>,
    has_work: Signal,
    /// Whether other ranks use any of the concentrator's files.
    is_shared: AtomicBool,
    /// The workspaces that no long command is using.
    workspaces: Mutex<Vec<Box<Workspace>>>,
}

struct State {
    queue: Box<Decisions<QueuedCommand, QUEUE_CAPACITY>>,
    /// Arrivals that found the queue full, in order. Credits or grants bound them.
    overflow: VecDeque<(Admitted, QueuedCommand)>,
    accounts: HashMap<Rank, Account>,
    /// The grants, if clients must ask for them. Each names a client and the serial number of its
    /// question.
    grants: Option<Grants<(Rank, u64)>>,
    sets: HashMap<FileId, OpenSet>,
    /// The most workers that do long work at once.
    long_worker_count: u32,
    is_stopped: bool,
}

struct OpenSet {
    /// The subfiles that this concentrator serves, by index.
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
            accounts: HashMap::new(),
            grants: grant_bytes.map(Grants::new),
            sets: HashMap::new(),
            long_worker_count: 1,
            is_stopped: false,
        };
        Self {
            pool: pool.clone(),
            credit,
            epoch: Instant::now(),
            state: Mutex::new(state),
            has_work: Signal::default(),
            is_shared: AtomicBool::new(false),
            workspaces: Mutex::default(),
        }
    }

    /// Lets all but one of `worker_count` workers do long work at once.
    pub(super) fn allow_long_work(&self, worker_count: u32) {
        let mut state = self.state.lock();
        state.long_worker_count = state.long_worker_count.max(worker_count.saturating_sub(1));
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

    /// Notes that a rank has dropped `file`. After the last rank, it [evicts](Self::evict) the file
    /// and returns its subfiles.
    pub(super) fn release(&self, file: FileId) -> Option<HashMap<u32, Arc<Subfile>>> {
        let mut state = self.state.lock();
        let set = state.sets.get_mut(&file)?;
        set.holder_count -= 1;
        if set.holder_count > 0 {
            return None;
        }
        drop(state);
        Some(self.evict(file))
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
    pub(super) fn submit(&self, completion: &Arc<Completion>, subrequests: &[Subrequest]) {
        completion.expect(subrequests.len());
        let mut state = self.state.lock();
        let now_ns = self.now_ns();
        for &Subrequest { mut command, loan, arguments, .. } in subrequests {
            // The caller's own memory needs no list of checksums to guard the way there.
            command.extra.bytes = arguments.len() as u32;
            let origin = Origin::Local(completion.clone());
            if let Err(fault) = state.admit(command, origin, [loan, arguments], now_ns) {
                completion.answer(&command, Err(fault));
            }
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

    /// Returns a number that changes whenever a worker is woken.
    pub(super) fn work_epoch(&self) -> u64 {
        self.has_work.epoch()
    }

    pub(super) fn has_work(&self) -> bool {
        self.state.lock().has_work()
    }

    /// Returns whether the caller should serve what has arrived itself, which is quicker than
    /// waking a worker.
    pub(super) fn has_little_work(&self) -> bool {
        self.state.lock().queue.has_little_work()
    }

    /// Grants a client the room to send a batch of `bytes`, now or when there is room.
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
        let (slots, mut rest) = packet::split::<{ Command::wire_bytes() }>(&body, count)?;
        let mut state = self.state.lock();
        let now_ns = self.now_ns();
        state.accounts.entry(from).or_insert(Account::new(self.credit));
        for slot in slots {
            let admitted = Command::decode(slot).and_then(|command| {
                let origin = Origin::Remote { client: from, is_granted, packet: body.clone() };
                let admitted = sent_loans(&command, &mut rest)
                    .and_then(|loans| state.admit(command, origin, loans, now_ns));
                if admitted.is_err()
                    && is_granted
                    && let Some(grants) = &mut state.grants
                {
                    grants.handle_answer(&command);
                }
                admitted.map_err(|fault| (command.id, fault))
            });
            // Once the concentrator has stopped, the notice of the failure tells a client more than
            // a refusal would.
            if let Err((id, fault)) = admitted
                && !state.is_stopped
            {
                let answer = Answer::new(id, Err(fault));
                endpoint.send(from, tasks::single_answer(endpoint, from, &self.pool, answer, &[]));
            }
        }
        state.send_grants(endpoint);
        Ok(())
    }

    /// Serves one batch, and says whether there was one. `own` is what the caller waits for.
    pub(super) fn serve(&self, endpoint: &Endpoint, own: Option<&Arc<Completion>>) -> bool {
        let mut state = self.state.lock();
        let start_ns = self.now_ns();
        let mut tasks = Vec::new();
        state.queue.poll_batch(MAX_BATCH_COUNT, start_ns, |running, queued| {
            tasks.push(Task { running, queued, outcome: Ok(0) });
        });
        if state.has_work() {
            self.has_work.notify_one();
        }
        let has_no_workers = state.is_stopped || endpoint.threading() == Threading::Forbidden;
        drop(state);
        if tasks.is_empty() {
            return has_no_workers && self.serve_long(endpoint);
        }
        let packets = tasks::work(&mut tasks, endpoint, &self.pool);
        self.end(endpoint, tasks, packets, own, Some(start_ns));
        true
    }

    /// Carries out one command of work near storage, and says whether there was one.
    pub(super) fn serve_long(&self, endpoint: &Endpoint) -> bool {
        let mut state = self.state.lock();
        let worker_count = state.long_worker_count;
        let Some((running, queued)) = state.queue.poll_long(worker_count, self.now_ns()) else {
            return false;
        };
        if state.has_work() {
            self.has_work.notify_one();
        }
        drop(state);
        let spare = self.workspaces.lock().pop();
        let mut workspace = spare.unwrap_or_else(bytemuck::zeroed_box);
        let mut task = Task { running, queued, outcome: Ok(0) };
        let packet = tasks::work_long(&mut task, &mut workspace, endpoint, &self.pool);
        self.workspaces.lock().push(workspace);
        self.end(endpoint, vec![task], Vec::from_iter(packet), None, None);
        true
    }

    /// Ends `tasks`, and sends the `packets` that answer them. `start_ns` is when a batch of short
    /// commands began.
    fn end(
        &self,
        endpoint: &Endpoint,
        tasks: Vec<Task>,
        mut packets: Vec<(Rank, Packet)>,
        own: Option<&Arc<Completion>>,
        start_ns: Option<u64>,
    ) {
        let mut guard = self.state.lock();
        let now_ns = self.now_ns();
        let state = &mut *guard;
        if let Some(start_ns) = start_ns {
            state.queue.handle_batch_time(now_ns - start_ns);
        }
        let mut concerns_others = false;
        for Task { running, queued, outcome } in tasks {
            match queued.origin {
                Origin::Local(completion) => {
                    state.queue.handle_done(running, None, now_ns);
                    concerns_others |= own.is_none_or(|own| !Arc::ptr_eq(own, &completion));
                    completion.answer(&queued.command, outcome);
                }
                Origin::Remote { client, is_granted, .. } => {
                    state.queue.handle_done(running, state.accounts.get_mut(&client), now_ns);
                    if let Some(grants) = &mut state.grants
                        && is_granted
                    {
                        grants.handle_answer(&queued.command);
                    }
                }
            }
        }
        state.refill(now_ns);
        state.send_grants(endpoint);
        if state.has_work() {
            concerns_others = true;
            self.has_work.notify_one();
        }
        // The files are closed after a failure, whose notice tells a client more than a reply
        // would.
        if state.is_stopped {
            packets.clear();
        }
        drop(guard);
        // Only now is the credit back, which a client may spend as soon as it has its answer.
        for (client, packet) in packets {
            endpoint.send(client, packet);
        }
        if concerns_others {
            endpoint.notify();
        }
    }

    /// Sleeps until there may be work. Returns false once the concentrator has stopped.
    pub(super) fn await_work(&self) -> bool {
        loop {
            let epoch = self.has_work.epoch();
            let state = self.state.lock();
            if state.is_stopped || state.has_work() {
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
            endpoint.send(client, Header::Grant(serial).on(Buffer::default()));
        }
    }

    fn has_work(&self) -> bool {
        self.queue.has_candidates() || self.queue.has_long_work(self.long_worker_count)
    }

    /// Queues `command`, or says why it is refused. `loans` has its data and its extra.
    fn admit(
        &mut self,
        command: Command,
        origin: Origin,
        [loan, extra]: [Loan; 2],
        now_ns: u64,
    ) -> Result<(), Fault> {
        let subfile = self.subfile(command.target)?;
        let destination = match command.operation {
            Operation::Copy => Some(self.subfile(command.destination)?),
            _ => None,
        };
        let account = match &origin {
            Origin::Local(_) => None,
            Origin::Remote { client, .. } => self.accounts.get_mut(client),
        };
        let written = destination.as_ref().map(|subfile| subfile.open_file());
        let admitted = self.queue.admit(&command, subfile.open_file(), written, account)?;
        let queued = QueuedCommand { command, origin, subfile, destination, loan, extra };
        if self.overflow.is_empty() && self.queue.has_room() {
            self.queue.enqueue(admitted, queued, now_ns);
        } else {
            self.overflow.push_back((admitted, queued));
        }
        Ok(())
    }

    fn refill(&mut self, now_ns: u64) {
        while self.queue.has_room()
            && let Some((admitted, queued)) = self.overflow.pop_front()
        {
            self.queue.enqueue(admitted, queued, now_ns);
        }
    }

    fn subfile(&self, target: Target) -> Result<Arc<Subfile>, Fault> {
        let set = self.sets.get(&target.file).ok_or(Fault::NotOpen)?;
        set.subfiles.get(&target.subfile.0).cloned().ok_or(Fault::NoSubfile)
    }
}

/// Splits what `command` sends off the front of `rest`, as loans of its data and its extra.
fn sent_loans(command: &Command, rest: &mut &[u8]) -> Result<[Loan; 2], Fault> {
    let mut loans = [Loan::NONE; 2];
    if command.operation.sends_data() {
        loans[0] = Loan::shared(rest.split_off(..command.bytes as usize).ok_or(Fault::Range)?);
    }
    if command.operation.sends_extra() {
        let extra = rest.split_off(..packet::extra_bytes(command)).ok_or(Fault::Range)?;
        loans[1] = Loan::shared(&extra[..command.extra.bytes as usize]);
    }
    Ok(loans)
}
