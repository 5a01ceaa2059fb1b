//! Passing entries down, and acknowledgements up.
//!
//! A relay keeps each entry until its whole subtree has acknowledged it, and replays what it keeps
//! to any child that it adopts. Every stream that a process gets is thus in order, and starts no
//! later than the first entry that the process lacks. So it is enough to drop each entry whose
//! number is not above the last one applied: none is missed, and none is applied twice.
//!
//! Only checkpoints are acknowledged, which keeps short broadcasts at one packet for each link.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bytes::Bytes;

use super::links::Links;
use super::message::{Cast, Entry, Message};
use super::{JobId, Name};
use crate::Head;

/// The acknowledgement of a child that will never send one.
const GONE: u64 = u64::MAX;

#[derive(Debug)]
struct Child {
    name: Name,
    acked: u64,
}

#[derive(Debug)]
struct Logged {
    number: u64,
    /// The job whose members need the entry.
    job: JobId,
    packet: (Head, Bytes),
}

#[derive(Debug, Default)]
pub(super) struct Relay {
    /// The children in ascending order, which has daemons first.
    children: Vec<Child>,
    log: VecDeque<Logged>,
    /// The number of each checkpoint, and how many children have not acknowledged it.
    checkpoints: VecDeque<(u64, usize)>,
    /// The last entry that this process applied.
    pub(super) applied: u64,
    /// The last entry that the whole subtree is known to have.
    pub(super) stable: u64,
}

impl Relay {
    /// Returns the children that still listen.
    pub(super) fn children(&self) -> impl Iterator<Item = Name> {
        self.children.iter().filter(|child| child.acked != GONE).map(|child| child.name)
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    /// Keeps an entry for the orphans that this process may adopt. The head may adopt anybody.
    pub(super) fn keep(&mut self, is_head: bool, job: JobId, packet: (Head, Bytes)) {
        if self.children.first().is_some_and(|child| is_head || child.name.job.is_daemons()) {
            self.log.push_back(Logged { number: self.applied, job, packet });
        }
    }

    /// Passes the entry that was just applied to the daemons below, and to the members of `job`.
    pub(super) fn pass_on(&mut self, is_head: bool, entry: &Entry, links: &mut Links) {
        let packet = entry.clone().encode(self.applied);
        let cast = if let Entry::Cast(cast) = entry { Some(cast) } else { None };
        let job = cast.map_or(JobId::ANY, |cast| cast.job);
        for child in self.children().filter(|&child| needs(child, job)) {
            match cast {
                // A member has its own message, and passes it to nobody.
                Some(cast) if cast.origin == child && !child.job.is_daemons() => {
                    let without_bytes = Cast { fragment: cast.fragment.without_bytes(), ..*cast };
                    let entry = Entry::Cast(without_bytes);
                    links.send(child, Message::Entry { number: self.applied, entry });
                }
                _ => links.send_encoded(child, packet.clone()),
            }
        }
        self.keep(is_head, job, packet);
    }

    /// Records that the entry which was just applied is a checkpoint.
    pub(super) fn handle_checkpoint(&mut self) {
        self.checkpoints.push_back((self.applied, self.children().count()));
    }

    /// Records that `child` has all entries up to `number`. It does nothing if the sender is no
    /// child, because an orphan acknowledges again to its new parent.
    pub(super) fn handle_ack(&mut self, child: Name, number: u64) {
        let Ok(index) = self.children.binary_search_by_key(&child, |child| child.name) else {
            return;
        };
        let acked = &mut self.children[index].acked;
        for (checkpoint, missing_count) in &mut self.checkpoints {
            if *acked < *checkpoint && *checkpoint <= number {
                *missing_count -= 1;
            }
        }
        *acked = number.max(*acked);
    }

    /// Stops sending to `member` and waiting for it, before the head has announced that it is gone.
    pub(super) fn give_up(&mut self, member: Name) {
        self.handle_ack(member, GONE);
    }

    /// Makes `names` the children, and replays the log to those that are new.
    pub(super) fn reshape(&mut self, names: Vec<Name>, links: &mut Links) {
        let old = core::mem::take(&mut self.children);
        for name in names {
            let known = old.binary_search_by_key(&name, |child| child.name).ok();
            if known.is_none() {
                for logged in self.log.iter().filter(|logged| needs(name, logged.job)) {
                    links.send_encoded(name, logged.packet.clone());
                }
            }
            self.children
                .push(Child { name, acked: known.map_or(self.stable, |at| old[at].acked) });
        }
        for (checkpoint, missing_count) in &mut self.checkpoints {
            *missing_count = self.children.iter().filter(|child| child.acked < *checkpoint).count();
        }
    }

    /// Forgets the entries that the whole subtree has. Returns whether there are more such entries
    /// than before.
    pub(super) fn poll_stable(&mut self) -> bool {
        let before = self.stable;
        while let Some((checkpoint, _)) = self.checkpoints.pop_front_if(|(_, count)| *count == 0) {
            self.stable = checkpoint;
        }
        while self.log.pop_front_if(|logged| logged.number <= self.stable).is_some() {}
        self.stable > before
    }
}

fn needs(child: Name, job: JobId) -> bool {
    child.job.is_daemons() || job.covers(child.job)
}
