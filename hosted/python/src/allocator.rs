//! Takes large buffers straight from the kernel, and gives them back when they are freed.
//!
//! glibc learns to keep freed blocks of up to 32 MiB, apart for each thread, which can add up to
//! several budgets. The command turns that off for its process. A module must leave the
//! interpreter's allocator as it is, so it goes around it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

const MIN_MAPPED_BYTES: usize = 128 << 10;
/// No page is smaller than this.
const MAX_MAPPED_ALIGNMENT: usize = 4096;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn is_mapped(bytes: usize, alignment: usize) -> bool {
    bytes >= MIN_MAPPED_BYTES && alignment <= MAX_MAPPED_ALIGNMENT
}

fn or_null(address: *mut libc::c_void) -> *mut u8 {
    if address == libc::MAP_FAILED { null_mut() } else { address.cast() }
}

/// Maps fresh pages, which hold zeros.
fn map(bytes: usize) -> *mut u8 {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: A new anonymous mapping overlaps nothing.
    or_null(unsafe { libc::mmap(null_mut(), bytes, access, kind, -1, 0) })
}

// SAFETY: A block's layout says whether it is a mapping or the system allocator's, so it goes back
// to where it came from. A mapping is aligned to a page.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_mapped(layout.size(), layout.align()) {
            return map(layout.size());
        }
        // SAFETY: The caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_mapped(layout.size(), layout.align()) {
            return map(layout.size());
        }
        // SAFETY: The caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if is_mapped(layout.size(), layout.align()) {
            // SAFETY: The block is a mapping of this size.
            unsafe { libc::munmap(block.cast(), layout.size()) };
        } else {
            // SAFETY: The caller's promise.
            unsafe { System.dealloc(block, layout) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        match [layout.size(), bytes].map(|size| is_mapped(size, layout.align())) {
            // SAFETY: The caller's promise.
            [false, false] => unsafe { System.realloc(block, layout, bytes) },
            // SAFETY: The block is a mapping of this size.
            [true, true] => or_null(unsafe {
                libc::mremap(block.cast(), layout.size(), bytes, libc::MREMAP_MAYMOVE)
            }),
            // SAFETY: The caller promises that the new layout is valid, and each block has the
            // bytes that are copied.
            _ => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(bytes));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}
