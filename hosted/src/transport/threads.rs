//! Ranks as threads of one process. A packet is moved into its receiver's mailbox, never copied.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gabion_core::Rank;
use parking_lot::Mutex;

use super::{Activity, Buffer, Channel, Packet, Signal, Threading, Transport};
use crate::Result;

#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    packets: Mutex<Vec<(Rank, Packet)>>,
    /// Lets a spinning receiver look without taking the lock from senders.
    has_packets: AtomicBool,
    is_closed: AtomicBool,
    signal: Arc<Signal>,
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
        let mut packets = mailbox.packets.lock();
        packets.push((self.rank, packet));
        mailbox.has_packets.store(true, Ordering::Release);
        drop(packets);
        mailbox.signal.notify();
    }

    fn poll(
        &self,
        _: &dyn Fn(Channel, usize) -> Buffer,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity> {
        let mailbox = self.own();
        if !mailbox.has_packets.load(Ordering::Acquire) {
            return Ok(Activity::Signalled);
        }
        let mut packets = mailbox.packets.lock();
        arrived.append(&mut packets);
        mailbox.has_packets.store(false, Ordering::Relaxed);
        Ok(Activity::Moved)
    }

    fn close(&self, _: bool) {
        self.own().is_closed.store(true, Ordering::Relaxed);
        self.own().packets.lock().clear();
    }
}
