//! A sender's broadcasts, on their way to the head. A window bounds what is not yet everywhere.

use alloc::collections::VecDeque;

use super::fragment::Fragmenter;
use super::links::Links;
use super::message::{Cast, Entry, Message};
use super::view::View;
use super::{JobId, Tag};

pub(super) const WINDOW_BYTES: usize = 8 << 20;
pub(super) const WINDOW_COUNT: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    waiting: VecDeque<(JobId, Tag, Fragmenter)>,
    /// The length of each fragment that the head has not confirmed.
    in_flight: VecDeque<usize>,
    in_flight_bytes: usize,
    wants_checkpoint: bool,
}

impl Outbox {
    pub(super) fn push(&mut self, job: JobId, tag: Tag, message: Fragmenter) {
        self.waiting.push_back((job, tag, message));
    }

    /// Makes the head confirm all that was pushed so far, without waiting for more traffic.
    pub(super) fn request_confirmation(&mut self) {
        self.wants_checkpoint = !self.is_confirmed();
    }

    pub(super) fn is_sent(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.is_sent() && self.in_flight.is_empty()
    }

    /// Records that `count` more fragments have reached everybody. Returns false if fewer were in
    /// flight.
    pub(super) fn handle_confirm(&mut self, count: u64) -> bool {
        if count > self.in_flight.len() as u64 {
            return false;
        }
        self.in_flight_bytes -= self.in_flight.drain(..count as usize).sum::<usize>();
        true
    }

    /// Sends what the window has room for.
    pub(super) fn pump(&mut self, view: &View, links: &mut Links) {
        while self.in_flight.len() < WINDOW_COUNT
            && self.in_flight_bytes < WINDOW_BYTES
            && let Some((job, tag, message)) = self.waiting.front_mut()
        {
            let cast = Cast { origin: view.own, job: *job, tag: *tag, fragment: message.cut() };
            if cast.fragment.is_last {
                self.waiting.pop_front();
            }
            self.in_flight.push_back(cast.fragment.bytes.len());
            self.in_flight_bytes += cast.fragment.bytes.len();
            links.send(view.head, Message::Submit(Entry::Cast(cast)));
        }
        if self.is_sent() && self.wants_checkpoint {
            self.wants_checkpoint = false;
            links.send(view.head, Message::Submit(Entry::Checkpoint));
        }
    }
}
