//! When a client stops waiting for a service.

const MAX_SILENCE_S: u64 = 5;
/// A sync of a large file can take minutes on storage that works.
const MAX_UNANSWERED_S: u64 = 300;

/// Why a service cannot be used. Each text follows the service's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Outage {
    /// Nobody serves the shared memory.
    #[error("is not running")]
    Absent,
    /// The memory does not start with the magic number.
    #[error("is not the shared memory of a service")]
    Foreign,
    /// The memory has another layout.
    #[error("has layout version {theirs}, and this Gabion has {ours}")]
    Version {
        /// The version of the service.
        theirs: u32,
        /// The version of the client.
        ours: u32,
    },
    /// Every queue pair belongs to a living process.
    #[error("has no free queue")]
    Full,
    /// The service has started again, and has forgotten the client's files and requests.
    #[error("has restarted")]
    Restarted,
    /// The service has marked a panic or an exception.
    #[error("has crashed")]
    Crashed,
    /// The service's heartbeat stands still.
    #[error("has stalled for {MAX_SILENCE_S} seconds")]
    Stalled,
    /// The service lives, but its storage does not answer.
    #[error("has answered nothing for {MAX_UNANSWERED_S} seconds")]
    Stuck,
    /// One end found an impossible index or id in the queue pair.
    #[error("shares a damaged queue with this process")]
    Garbled,
}

/// Watches a service while a client has unanswered commands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watchdog {
    /// The heartbeat and the activity, each with the time at which it was first seen.
    seen: [Option<(u32, u64)>; 2],
}

impl Watchdog {
    /// Takes a look at the service's `heartbeat`, and at a number that changes with each of the
    /// client's commands and replies.
    ///
    /// # Errors
    /// If one of them has stood still for too long.
    pub fn handle_look(
        &mut self,
        heartbeat: u32,
        activity: u32,
        now_ms: u64,
    ) -> Result<(), Outage> {
        let limits = [
            (heartbeat, MAX_SILENCE_S, Outage::Stalled),
            (activity, MAX_UNANSWERED_S, Outage::Stuck),
        ];
        for (seen, (count, limit_s, outage)) in self.seen.iter_mut().zip(limits) {
            match *seen {
                Some((old, since_ms)) if old == count => {
                    if now_ms.saturating_sub(since_ms) >= 1000 * limit_s {
                        return Err(outage);
                    }
                }
                _ => *seen = Some((count, now_ms)),
            }
        }
        Ok(())
    }
}
