//! Finds out when work without rounds has ended on all ranks.
//!
//! Ranks vote in *waves*, which are collectives that nobody waits for. A rank votes only while it
//! is idle and all its packets are acknowledged, and says whether a packet has reached it since its
//! last vote. Only a packet can wake an idle rank. If nobody in a wave has had one, then every rank
//! was idle, with nothing in flight, at the moment of the last vote of the wave before.

/// One rank's part in detecting termination.
#[derive(Clone, Debug, Default)]
pub struct Quiescence {
    /// The first vote never counts as calm, because it follows no other.
    is_calm: bool,
    has_voted: bool,
}

impl Quiescence {
    /// Records that a packet has arrived. It must be acknowledged only after this.
    pub fn handle_arrival(&mut self) {
        self.is_calm = false;
    }

    /// Yields this rank's vote in the next wave, which is true if it was disturbed. `is_idle` says
    /// that it has no work, no unread packet, and none that is not acknowledged.
    pub fn poll_vote(&mut self, is_idle: bool) -> Option<bool> {
        if !is_idle || self.has_voted {
            return None;
        }
        let was_disturbed = !self.is_calm;
        self.has_voted = true;
        self.is_calm = true;
        Some(was_disturbed)
    }

    /// Takes the result of a wave, and says whether all work has ended. It then starts afresh.
    pub fn handle_wave(&mut self, was_any_disturbed: bool) -> bool {
        self.has_voted = false;
        self.is_calm &= was_any_disturbed;
        !was_any_disturbed
    }
}
