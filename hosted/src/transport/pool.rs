//! Reuses buffers from round to round, and counts their memory for a budget.
//!
//! Fresh memory costs a page fault for each page, which is several times the cost of filling it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::Window;
use super::arena::Account;
use super::buffer::{Allocation, Buffer};

const MIN_CAPACITY: usize = 256;
/// A shorter body is copied faster than a buffer in a window is passed on and given back.
const MIN_SHARED_BYTES: usize = 2 << 10;

#[derive(Debug)]
pub(crate) struct Pool {
    /// Idle allocations, by size.
    idle_lists: Mutex<HashMap<usize, Vec<Allocation>>>,
    idle_limit_bytes: u64,
    idle_bytes: AtomicU64,
    live_bytes: AtomicU64,
    peak_bytes: AtomicU64,
    shared_limit_bytes: u64,
    /// The pool's account in a window, which is opened for the first buffer there.
    account: OnceLock<Option<(Arc<Window>, Account)>>,
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some((window, account)) = self.account.take().flatten() {
            window.close_account(account);
        }
    }
}

impl Pool {
    /// Creates a pool that keeps at most `idle_limit_bytes` idle, and at most twice what was ever
    /// in use. It may take as much again of a window.
    pub(crate) fn new(idle_limit_bytes: u64) -> Arc<Self> {
        Self::with_limits(idle_limit_bytes, idle_limit_bytes)
    }

    pub(crate) fn with_limits(idle_limit_bytes: u64, shared_limit_bytes: u64) -> Arc<Self> {
        let [idle_bytes, live_bytes, peak_bytes] = [0; 3].map(AtomicU64::new);
        let (idle_lists, account) = Default::default();
        Arc::new(Self {
            idle_lists,
            idle_limit_bytes,
            idle_bytes,
            live_bytes,
            peak_bytes,
            shared_limit_bytes,
            account,
        })
    }

    /// Returns the memory of all the pool's buffers, idle or in use.
    pub(crate) fn memory_bytes(&self) -> u64 {
        self.live_bytes.load(Relaxed) + self.idle_bytes.load(Relaxed)
    }

    /// Returns an empty buffer with room for `bytes`.
    pub(crate) fn take(self: &Arc<Self>, bytes: usize) -> Buffer {
        if bytes == 0 {
            return Buffer::default();
        }
        let size = size_class(bytes);
        let mut idle_lists = self.idle_lists.lock();
        let idle = idle_lists.get_mut(&size).and_then(Vec::pop);
        if idle.is_some() {
            self.idle_bytes.fetch_sub(size as u64, Relaxed);
        }
        drop(idle_lists);
        self.charge(size);
        Buffer::new(idle.unwrap_or_else(|| Allocation::new(size)), Some(self.clone()))
    }

    /// Returns an empty buffer with room for `bytes`. It lies in `window` if it is long and the
    /// pool's share has room.
    pub(super) fn take_shared(self: &Arc<Self>, window: &Arc<Window>, bytes: usize) -> Buffer {
        let open = || Some((window.clone(), window.open_account(self.shared_limit_bytes)?));
        if bytes >= MIN_SHARED_BYTES
            && let Some((window, account)) = self.account.get_or_init(open)
            && let Some(shared) = window.take(*account, size_class(bytes))
        {
            self.charge(shared.capacity());
            return Buffer::new(Allocation::shared(shared), Some(self.clone()));
        }
        self.take(bytes)
    }

    pub(super) fn charge(&self, size: usize) {
        let live_bytes = self.live_bytes.fetch_add(size as u64, Relaxed) + size as u64;
        self.peak_bytes.fetch_max(live_bytes, Relaxed);
    }

    pub(super) fn discharge(&self, size: usize) {
        self.live_bytes.fetch_sub(size as u64, Relaxed);
    }

    pub(super) fn recycle(&self, allocation: Allocation) {
        let size = allocation.size();
        self.discharge(size);
        let limit_bytes = self.idle_limit_bytes.min(2 * self.peak_bytes.load(Relaxed));
        if !allocation.is_whole() || size != size_class(size) || size as u64 > limit_bytes {
            return;
        }
        let mut idle_lists = self.idle_lists.lock();
        if self.idle_bytes.load(Relaxed) + size as u64 > limit_bytes {
            // Sizes that the program has stopped using must not keep out the one that it uses.
            idle_lists.retain(|&other, _| other == size);
            let kept_bytes = idle_lists.get(&size).map_or(0, |list| list.len() * size) as u64;
            self.idle_bytes.store(kept_bytes, Relaxed);
            if kept_bytes + size as u64 > limit_bytes {
                return;
            }
        }
        self.idle_bytes.fetch_add(size as u64, Relaxed);
        idle_lists.entry(size).or_default().push(allocation);
    }
}

/// Rounds up to one of eight sizes for each doubling, so that at most an eighth is wasted.
fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(MIN_CAPACITY);
    bytes.next_multiple_of(1 << (bytes.ilog2() - 3))
}
