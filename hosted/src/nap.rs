//! How long a waiter sleeps when nothing can wake it, so that it must poll.
//!
//! A nap is a fixed part of the wait so far. A short wait thus ends soon after its cause, and a
//! long one costs few polls. Each kind of waiter has its own shortest and longest nap.

use std::time::Duration;

/// A nap is one part in this many of the wait so far.
const WAIT_PARTS: u32 = 8;

/// The bounds of one kind of waiter's naps.
#[derive(Clone, Copy)]
pub(crate) struct NapPolicy {
    pub(crate) shortest: Duration,
    pub(crate) longest: Duration,
}

impl NapPolicy {
    /// Creates a policy whose naps may be as short as they come, and no longer than `longest`.
    pub(crate) const fn up_to(longest: Duration) -> Self {
        Self { shortest: Duration::ZERO, longest }
    }

    /// Returns the length of the next nap, in a wait that has lasted for `waited`.
    pub(crate) fn nap(self, waited: Duration) -> Duration {
        (waited / WAIT_PARTS).clamp(self.shortest, self.longest)
    }

    /// Returns the length of the nap that follows one of length `previous`, for a waiter that keeps
    /// no clock. It grows at the same rate.
    pub(crate) fn after(self, previous: Duration) -> Duration {
        (previous + previous / WAIT_PARTS).min(self.longest)
    }
}
