//! Ranks as threads of one process. A packet is moved into its receiver's mailbox, never copied.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_queue::ArrayQueue;
use gabion_core::Rank;
use parking_lot::Mutex;

use super::{Activity, Buffer, Channel, Packet, Signal, Threading, Transport};
use crate::Result;

const RING_COUNT: usize = 64;

/// A ring takes no lock, so a packet costs few transfers of a cache line. What does not fit waits
/// in the overflow, and so does all that follows it until the receiver has emptied both.
struct Mailbox {
    ring: ArrayQueue<(Rank, Packet)>,
    overflow: Mutex<Vec<(Rank, Packet)>>,
    has_overflow: AtomicBool,
    is_closed: AtomicBool,
    signal: Arc<Signal>,
}

impl Default for Mailbox {
    fn default() -> Self {
        let (overflow, has_overflow, is_closed, signal) = Default::default();
        Self { ring: ArrayQueue::new(RING_COUNT), overflow, has_overflow, is_closed, signal }
    }
}

struct Threads {
    rank: Rank,
    mailboxes: Arc<[Mailbox]>,
}

/// One transport for each of `rank_count` ranks.
pub(crate) fn connect(rank_count: u32) -> Vec<Box<dyn Transport>> {
    let mailboxes: Arc<[Mailbox]> = (0..rank_count).map(|_| Mailbox::default()).collect();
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
        let refused = match mailbox.has_overflow.load(Ordering::Acquire) {
            true => Err((self.rank, packet)),
            false => mailbox.ring.push((self.rank, packet)),
        };
        if let Err(packet) = refused {
            let mut overflow = mailbox.overflow.lock();
            overflow.push(packet);
            mailbox.has_overflow.store(true, Ordering::Release);
        }
        mailbox.signal.notify_sleepers();
    }

    fn has_packets(&self) -> bool {
        !self.own().ring.is_empty() || self.own().has_overflow.load(Ordering::SeqCst)
    }

    fn poll(
        &self,
        _: &dyn Fn(Channel, usize) -> Buffer,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity> {
        let (mailbox, old_count) = (self.own(), arrived.len());
        let overflow =
            mailbox.has_overflow.load(Ordering::Acquire).then(|| mailbox.overflow.lock());
        // The bound keeps busy senders from holding the receiver here. It covers the whole ring.
        arrived.extend(std::iter::from_fn(|| mailbox.ring.pop()).take(RING_COUNT));
        if let Some(mut overflow) = overflow {
            arrived.append(&mut overflow);
            mailbox.has_overflow.store(false, Ordering::Release);
        }
        Ok(if arrived.len() > old_count { Activity::Moved } else { Activity::Signalled })
    }

    fn close(&self, _: bool) {
        self.own().is_closed.store(true, Ordering::Relaxed);
        drop(self.poll(&|_, _| Buffer::default(), &mut Vec::new()));
    }
}
