//! The memory that the ranks of one host share.
//!
//! Each rank has a *segment*: a header, its rings, and an *arena* from which it takes buffers. A
//! body in such a buffer travels as its address. Whoever drops the buffer pushes it on a stack in
//! its owner's header, and the owner empties that stack when it next needs one.
//!
//! The ranks of a world trust each other. Addresses from a peer are checked only for their range.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use gabion_core::Rank;
use parking_lot::Mutex;

use super::Ring;
use super::arena::{Account, Arena, Place};

/// A multiple of any page size.
pub(super) const SEGMENT_ALIGNMENT: usize = 64 << 10;
/// A buffer's bytes start this far into its first page. Some AMD processors copy slowly from the
/// very start of a page to where `malloc` puts a long array.
const LEAD_BYTES: usize = 128;
/// A rank adds its number to this, to show that its peers really see its memory.
const SIGNATURE: u64 = 0x6761_6269_0000_0000;

#[repr(C, align(128))]
struct Header {
    signature: AtomicU64,
    /// The offset of the buffer that came back last, or zero. Each begins with that of the next.
    returned: AtomicU64,
}

/// A mapping of shared memory, which ends when this is dropped.
#[derive(Debug)]
pub(super) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: It is only a range of addresses. Each use of the memory has its own argument.
unsafe impl Send for Mapping {}
// SAFETY: As above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the same pages again, so that they stay valid when their first owner unmaps them. That
    /// fails unless they are a shared mapping.
    ///
    /// # Safety
    /// The memory must be mapped, and Gabion's alone to use.
    pub(super) unsafe fn of(start: *mut u8, len: usize) -> Option<Self> {
        // SAFETY: With an old size of zero, this only adds a mapping.
        let copy = unsafe { libc::mremap(start.cast(), 0, len, libc::MREMAP_MAYMOVE) };
        if copy == libc::MAP_FAILED {
            return None;
        }
        let start = NonNull::new(copy.cast())?;
        Some(Self { start, len })
    }

    fn at(&self, Place { offset, bytes }: Place) -> NonNull<u8> {
        assert!(offset <= self.len && bytes <= self.len - offset);
        // SAFETY: The offset is within the mapping.
        unsafe { self.start.add(offset) }
    }

    /// Has the kernel provide the pages now, because a first touch would die of a full `/dev/shm`.
    fn populate(&self, place: Place) -> bool {
        let start = self.at(place).as_ptr().cast();
        // SAFETY: The range is mapped, and this advice changes no byte.
        let status = unsafe { libc::madvise(start, place.bytes, libc::MADV_POPULATE_WRITE) };
        // Linux before 5.14 does not know it.
        status == 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
    }

    /// Gives the pages back to the system.
    ///
    /// # Safety
    /// No rank may be using them.
    unsafe fn discard(&self, place: Place) {
        // SAFETY: The caller's promise. Failing only wastes memory.
        unsafe { libc::madvise(self.at(place).as_ptr().cast(), place.bytes, libc::MADV_REMOVE) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and all that points into it holds its window.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

#[derive(Debug)]
pub(crate) struct Window {
    mapping: Mapping,
    segment_bytes: usize,
    ring_count: usize,
    /// The rank of each segment, and so in ascending order.
    ranks: Vec<Rank>,
    own_segment: usize,
    /// This rank's arena, until the window is closed.
    arena: Mutex<Option<Arena>>,
    /// How many buffers of any segment this process holds.
    held_count: AtomicUsize,
}

impl Window {
    /// Cuts `mapping` into segments, and prepares that of this `rank`. All ranks must have done so
    /// before any [recognizes](Self::recognize_peers) the others.
    pub(super) fn prepare(
        mapping: Mapping,
        segment_bytes: usize,
        own_segment: usize,
        rank: Rank,
        ring_count: usize,
    ) -> Option<Self> {
        let fixed_bytes = size_of::<Header>() + ring_count * size_of::<Ring>();
        let bytes = fixed_bytes.next_multiple_of(SEGMENT_ALIGNMENT);
        let fixed = Place { offset: own_segment * segment_bytes, bytes };
        if bytes >= segment_bytes || !mapping.populate(fixed) {
            return None;
        }
        // SAFETY: This is our own segment, which no peer looks at yet.
        unsafe { mapping.at(fixed).write_bytes(0, fixed_bytes) };
        let arena =
            Arena::new(Place { offset: fixed.offset + bytes, bytes: segment_bytes - bytes });
        let arena = Mutex::new(Some(arena));
        let ranks = Vec::new();
        let held_count = AtomicUsize::new(0);
        let this =
            Self { mapping, segment_bytes, ring_count, ranks, own_segment, arena, held_count };
        this.header(own_segment).signature.store(SIGNATURE + u64::from(rank.0), SeqCst);
        Some(this)
    }

    /// Reads which rank has which segment. Says whether every one has left its signature.
    pub(super) fn recognize_peers(&mut self) -> bool {
        let segments = 0..self.mapping.len / self.segment_bytes;
        let rank_of = |segment| {
            let number = self.header(segment).signature.load(SeqCst).wrapping_sub(SIGNATURE);
            u32::try_from(number).ok().map(Rank)
        };
        self.ranks = segments.map(rank_of).collect::<Option<_>>().unwrap_or_default();
        !self.ranks.is_empty() && self.ranks.is_sorted_by(|a, b| a < b)
    }

    pub(super) fn rank_count(&self) -> usize {
        self.ranks.len()
    }

    #[inline]
    pub(super) fn reaches(&self, rank: Rank) -> bool {
        self.ranks.binary_search(&rank).is_ok()
    }

    /// Returns the rings that `rank` reads, if it is on this host.
    #[inline]
    pub(super) fn rings(&self, rank: Rank) -> Option<&[Ring]> {
        let offset = self.ranks.binary_search(&rank).ok()? * self.segment_bytes;
        let bytes = self.ring_count * size_of::<Ring>();
        let start = self.mapping.at(Place { offset: offset + size_of::<Header>(), bytes });
        // SAFETY: A ring is atomics alone, for which any bytes are valid, and it is aligned.
        Some(unsafe { std::slice::from_raw_parts(start.as_ptr().cast(), self.ring_count) })
    }

    /// Starts to count the buffers of one pool, which may take `limit_bytes` of memory.
    pub(super) fn open_account(&self, limit_bytes: u64) -> Option<Account> {
        Some(self.arena.lock().as_mut()?.open_account(limit_bytes))
    }

    /// Frees an account's buffers, each as soon as it is back.
    pub(super) fn close_account(&self, account: Account) {
        if let Some(arena) = self.arena.lock().as_mut() {
            arena.close_account(account);
            self.take_back(arena);
        }
    }

    /// Returns a buffer of at least `bytes` from this rank's arena, if the account and the host
    /// have room.
    pub(super) fn take(self: &Arc<Self>, account: Account, bytes: usize) -> Option<SharedBuffer> {
        let mut arena = self.arena.lock();
        let arena = arena.as_mut()?;
        let bytes = (LEAD_BYTES + bytes).next_multiple_of(rustix::param::page_size());
        self.take_back(arena);
        if let Some(place) = arena.reuse(account, bytes) {
            return Some(self.hold(place));
        }
        arena.make_room(account, bytes);
        self.discard_unused(arena);
        let place = arena.allocate(account, bytes)?;
        if !self.mapping.populate(place) {
            arena.handle_no_memory(place);
            self.discard_unused(arena);
            return None;
        }
        Some(self.hold(place))
    }

    /// Takes over the buffer that a peer has [given up](SharedBuffer::into_place).
    pub(super) fn adopt(self: &Arc<Self>, place: Place) -> Option<SharedBuffer> {
        let end = place.offset.checked_add(place.bytes)?;
        let is_aligned = place.offset.is_multiple_of(rustix::param::page_size());
        if !is_aligned || place.bytes <= LEAD_BYTES || end > self.mapping.len {
            return None;
        }
        Some(self.hold(place))
    }

    /// Gives out no more buffers. Returns how many this process still holds.
    pub(super) fn close(&self) -> usize {
        let mut arena = self.arena.lock();
        *arena = None;
        self.held_count.load(SeqCst)
    }

    /// Gives this rank's segment back to the system.
    ///
    /// # Safety
    /// All ranks must have closed the window, and hold no buffer.
    pub(super) unsafe fn discard(&self) {
        let offset = self.own_segment * self.segment_bytes;
        // SAFETY: The caller's promise.
        unsafe { self.mapping.discard(Place { offset, bytes: self.segment_bytes }) };
    }

    fn hold(self: &Arc<Self>, place: Place) -> SharedBuffer {
        self.held_count.fetch_add(1, SeqCst);
        SharedBuffer { window: self.clone(), place, is_ours: true }
    }

    fn take_back(&self, arena: &mut Arena) {
        let returned = &self.header(self.own_segment).returned;
        let mut offset = if returned.load(Relaxed) == 0 { 0 } else { returned.swap(0, Acquire) };
        let mut offsets = Vec::new();
        while offset != 0 {
            offsets.push(offset as usize);
            offset = self.link_at(offset as usize).load(Relaxed);
        }
        // The one that came back last is the likeliest to be in a cache, and is to be reused first.
        for offset in offsets.into_iter().rev() {
            arena.handle_return(offset);
        }
        self.discard_unused(arena);
    }

    fn discard_unused(&self, arena: &mut Arena) {
        while let Some(place) = arena.poll_unused() {
            // SAFETY: The buffer is back with its owner, who holds the arena's lock.
            unsafe { self.mapping.discard(place) };
        }
    }

    fn header(&self, segment: usize) -> &Header {
        let place = Place { offset: segment * self.segment_bytes, bytes: size_of::<Header>() };
        // SAFETY: A header is atomics alone, for which any bytes are valid, and it is aligned.
        unsafe { self.mapping.at(place).cast().as_ref() }
    }

    /// Returns the first word of a buffer that nobody uses any more.
    fn link_at(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: A buffer starts on a page, and any bytes are a valid atomic.
        unsafe { self.mapping.at(Place { offset, bytes: size_of::<u64>() }).cast().as_ref() }
    }
}

/// A buffer in a window. One process at a time has it, and a drop gives it back to its owner.
#[derive(Debug)]
pub(super) struct SharedBuffer {
    window: Arc<Window>,
    place: Place,
    /// Whether this process still has the buffer. That ends once it is on its way to a peer.
    is_ours: bool,
}

impl SharedBuffer {
    pub(super) fn start(&self) -> NonNull<u8> {
        self.window
            .mapping
            .at(Place { offset: self.place.offset + LEAD_BYTES, bytes: self.capacity() })
    }

    pub(super) fn capacity(&self) -> usize {
        self.place.bytes - LEAD_BYTES
    }

    pub(super) fn lies_in(&self, window: &Arc<Window>) -> bool {
        Arc::ptr_eq(&self.window, window)
    }

    /// Gives the buffer up, for a peer to [adopt](Window::adopt).
    pub(super) fn into_place(mut self) -> Place {
        self.is_ours = false;
        self.place
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        let (window, offset) = (&self.window, self.place.offset);
        if self.is_ours {
            let returned = &window.header(offset / window.segment_bytes).returned;
            returned.update(Release, Relaxed, |next| {
                window.link_at(offset).store(next, Relaxed);
                offset as u64
            });
        }
        window.held_count.fetch_sub(1, SeqCst);
    }
}
