//! A sender's broadcasts, on their way to the head. A window bounds what is not yet everywhere.

use alloc::collections::VecDeque;

use super::links::Links;
use super::message::{Cast, Entry, Message};
use super::piece::Cutter;
use super::view::View;
use super::{JobId, Tag};

pub(super) const WINDOW_BYTES: usize = 8 << 20;
pub(super) const WINDOW_COUNT: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    waiting: VecDeque<(JobId, Tag, Cutter)>,
    /// The length of each piece that the head has not confirmed.
    flight: VecDeque<usize>,
    flight_bytes: usize,
    wants_checkpoint: bool,
}

impl Outbox {
    pub(super) fn push(&mut self, job: JobId, tag: Tag, message: Cutter) {
        self.waiting.push_back((job, tag, message));
    }

    /// Has the head confirm all that was pushed so far, without waiting for more traffic.
    pub(super) fn hurry(&mut self) {
        self.wants_checkpoint = !self.is_confirmed();
    }

    pub(super) fn is_sent(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.is_sent() && self.flight.is_empty()
    }

    /// Returns false if there were not so many pieces.
    pub(super) fn handle_confirm(&mut self, count: u64) -> bool {
        let count = usize::try_from(count).ok().filter(|&count| count <= self.flight.len());
        count.map(|count| self.flight_bytes -= self.flight.drain(..count).sum::<usize>()).is_some()
    }

    /// Sends what the window has room for.
    pub(super) fn pump(&mut self, view: &View, links: &mut Links) {
        while self.flight.len() < WINDOW_COUNT
            && self.flight_bytes < WINDOW_BYTES
            && let Some((job, tag, message)) = self.waiting.front_mut()
        {
            let cast = Cast { origin: view.own, job: *job, tag: *tag, piece: message.cut() };
            if cast.piece.is_last {
                self.waiting.pop_front();
            }
            self.flight.push_back(cast.piece.bytes.len());
            self.flight_bytes += cast.piece.bytes.len();
            links.send(view.head, Message::Submit(Entry::Cast(cast)));
        }
        if self.is_sent() && core::mem::take(&mut self.wants_checkpoint) {
            links.send(view.head, Message::Submit(Entry::Checkpoint));
        }
    }
}
