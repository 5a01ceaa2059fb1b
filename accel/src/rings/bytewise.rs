//! Copies that may race with other threads and processes.
//!
//! Each acts as a series of relaxed atomic accesses to single bytes. Rust has no such call, and a
//! loop of them is many times slower than `memcpy`. On x86-64 and AArch64 every load and store is
//! as good as those, so there `memcpy` itself runs, from assembly that the compiler cannot see
//! into.

use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

/// Fills `shared` from `bytes`, which must have the same length.
#[inline]
pub(super) fn store(shared: &[AtomicU8], bytes: &[u8]) {
    assert_eq!(shared.len(), bytes.len());
    // SAFETY: Both have this length, atomics may be written through `&`, and no `&[u8]` overlaps
    // them.
    if !unsafe { try_memcpy(shared.as_ptr().cast_mut().cast(), bytes.as_ptr(), bytes.len()) } {
        for (to, &byte) in shared.iter().zip(bytes) {
            to.store(byte, Relaxed);
        }
    }
}

/// Fills `bytes` from `shared`, which must have the same length.
#[inline]
pub(super) fn load(shared: &[AtomicU8], bytes: &mut [MaybeUninit<u8>]) {
    assert_eq!(shared.len(), bytes.len());
    // SAFETY: Both have this length, and nothing overlaps a `&mut`.
    if !unsafe { try_memcpy(bytes.as_mut_ptr().cast(), shared.as_ptr().cast(), bytes.len()) } {
        for (from, to) in shared.iter().zip(bytes) {
            to.write(from.load(Relaxed));
        }
    }
}

/// Returns false, and does nothing, on other processors.
///
/// # Safety
/// As for `memcpy`, except that others may use the same bytes atomically.
#[inline]
unsafe fn try_memcpy(to: *mut u8, from: *const u8, count: usize) -> bool {
    // The compiler needs this function on every target, also without a C library.
    unsafe extern "C" {
        fn memcpy(to: *mut u8, from: *const u8, count: usize) -> *mut u8;
    }
    let function = memcpy as *const ();
    core::cfg_select! {
        target_arch = "x86_64" => {
            // SAFETY: The caller's promise. The registers are those of the C calling convention.
            unsafe {
                core::arch::asm!("call {}", in(reg) function, in("rdi") to, in("rsi") from,
                    in("rdx") count, clobber_abi("sysv64"));
            }
            true
        }
        target_arch = "aarch64" => {
            // SAFETY: The caller's promise. The registers are those of the C calling convention.
            unsafe {
                core::arch::asm!("blr {}", in(reg) function, in("x0") to, in("x1") from,
                    in("x2") count, clobber_abi("C"));
            }
            true
        }
        _ => {
            let _ = (function, to, from, count);
            false
        }
    }
}
