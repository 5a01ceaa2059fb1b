//! A mapping of a client's window: its doorbell, its rings, its arena, and the buffers that it has
//! borrowed. The other side may write anything into it at any time.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::Duration;

use gabion_accel::rings::{Registers, Span};
use gabion_core::driver::io::Fault;
use gabion_core::driver::io::window::ARENA;
use gabion_core::io::offload::Place;
use memmap2::{MmapMut, MmapOptions, MmapRaw};
use rustix::io::Errno;
use rustix::thread::futex;

/// Every window has at least these bytes. What follows is for lent buffers.
pub(super) const MIN_BYTES: usize = ARENA.end as usize;
/// No window has more.
pub(super) const MAX_BYTES: usize = MIN_BYTES + (2 << 30);

#[derive(Debug)]
pub(super) struct Window(MmapRaw);

impl Window {
    /// Creates a window that no other process maps.
    pub(super) fn private() -> io::Result<Self> {
        Ok(Self(MmapMut::map_anon(MIN_BYTES)?.into()))
    }

    /// Maps the first `bytes` of `memory`, which must have them and must not shrink.
    pub(super) fn shared(memory: &File, bytes: usize) -> io::Result<Self> {
        assert!(bytes >= MIN_BYTES);
        Ok(Self(MmapOptions::new().len(bytes).map_raw(memory)?))
    }

    pub(super) fn registers(&self) -> &Registers {
        // SAFETY: The mapping starts at a page, is longer than the registers, and lives as long as
        // `self`. They are atomics, for which any bytes are valid.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Returns the `len` bytes from `offset` on, if the window has them.
    #[inline]
    pub(super) fn span(&self, offset: u32, len: usize) -> Result<Span<'_>, Fault> {
        // SAFETY: The mapping has this length, and lives as long as `self`.
        let all =
            unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast::<AtomicU8>(), self.0.len()) };
        let own = all.get(offset as usize..).and_then(|rest| rest.get(..len));
        own.map(Span::new).ok_or(Fault::BadPlace)
    }

    /// Returns the bytes of a `place` that this process has chosen in its rings or its arena.
    #[inline]
    pub(super) fn own(&self, place: Place) -> Span<'_> {
        self.span(place.offset, place.bytes as usize).expect("it lies before the arena's end")
    }

    /// Copies `bytes` to an `offset` that this process has chosen.
    #[inline]
    pub(super) fn store(&self, offset: u32, bytes: &[u8]) {
        self.own(Place { offset, bytes: bytes.len() as u32 }).copy_from(bytes);
    }

    /// Returns the bytes at an `offset` that this process has chosen.
    #[inline]
    pub(super) fn load<const N: usize>(&self, offset: u32) -> [u8; N] {
        let mut bytes = [0; N];
        self.own(Place { offset, bytes: N as u32 }).copy_to(&mut bytes);
        bytes
    }

    /// Returns a copy of the bytes of a `place` that this process has chosen.
    pub(super) fn to_vec(&self, place: Place) -> Vec<u8> {
        let mut bytes = vec![0; place.bytes as usize];
        self.own(place).copy_to(&mut bytes);
        bytes
    }
}

/// Sleeps while `word` has `value`, until it is woken. Returns whether the time ran out.
pub(super) fn sleep(word: &AtomicU32, value: u32, timeout: Duration) -> bool {
    let timeout = timeout.try_into().ok();
    futex::wait(word, futex::Flags::empty(), value, timeout.as_ref()) == Err(Errno::TIMEDOUT)
}

/// Wakes all that sleep on `word`, in any process.
pub(super) fn wake(word: &AtomicU32) {
    // The call fails only for an address that is not mapped.
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
