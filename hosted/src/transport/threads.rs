//! Ranks as threads of one process. A packet is moved into its receiver's mailbox, never copied.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_queue::ArrayQueue;
use gabion_core::Rank;
use gabion_core::driver::group::Hypercube;
use parking_lot::Mutex;

use super::{Activity, BufferFor, Packet, Ring, Signal, Threading, Transport};
use crate::Result;

const QUEUE_COUNT: usize = 64;
/// More threads than this spend their time waiting for a core, and rings would only cost memory.
const MAX_RANKS_WITH_RINGS: u32 = 128;

/// The queue takes no lock, so a packet costs few transfers of a cache line. What does not fit
/// waits in the overflow, and so does all that follows it until the receiver has emptied both.
struct Mailbox {
    queue: ArrayQueue<(Rank, Packet)>,
    overflow: Mutex<Vec<(Rank, Packet)>>,
    has_overflow: AtomicBool,
    is_closed: AtomicBool,
    signal: Arc<Signal>,
    rings: Vec<Ring>,
}

impl Mailbox {
    fn new(ring_count: usize) -> Self {
        let (overflow, has_overflow, is_closed, signal) = Default::default();
        let rings = (0..ring_count).map(|_| Ring::default()).collect();
        Self {
            queue: ArrayQueue::new(QUEUE_COUNT),
            overflow,
            has_overflow,
            is_closed,
            signal,
            rings,
        }
    }
}

struct Threads {
    rank: Rank,
    mailboxes: Arc<[Mailbox]>,
}

/// Returns one transport for each of `rank_count` ranks.
pub(crate) fn connect(rank_count: u32) -> Vec<Box<dyn Transport>> {
    let has_rings = (2..=MAX_RANKS_WITH_RINGS).contains(&rank_count);
    let ring_count = if has_rings { Hypercube::edge_count(rank_count) } else { 0 };
    let mailboxes: Arc<[Mailbox]> = (0..rank_count).map(|_| Mailbox::new(ring_count)).collect();
    let transport =
        |rank| Box::new(Threads { rank: Rank(rank), mailboxes: mailboxes.clone() }) as _;
    (0..rank_count).map(transport).collect()
}

impl Threads {
    fn own(&self) -> &Mailbox {
        &self.mailboxes[self.rank.index()]
    }
}

impl Transport for Threads {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn rank_count(&self) -> u32 {
        self.mailboxes.len() as u32
    }

    fn process_rank_count(&self) -> u32 {
        self.rank_count()
    }

    fn threading(&self) -> Threading {
        Threading::Background
    }

    fn signal(&self) -> &Arc<Signal> {
        &self.own().signal
    }

    fn send(&self, to: Rank, packet: Packet) {
        let mailbox = &self.mailboxes[to.index()];
        if mailbox.is_closed.load(Ordering::Relaxed) {
            return;
        }
        let refused = if mailbox.has_overflow.load(Ordering::Acquire) {
            Err((self.rank, packet))
        } else {
            mailbox.queue.push((self.rank, packet))
        };
        if let Err(packet) = refused {
            let mut overflow = mailbox.overflow.lock();
            overflow.push(packet);
            mailbox.has_overflow.store(true, Ordering::Release);
        }
        mailbox.signal.notify_sleepers();
    }

    fn has_packets(&self) -> bool {
        !self.own().queue.is_empty() || self.own().has_overflow.load(Ordering::SeqCst)
    }

    fn rings(&self, reader: Rank, _: Rank) -> Option<&[Ring]> {
        Some(&self.mailboxes[reader.index()].rings)
    }

    fn wake(&self, rank: Rank) {
        self.mailboxes[rank.index()].signal.notify();
    }

    fn poll(&self, _: BufferFor<'_>, arrived: &mut Vec<(Rank, Packet)>) -> Result<Activity> {
        let mailbox = self.own();
        let old_count = arrived.len();
        let overflow =
            mailbox.has_overflow.load(Ordering::Acquire).then(|| mailbox.overflow.lock());
        // The bound keeps busy senders from holding the receiver here. It covers the whole queue.
        arrived.extend(std::iter::from_fn(|| mailbox.queue.pop()).take(QUEUE_COUNT));
        if let Some(mut overflow) = overflow {
            arrived.append(&mut overflow);
            mailbox.has_overflow.store(false, Ordering::Release);
        }
        Ok(if arrived.len() > old_count { Activity::Moved } else { Activity::Signalled })
    }

    fn close(&self, _: bool) {
        self.own().is_closed.store(true, Ordering::Relaxed);
        drop(self.poll(&|_, _| None, &mut Vec::new()));
    }
}
