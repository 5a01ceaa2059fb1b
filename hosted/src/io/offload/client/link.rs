//! What carries a client's window to its service.

use std::fs::File;
use std::ops::Range;
use std::time::Duration;

use gabion_core::driver::io::window::{COMMAND_BYTES, command_offset};
use gabion_core::io::offload::Outage;
use gabion_core::io::v2::Command;

use crate::io::offload::window::Window;
use crate::nap::NapPolicy;

/// How often a waiter checks whether the service still lives.
pub(super) const MAX_NAP: Duration = Duration::from_millis(50);
/// The naps of a waiter that its service cannot wake.
pub(crate) const NAPS: NapPolicy =
    NapPolicy { shortest: Duration::from_micros(30), longest: MAX_NAP };

/// A link to one service. Only [`Link::sleep`] is called by several threads at once.
pub(crate) trait Link: Send + Sync {
    /// Returns the version of the wire that the service speaks.
    fn version(&self) -> u32;

    fn window(&self) -> &Window;

    /// Returns the file behind the window, if the service reaches that memory directly.
    fn memory(&self) -> Option<&File> {
        None
    }

    /// Hands over the commands in the window's ring with these indices, and what they send.
    fn ring(&self, indices: Range<u32>);

    /// Returns the number of answers in the window's ring so far. What they return is there too.
    fn answer_count(&self) -> Result<u32, Outage>;

    /// Asks to be woken at `count` answers, if the link can do that.
    fn set_alarm(&self, _count: u32) {}

    /// Sleeps briefly while there are still `seen_count` answers, in a wait that has lasted for
    /// `waited`. Returns whether it is time to check that the service lives.
    fn sleep(&self, seen_count: u32, waited: Duration) -> bool;

    /// Returns a number that changes while the service lives.
    fn heartbeat(&self) -> Result<u32, Outage>;

    /// Tries to connect to a service that has taken the place of an absent one. The counts of
    /// commands and answers then start from zero.
    fn reconnect(&self) -> Option<Result<(), Outage>> {
        None
    }

    /// Returns why the service has crashed, if it has.
    fn crash_message(&self) -> Option<String> {
        None
    }

    /// Tells the service to run nothing more, and to close the client's files.
    fn leave(&self);
}

/// Returns the commands with these `indices` in this process's own ring, each with its offset.
pub(crate) fn commands_between(
    window: &Window,
    indices: Range<u32>,
) -> impl Iterator<Item = (u32, Command)> {
    (0..indices.end.wrapping_sub(indices.start)).map(move |step| {
        let offset = command_offset(indices.start.wrapping_add(step));
        let command = Command::decode(&window.load::<COMMAND_BYTES>(offset));
        (offset, command.expect("this process has written it"))
    })
}
