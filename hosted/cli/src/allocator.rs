//! Ends the process with a message and the usual status when memory runs out. Rust would abort it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

const MESSAGE: &[u8] =
    b"gabion: out of memory; lower --memory, or raise the limit of this process\n";

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Passes on a `block` that was allocated, and ends the process if it is null. An output has no
/// name until it is whole, so there is nothing to clean up that a kill would not leave.
#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    if block.is_null() {
        while IS_TOLD.swap(true, Ordering::Relaxed) {
            std::thread::yield_now();
        }
        // SAFETY: The message has this length, and neither call allocates.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(gabion_cli::FAILURE.into());
        }
    }
    block
}

// SAFETY: It passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promise.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promise.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: The caller's promise.
        checked(unsafe { System.realloc(block, layout, bytes) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}
