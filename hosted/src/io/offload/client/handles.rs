//! Which subfile has each of a connection's handles. A service gives a client only a few.

use std::sync::{Arc, OnceLock};

use gabion_core::driver::io::{Fault, FileId, HANDLE_COUNT, Target};
use gabion_core::io::SubfileIndex;

/// The subfile that a handle is open for.
pub(super) struct Holder {
    /// The serial number of the open file that the subfile belongs to.
    pub(super) serial: u64,
    pub(super) subfile: SubfileIndex,
    /// Where that file learns of a fault from closing the handle.
    pub(super) late_fault: Arc<OnceLock<Fault>>,
}

/// The holder of each handle of one connection.
pub(super) struct Handles {
    pub(super) holders: [Option<Holder>; HANDLE_COUNT],
    /// The next handle to be taken from its holder.
    victim: usize,
}

impl Default for Handles {
    fn default() -> Self {
        Self { holders: [const { None }; _], victim: 0 }
    }
}

impl Handles {
    /// Returns a free handle, or else the next to be closed. That is never the one that is
    /// `spared`.
    pub(super) fn choose(&mut self, spared: Option<usize>) -> usize {
        if let Some(free) = self.holders.iter().position(Option::is_none) {
            return free;
        }
        if spared == Some(self.victim) {
            self.victim = (self.victim + 1) % HANDLE_COUNT;
        }
        let victim = self.victim;
        self.victim = (victim + 1) % HANDLE_COUNT;
        victim
    }
}

/// Returns the target by which a command names `handle`.
pub(super) fn target(handle: usize) -> Target {
    Target { file: FileId(handle as u32), ..Target::default() }
}
