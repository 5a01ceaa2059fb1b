//! The state machine of every concentrator: admission, fair shares, order and batches.
//!
//! A rank's threads, an offload service and the firmware all drive this one. Commands are ordered
//! by the identity of their file, whatever handle they came through.
//!
//! Work near storage is *long*. It takes its place in the order like a read, but once it may run it
//! waits in a list of its own, for a worker that the driver can spare. Short commands pass it.

use super::admission::{Account, Admitted, OpenFile};
use crate::io::interval::NONE;
use crate::io::v2::Command;
use crate::io::{Fault, Kind, Queue, Request, Statistics};

const MAX_BATCH_BYTES: u64 = 256 << 10;
/// Storage that serves a batch within this time is fast.
const MAX_FAST_BATCH_NS: u64 = 1_000_000;
/// On slow storage, a batch takes one part in this many of the small commands that wait.
const SLOW_BATCH_PARTS: usize = 4;
/// A copy takes this many slots of the queue: one for each of its ranges.
const MAX_SLOT_COUNT: usize = 2;

/// A command that is running. Give it back to [`Concentrator::handle_done`].
#[derive(Debug)]
#[must_use = "later commands wait until it is given back"]
pub struct Running {
    slot: u32,
    /// The slot of a copy's other range.
    partner: u32,
    is_long: bool,
    cost_bytes: u64,
}

#[derive(Debug)]
struct Entry<T> {
    /// The driver's payload. The second slot of a copy has none.
    payload: Option<T>,
    partner: u32,
    is_long: bool,
    /// Whether no earlier command conflicts with this range any more.
    is_ready: bool,
    cost_bytes: u64,
}

/// A concentrator with `N` slots. Each command has a payload `T` that means something to the
/// driver.
#[derive(Debug)]
pub struct Concentrator<T, const N: usize> {
    queue: Queue<Entry<T>, N>,
    /// The clients that have a command here.
    busy_client_count: u32,
    running_long_count: u32,
    /// The work that has arrived since nothing was waiting, in bytes.
    arrived_bytes: u64,
    last_batch_ns: u64,
}

impl<T, const N: usize> Default for Concentrator<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const N: usize> Concentrator<T, N> {
    /// Creates a concentrator without commands.
    pub const fn new() -> Self {
        Self {
            queue: Queue::new(),
            busy_client_count: 0,
            running_long_count: 0,
            arrived_bytes: 0,
            last_batch_ns: 0,
        }
    }

    /// Returns the counters so far. Work near storage counts as reading and writing its ranges.
    pub fn statistics(&self) -> Statistics {
        self.queue.statistics()
    }

    /// Returns the number of slots in use.
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Returns whether no command waits or runs.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Returns whether [`Self::enqueue`] can take any command.
    pub fn has_room(&self) -> bool {
        self.queue.len() + MAX_SLOT_COUNT <= N
    }

    /// Returns whether the client of `account` is within its fair share, so that its next command
    /// can be taken. Busy clients share the slots equally, and leave one share for a newcomer.
    pub fn welcomes(&self, account: &Account) -> bool {
        let share_count = (N as u32 / (self.busy_client_count + 1)).max(1);
        self.has_room() && account.command_count < share_count && account.credit.covers_a_piece()
    }

    /// Returns whether [`Self::poll_batch`] has anything to examine.
    pub fn has_candidates(&self) -> bool {
        self.queue.has_candidates()
    }

    /// Returns whether [`Self::poll_long`] would yield, given the same `worker_count`.
    pub fn has_long_work(&self, worker_count: u32) -> bool {
        self.queue.has_parked() && self.running_long_count < worker_count
    }

    /// Returns whether serving what has arrived takes less time than waking a worker.
    pub fn has_little_work(&self) -> bool {
        self.last_batch_ns < MAX_FAST_BATCH_NS && self.arrived_bytes <= MAX_BATCH_BYTES
    }

    /// Checks `command` against its `file` and, for a copy, its `destination`, and charges it to
    /// `account`. The concentrator's own process has no account.
    ///
    /// # Errors
    /// The fault to answer with.
    #[inline]
    pub fn admit(
        &mut self,
        command: &Command,
        file: OpenFile,
        destination: Option<OpenFile>,
        account: Option<&mut Account>,
    ) -> Result<Admitted, Fault> {
        let mut admitted = Admitted::new(command, file, destination)?;
        let Some(account) = account else { return Ok(admitted) };
        admitted.cost_bytes = account.credit.cost_bytes(command);
        if !account.credit.try_spend(admitted.cost_bytes) {
            return Err(Fault::NoCredit);
        }
        self.busy_client_count += u32::from(account.command_count == 0);
        account.command_count += 1;
        self.arrived_bytes += weight(&admitted.claim.request);
        Ok(admitted)
    }

    /// Gives an admitted command its place in the order.
    ///
    /// # Panics
    /// Unless the concentrator [has room](Self::has_room).
    #[inline]
    pub fn enqueue(&mut self, admitted: Admitted, payload: T, now_ns: u64) {
        assert!(self.has_room());
        let Admitted { claim, second_claim, is_long, cost_bytes } = admitted;
        let entry =
            |payload, partner| Entry { payload, partner, is_long, is_ready: false, cost_bytes };
        let first =
            self.queue.insert(claim.request, claim.span, entry(Some(payload), NONE), now_ns);
        if let Some(claim) = second_claim {
            let second = self.queue.insert(claim.request, claim.span, entry(None, first), now_ns);
            self.queue.payload_mut(first).partner = second;
        }
    }

    /// Starts up to `max_count` short commands for one worker, and gives each to `take`.
    ///
    /// Fast storage gains most from one large batch. On slow storage a worker takes only a share,
    /// and beyond it what is adjacent, so that the others have work too.
    #[inline]
    pub fn poll_batch(&mut self, max_count: usize, now_ns: u64, mut take: impl FnMut(Running, T)) {
        let parts = if self.last_batch_ns < MAX_FAST_BATCH_NS { 1 } else { SLOW_BATCH_PARTS };
        let share_count = self.queue.len().div_ceil(parts);
        let (mut count, mut bytes, mut last) = (0, 0, None);
        while count < max_count && bytes < MAX_BATCH_BYTES {
            let next = match last {
                Some(last) if count >= share_count => self.queue.next_adjacent(&last),
                _ => self.queue.next_ready(),
            };
            let Some(slot) = next else { break };
            if self.queue.payload_mut(slot).is_long {
                self.park(slot);
                continue;
            }
            let request = self.queue.request(slot);
            count += 1;
            bytes += weight(&request);
            last = Some(request);
            let (running, payload) = self.start(slot, now_ns);
            take(running, payload);
        }
        if !self.queue.has_candidates() {
            self.arrived_bytes = 0;
        }
    }

    /// Starts the long command that has waited longest, unless `worker_count` of them are running.
    /// It finds only those that [`Self::poll_batch`] has passed.
    pub fn poll_long(&mut self, worker_count: u32, now_ns: u64) -> Option<(Running, T)> {
        if !self.has_long_work(worker_count) {
            return None;
        }
        let slot = self.queue.unpark()?;
        self.running_long_count += 1;
        Some(self.start(slot, now_ns))
    }

    /// Records that a worker took `elapsed_ns` for its batch.
    pub fn handle_batch_time(&mut self, elapsed_ns: u64) {
        self.last_batch_ns = elapsed_ns;
    }

    /// Ends a command, whether it succeeded or failed. `account` is the one that paid for it.
    #[inline]
    pub fn handle_done(&mut self, running: Running, account: Option<&mut Account>, now_ns: u64) {
        let Running { slot, partner, is_long, cost_bytes } = running;
        self.queue.finish(slot, now_ns);
        if partner != NONE {
            self.queue.finish(partner, now_ns);
        }
        self.running_long_count -= u32::from(is_long);
        if let Some(account) = account {
            account.credit.refund(cost_bytes);
            account.command_count -= 1;
            self.busy_client_count -= u32::from(account.command_count == 0);
        }
    }

    /// Marks one range of a long command as ready, and lists the command once all its ranges are.
    /// Each range waits only for earlier commands, so two copies never wait for each other.
    fn park(&mut self, slot: u32) {
        let entry = self.queue.payload_mut(slot);
        entry.is_ready = true;
        let partner = entry.partner;
        let is_first = entry.payload.is_some();
        if partner == NONE || self.queue.payload_mut(partner).is_ready {
            self.queue.park(if is_first { slot } else { partner });
        }
    }

    #[inline]
    fn start(&mut self, slot: u32, now_ns: u64) -> (Running, T) {
        let Entry { payload, partner, is_long, cost_bytes, .. } = self.queue.start(slot, now_ns);
        if partner != NONE {
            self.queue.start(partner, now_ns);
        }
        let payload = payload.expect("a command starts by its first slot");
        (Running { slot, partner, is_long, cost_bytes }, payload)
    }
}

/// Returns the work of a request, in bytes. A sync or truncate may take long, so it fills a batch.
#[inline]
fn weight(request: &Request) -> u64 {
    match request.kind() {
        Kind::Sync | Kind::Truncate => MAX_BATCH_BYTES + 1,
        _ => request.transfer_bytes().min(MAX_BATCH_BYTES + 1),
    }
}
