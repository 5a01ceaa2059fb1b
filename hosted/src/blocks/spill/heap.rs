//! Makes freed memory leave the process.
//!
//! glibc returns only the top of its heap to the kernel. What a spilled block leaves behind is
//! small, but it can lie between the freed pieces so that no later block fits them. The process
//! then grows with each block, although little of it is in use.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The resident memory is read each time that this much has been spilled or loaded.
const CHECK_INTERVAL_BYTES: u64 = 1 << 20;
/// Trimming walks the whole heap, so it waits for this much growth.
const SLACK_BYTES: u64 = 4 << 20;

/// Trims the heap whenever the process has grown beyond what it was ever seen to need.
#[derive(Default)]
pub(super) struct HeapTrimmer {
    moved_bytes: AtomicU64,
    /// The most that was resident just after a trim.
    needed_bytes: AtomicU64,
}

impl HeapTrimmer {
    /// Counts `bytes` that have been spilled or loaded, and trims the heap if that is due.
    pub(super) fn count_moved(&self, bytes: u64) {
        let earlier_bytes = self.moved_bytes.fetch_add(bytes, Relaxed);
        if earlier_bytes % CHECK_INTERVAL_BYTES + bytes >= CHECK_INTERVAL_BYTES {
            self.trim_if_grown();
        }
    }

    fn trim_if_grown(&self) {
        let allowed_bytes = self.needed_bytes.load(Relaxed) + SLACK_BYTES;
        if is_resident_above(allowed_bytes) {
            trim();
            self.needed_bytes.fetch_max(resident_bytes().unwrap_or(0), Relaxed);
        }
    }
}

/// Returns the free parts of the heap to the kernel, if the process has more than `allowed_bytes`
/// in RAM.
pub fn trim_heap_above(allowed_bytes: u64) {
    if is_resident_above(allowed_bytes) {
        trim();
    }
}

fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: Any thread may call it, and it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn is_resident_above(allowed_bytes: u64) -> bool {
    resident_bytes().is_some_and(|bytes| bytes > allowed_bytes)
}

/// Returns the memory that the process has in RAM. It is unknown without `/proc`.
fn resident_bytes() -> Option<u64> {
    let page_counts = std::fs::read_to_string("/proc/self/statm").ok()?;
    let resident_count: u64 = page_counts.split(' ').nth(1)?.parse().ok()?;
    Some(resident_count * rustix::param::page_size() as u64)
}
