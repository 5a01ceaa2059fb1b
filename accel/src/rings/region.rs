//! The layout of the shared memory, version 1, and the life of the service that it shows.

use core::fmt::{self, Write};
use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use gabion_core::io::offload::{Command, Outage, Place};

use super::Span;
use super::ring::{Doorbell, Line, Ring};

const MAGIC: u64 = u64::from_ne_bytes(*b"GabionIO");
const VERSION: u32 = 1;

const STARTING: u32 = 0;
const SERVING: u32 = 1;
const CRASHED: u32 = 2;

#[repr(C)]
struct Identity {
    magic: AtomicU64,
    version: AtomicU32,
    state: AtomicU32,
    /// Counts the starts of the service.
    epoch: AtomicU32,
    /// Whether the service can end a client's sleep.
    wakes: AtomicU32,
    session_count: AtomicU32,
}

/// The queue pair of one client process: its two rings and its data arena.
#[repr(C, align(4096))]
pub(super) struct Pair {
    /// The session that the service serves here, or zero.
    pub(super) accepted: Line<AtomicU64>,
    pub(super) commands: Ring<{ Command::WORD_COUNT }, { Region::DEPTH }>,
    pub(super) replies: Ring<2, { Region::DEPTH }>,
    arena: Arena,
}

#[repr(C, align(4096))]
struct Arena([AtomicU8; Region::ARENA_BYTES]);

/// A text that ends at its first zero byte.
#[repr(transparent)]
struct Text<const N: usize>([AtomicU8; N]);

/// The shared memory. All its numbers are little-endian, and any bytes are a valid value.
#[repr(C)]
pub struct Region {
    identity: Line<Identity>,
    heartbeat: Line<AtomicU32>,
    pub(super) doorbell: Line<Doorbell>,
    /// For each pair, the session that its client asks for: an epoch and a serial number, or zero.
    pub(super) sessions: Line<[AtomicU64; Self::PAIR_COUNT]>,
    last_words: Text<3200>,
    root: Text<4096>,
    pub(super) pairs: [Pair; Self::PAIR_COUNT],
}

// These offsets are version 1 of the link. A change to any of them needs a new version.
const _: () = {
    assert!(offset_of!(Region, sessions) == 384 && offset_of!(Region, last_words) == 896);
    assert!(offset_of!(Region, root) == 4096 && offset_of!(Region, pairs) == 8192);
    assert!(offset_of!(Pair, commands) == 128 && offset_of!(Pair, replies) == 20_864);
    assert!(offset_of!(Pair, arena) == 32_768 && size_of::<Pair>() == 1_081_344);
    assert!(size_of::<Region>() <= Region::BYTES);
};

impl Region {
    /// The size to map. It is a power of two, as a PCI device's memory must be.
    pub const BYTES: usize = 128 << 20;
    /// The first bytes: the magic number and the version.
    pub const SIGNATURE: [u8; 12] = *b"GabionIO\x01\0\0\0";
    /// The most client processes at once.
    pub const PAIR_COUNT: usize = 64;
    /// The most unanswered commands of a client.
    pub const DEPTH: usize = 512;
    /// The size of a client's data arena.
    pub const ARENA_BYTES: usize = 1 << 20;
    /// The handles of a client.
    pub const HANDLE_COUNT: usize = 64;

    /// Returns the region that is mapped at `start`.
    ///
    /// # Safety
    /// `start` must be aligned to 4,096 bytes. For all of `'a` it must point at [`Self::BYTES`] of
    /// initialized memory, which this program reaches only as a region.
    pub unsafe fn at<'a>(start: NonNull<u8>) -> &'a Self {
        // SAFETY: The caller's promise. Every field may change behind a shared reference.
        unsafe { start.cast().as_ref() }
    }

    /// Checks the magic number and the version, given the first bytes of the memory.
    ///
    /// # Errors
    /// If either differs.
    pub fn recognize(start: &[u8; 12]) -> Result<(), Outage> {
        let [magic @ .., a, b, c, d] = *start;
        match u32::from_le_bytes([a, b, c, d]) {
            _ if magic != MAGIC.to_ne_bytes() => Err(Outage::Foreign),
            VERSION => Ok(()),
            theirs => Err(Outage::Version { theirs, ours: VERSION }),
        }
    }

    /// Returns where the memory of queue pair `index` starts and ends. The header lies before pair
    /// 0.
    pub fn pair_range(index: usize) -> core::ops::Range<usize> {
        let start = offset_of!(Self, pairs) + index * size_of::<Pair>();
        start..start + size_of::<Pair>()
    }

    /// Readies the memory for a service whose storage the host sees at `root`. The clients of an
    /// earlier service learn of a restart.
    pub fn prepare(&self, root: &[u8]) {
        self.begin_epoch();
        self.root.set(root.iter().copied());
    }

    /// Opens the region to clients, and returns the epoch that the service's ends need. `wakes`
    /// says whether the service can end a client's sleep.
    pub fn announce(&self, wakes: bool) -> u32 {
        let identity = &self.identity.0;
        let epoch = self.begin_epoch();
        identity.wakes.store(u32::from(wakes).to_le(), Relaxed);
        identity.state.store(SERVING.to_le(), Release);
        epoch
    }

    fn begin_epoch(&self) -> u32 {
        let Identity { magic, version, state, epoch, .. } = &self.identity.0;
        state.store(STARTING, Relaxed);
        self.doorbell.0.press();
        let next = self.epoch().wrapping_add(1).max(1);
        epoch.store(next.to_le(), Release);
        version.store(VERSION.to_le(), Relaxed);
        magic.store(MAGIC, Release);
        next
    }

    /// Shows that the service lives. It must do so at least once a second.
    pub fn beat(&self) {
        self.heartbeat.0.store(self.heartbeat().wrapping_add(1).to_le(), Relaxed);
    }

    /// Tells all clients that the service has crashed, and why.
    pub fn mark_crash(&self, cause: impl fmt::Display) {
        let mut words = heapless::String::<512>::new();
        // What does not fit is left out.
        let _ = write!(words, "{cause}");
        self.last_words.set(words.bytes());
        self.identity.0.state.store(CRASHED.to_le(), Release);
    }

    /// Arms the doorbell. Unless it then finds work, the service may sleep while the returned word
    /// has the returned value.
    pub fn arm_doorbell(&self) -> (&AtomicU32, u32) {
        self.doorbell.0.arm();
        (&self.doorbell.0.0, Doorbell::ARMED)
    }

    /// Disarms the doorbell. Returns the word on which the service must be woken, if it was armed.
    pub fn press_doorbell(&self) -> Option<&AtomicU32> {
        self.doorbell.0.press().then_some(&self.doorbell.0.0)
    }

    /// Returns a number that changes while the service lives.
    pub fn heartbeat(&self) -> u32 {
        u32::from_le(self.heartbeat.0.load(Relaxed))
    }

    /// Returns whether the service can end a client's sleep.
    pub fn wakes(&self) -> bool {
        self.identity.0.wakes.load(Relaxed) != 0
    }

    /// Returns the host's path of the storage's root.
    pub fn root(&self) -> impl Iterator<Item = u8> {
        self.root.get()
    }

    /// Returns why the service crashed.
    pub fn last_words(&self) -> impl Iterator<Item = u8> {
        self.last_words.get()
    }

    /// Returns whether a client has asked for queue pair `index`, and not released it.
    pub fn is_taken(&self, index: usize) -> bool {
        self.sessions.0[index].load(Relaxed) != 0
    }

    /// Ends the session of queue pair `index`, so that the service closes its files.
    pub fn release(&self, index: usize) {
        self.sessions.0[index].store(0, Release);
    }

    pub(super) fn epoch(&self) -> u32 {
        u32::from_le(self.identity.0.epoch.load(Acquire))
    }

    /// Returns whether the service has started.
    pub(super) fn is_serving(&self) -> Result<bool, Outage> {
        match u32::from_le(self.identity.0.state.load(Acquire)) {
            CRASHED => Err(Outage::Crashed),
            state => Ok(state == SERVING),
        }
    }

    /// Returns a session of this epoch that no client has had.
    pub(super) fn new_session(&self) -> u64 {
        u64::from(self.epoch()) << 32
            | u64::from(self.identity.0.session_count.fetch_add(1, AcqRel))
    }
}

impl Pair {
    #[inline]
    pub(super) fn span(&self, Place { offset, bytes }: Place) -> Option<Span<'_>> {
        let end = offset.checked_add(bytes)?;
        self.arena.0.get(offset as usize..end as usize).map(Span::new)
    }
}

impl<const N: usize> Text<N> {
    fn set(&self, bytes: impl Iterator<Item = u8>) {
        for (to, byte) in self.0.iter().zip(bytes.chain([0])) {
            to.store(byte, Relaxed);
        }
    }

    fn get(&self) -> impl Iterator<Item = u8> {
        self.0.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0)
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Region(epoch {})", self.epoch())
    }
}
