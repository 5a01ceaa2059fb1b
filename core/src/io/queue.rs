//! The IOC's request queue: conflicting requests run in arrival order, and all others at once.
//!
//! Arrivals wait in a plain list, and are examined in order only when a worker wants work. An
//! examined request enters the interval index, so the index holds just the running and the blocked
//! ones, and a long queue of independent requests costs nothing. A blocked request sleeps on the
//! latest earlier request that it conflicts with, and is examined again when that one is done.
//! It only ever waits for earlier requests, so none starves.

use core::ops::Range;

use super::interval::{Forest, NONE, Node};
use super::{Request, Statistics};

/// A request that is running. Give it back to [`Queue::handle_done`].
#[derive(Debug)]
#[must_use = "later requests wait until the ticket is given back"]
pub struct Ticket {
    slot: u32,
    request: Request,
}

impl Ticket {
    /// Returns what to do.
    #[inline]
    pub fn request(&self) -> Request {
        self.request
    }
}

/// A first-in, first-out list that is threaded through [`Slot::next`].
#[derive(Clone, Copy, Debug)]
struct List {
    first: u32,
    last: u32,
}

impl List {
    const EMPTY: Self = Self { first: NONE, last: NONE };

    fn append<T>(&mut self, slots: &mut [Slot<T>], other: Self) {
        if other.first == NONE {
            return;
        }
        match self.first {
            NONE => self.first = other.first,
            _ => slots[self.last as usize].next = other.first,
        }
        self.last = other.last;
    }

    fn push<T>(&mut self, slots: &mut [Slot<T>], slot: u32) {
        slots[slot as usize].next = NONE;
        self.append(slots, Self { first: slot, last: slot });
    }

    fn pop<T>(&mut self, slots: &[Slot<T>]) -> Option<u32> {
        let slot = self.first;
        self.first = slots.get(slot as usize)?.next;
        Some(slot)
    }
}

#[derive(Debug)]
struct Slot<T> {
    request: Request,
    payload: Option<T>,
    /// When the request arrived or, once it runs, when it started.
    since_ns: u64,
    next: u32,
    sleepers: List,
}

/// A queue of at most `N` requests, each with a payload `T` that means something to the driver.
#[derive(Debug)]
pub struct Queue<T, const N: usize> {
    slots: heapless::Vec<Slot<T>, N>,
    nodes: heapless::Vec<Node, N>,
    /// The roots of two index trees. The first holds the requests that are not reads, and the
    /// second the reads.
    roots: [u32; 2],
    arrivals: List,
    woken: List,
    /// Requests that may run, and that the driver has put off.
    parked: List,
    /// The top of a stack of free slots. With a stack, the slot that is warm in the cache is used
    /// next.
    free: u32,
    len: u32,
    arrival_count: u64,
    statistics: Statistics,
}

impl<T, const N: usize> Default for Queue<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const N: usize> Queue<T, N> {
    /// Creates an empty queue.
    pub const fn new() -> Self {
        const { assert!(N < NONE as usize) };
        Self {
            slots: heapless::Vec::new(),
            nodes: heapless::Vec::new(),
            roots: [NONE; 2],
            arrivals: List::EMPTY,
            woken: List::EMPTY,
            parked: List::EMPTY,
            free: NONE,
            len: 0,
            arrival_count: 0,
            statistics: Statistics::ZERO,
        }
    }

    /// Returns the number of requests that wait or run.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Returns whether no request waits or runs.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns whether [`Self::poll_ready`] has anything to examine, so that waking a worker may
    /// pay.
    pub fn has_candidates(&self) -> bool {
        self.woken.first != NONE || self.arrivals.first != NONE
    }

    /// Returns the counters so far.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    /// Takes a request that has just arrived.
    ///
    /// # Errors
    /// A full queue gives the payload back.
    pub fn handle_request(&mut self, request: Request, payload: T, now_ns: u64) -> Result<(), T> {
        if self.len() == N {
            return Err(payload);
        }
        self.insert(request, request.span(), payload, now_ns);
        Ok(())
    }

    /// Starts a request that conflicts with no earlier, unfinished one.
    pub fn poll_ready(&mut self, now_ns: u64) -> Option<(Ticket, T)> {
        let slot = self.next_ready()?;
        Some((Ticket { slot, request: self.request(slot) }, self.start(slot, now_ns)))
    }

    /// Starts the next arrival if it is ready and [continues](Request::continues) `previous`, so
    /// that one vectored call can serve both.
    pub fn poll_adjacent(&mut self, previous: &Request, now_ns: u64) -> Option<(Ticket, T)> {
        let slot = self.next_adjacent(previous)?;
        Some((Ticket { slot, request: self.request(slot) }, self.start(slot, now_ns)))
    }

    /// Ends a request, whether it succeeded or failed.
    pub fn handle_done(&mut self, ticket: Ticket, now_ns: u64) {
        self.finish(ticket.slot, now_ns);
    }

    /// Appends a request that occupies `span`, and returns its slot. The queue must not be full.
    #[inline]
    pub(super) fn insert(
        &mut self,
        request: Request,
        span: Range<u128>,
        payload: T,
        now_ns: u64,
    ) -> u32 {
        let node = Node::new(span, self.arrival_count);
        let payload = Some(payload);
        let entry = Slot { request, payload, since_ns: now_ns, next: NONE, sleepers: List::EMPTY };
        let slot = if self.free == NONE {
            assert!(self.slots.push(entry).is_ok() && self.nodes.push(node).is_ok());
            self.len
        } else {
            let slot = self.free;
            self.nodes[slot as usize] = node;
            self.free = core::mem::replace(&mut self.slots[slot as usize], entry).next;
            slot
        };
        self.arrivals.push(&mut self.slots, slot);
        self.arrival_count += 1;
        self.len += 1;
        self.statistics.longest_queue = self.statistics.longest_queue.max(self.len);
        slot
    }

    /// Returns the slot of a request that may run. The caller must start or park it.
    #[inline]
    pub(super) fn next_ready(&mut self) -> Option<u32> {
        while let Some(slot) = self.woken.pop(&self.slots) {
            if !self.sleep_if_blocked(slot) {
                return Some(slot);
            }
        }
        while self.arrivals.first != NONE {
            if let Some(slot) = self.examine_arrival() {
                return Some(slot);
            }
        }
        None
    }

    /// Returns the slot of the next arrival, if that may run and continues `previous`.
    #[inline]
    pub(super) fn next_adjacent(&mut self, previous: &Request) -> Option<u32> {
        let next = self.slots.get(self.arrivals.first as usize)?;
        if next.request.continues(previous) { self.examine_arrival() } else { None }
    }

    #[inline]
    pub(super) fn request(&self, slot: u32) -> Request {
        self.slots[slot as usize].request
    }

    /// Returns the payload of a request that has not started.
    #[inline]
    pub(super) fn payload_mut(&mut self, slot: u32) -> &mut T {
        self.slots[slot as usize].payload.as_mut().expect("it has not started")
    }

    pub(super) fn park(&mut self, slot: u32) {
        self.parked.push(&mut self.slots, slot);
    }

    pub(super) fn has_parked(&self) -> bool {
        self.parked.first != NONE
    }

    pub(super) fn unpark(&mut self) -> Option<u32> {
        self.parked.pop(&self.slots)
    }

    #[inline]
    pub(super) fn finish(&mut self, slot: u32, now_ns: u64) {
        let request = self.request(slot);
        let root = &mut self.roots[usize::from(request.is_shared())];
        *root = Forest(&mut self.nodes).remove(*root, slot);
        let entry = &mut self.slots[slot as usize];
        let service_ns = now_ns.saturating_sub(entry.since_ns);
        self.statistics.service_ns = self.statistics.service_ns.saturating_add(service_ns);
        self.statistics.count(&request);
        entry.next = core::mem::replace(&mut self.free, slot);
        let sleepers = entry.sleepers;
        self.woken.append(&mut self.slots, sleepers);
        self.len -= 1;
    }

    /// Moves the next arrival into the index, and returns its slot if it may run.
    fn examine_arrival(&mut self) -> Option<u32> {
        let slot = self.arrivals.pop(&self.slots)?;
        let is_blocked = self.sleep_if_blocked(slot);
        let root = &mut self.roots[usize::from(self.slots[slot as usize].request.is_shared())];
        *root = Forest(&mut self.nodes).insert(*root, slot);
        (!is_blocked).then_some(slot)
    }

    fn sleep_if_blocked(&mut self, slot: u32) -> bool {
        // A read conflicts with nothing in the second tree, which holds only reads.
        let is_read = self.slots[slot as usize].request.is_shared();
        let rivals = if is_read { &self.roots[..1] } else { &self.roots[..] };
        let forest = Forest(&mut self.nodes);
        let blocker =
            rivals.iter().fold(NONE, |best, &root| forest.latest_before(root, slot, best));
        if blocker == NONE {
            return false;
        }
        let mut sleepers = self.slots[blocker as usize].sleepers;
        sleepers.push(&mut self.slots, slot);
        self.slots[blocker as usize].sleepers = sleepers;
        true
    }

    #[inline]
    pub(super) fn start(&mut self, slot: u32, now_ns: u64) -> T {
        let entry = &mut self.slots[slot as usize];
        let queued_ns = now_ns.saturating_sub(core::mem::replace(&mut entry.since_ns, now_ns));
        self.statistics.queued_ns = self.statistics.queued_ns.saturating_add(queued_ns);
        entry.payload.take().expect("a request starts once")
    }
}
