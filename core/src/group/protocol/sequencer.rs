//! What only the head does: it numbers entries, asks for acknowledgements, and confirms broadcasts
//! to their senders.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::mem;

use super::Name;
use super::links::Links;
use super::message::{Departure, Entry, Message, Release};
use super::outbox::{WINDOW_BYTES, WINDOW_COUNT};

/// A checkpoint follows this many entries, or [`CHECKPOINT_BYTES`]. Both are a fraction of a
/// sender's window, so that confirmations come back before the window is full.
const CHECKPOINT_COUNT: usize = WINDOW_COUNT / 4;
const CHECKPOINT_BYTES: usize = WINDOW_BYTES / 8;

#[derive(Debug, Default)]
pub(super) struct Sequencer {
    /// Entries to apply, which get their numbers in this order.
    ready: VecDeque<Entry>,
    number: u64,
    /// The number and the size of the entries since the last checkpoint.
    open_count: usize,
    open_bytes: usize,
    /// The number and the sender of each fragment that is not yet everywhere.
    unconfirmed: VecDeque<(u64, Name)>,
    /// Orderly departures, which wait here until the batch before them is acknowledged. Without
    /// batches, each member of a job that ends would be told of each other member.
    pub(super) leavers: Vec<Departure>,
    batch_checkpoint: u64,
    stable: u64,
    /// The tools and the orphans that have turned to the head. Nobody else may be left to tell them
    /// of its end.
    pub(super) callers: BTreeSet<Name>,
}

impl Sequencer {
    /// Numbers `entry`. A checkpoint follows often enough that no sender's window fills without
    /// one.
    pub(super) fn publish(&mut self, entry: Entry) {
        self.number += 1;
        self.open_count += 1;
        match &entry {
            Entry::Cast(cast) => {
                self.open_bytes += cast.fragment.bytes.len();
                self.unconfirmed.push_back((self.number, cast.origin));
            }
            Entry::Release(Release { signature, outcome, .. }) => {
                self.open_bytes += signature.scope.list.len();
                self.open_bytes += outcome.as_ref().map_or(0, |fragment| fragment.bytes.len());
            }
            _ => {}
        }
        self.ready.push_back(entry);
        if self.open_count >= CHECKPOINT_COUNT || self.open_bytes >= CHECKPOINT_BYTES {
            self.checkpoint();
        }
    }

    pub(super) fn checkpoint(&mut self) {
        if self.open_count > 0 {
            self.open_count = 0;
            self.number += 1;
            self.open_bytes = 0;
            self.ready.push_back(Entry::Checkpoint);
        }
    }

    pub(super) fn handle_departure(&mut self, departure: Departure) {
        self.leavers.push(departure);
        if departure.is_lost || self.stable >= self.batch_checkpoint {
            self.publish_departures();
        }
    }

    /// Records that everybody has the entries up to `stable`.
    pub(super) fn handle_stable(&mut self, stable: u64, links: &mut Links) {
        self.stable = stable;
        let mut counts = BTreeMap::new();
        while let Some((_, origin)) = self.unconfirmed.pop_front_if(|fragment| fragment.0 <= stable)
        {
            *counts.entry(origin).or_default() += 1;
        }
        for (origin, count) in counts {
            links.send(origin, Message::Confirm(count));
        }
        if !self.leavers.is_empty() && stable >= self.batch_checkpoint {
            self.publish_departures();
        }
    }

    pub(super) fn poll_entry(&mut self) -> Option<Entry> {
        self.ready.pop_front()
    }

    fn publish_departures(&mut self) {
        let batch = mem::take(&mut self.leavers);
        self.publish(Entry::Departures(batch));
        self.checkpoint();
        self.batch_checkpoint = self.number;
    }
}
