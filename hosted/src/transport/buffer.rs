//! Bytes that are aligned for any number type, and that can take over a `Vec` without a copy.

use std::alloc::{self, Layout};
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;

use super::Pool;
use super::window::SharedBuffer;

const ALIGNMENT: usize = 16;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A multiple of any page size, and enough to be worth a system call.
const POPULATED_BYTES: usize = 64 << 10;

/// Has the kernel provide all of `bytes`, which is about to be written, in one call and in huge
/// pages. A fault for each small page costs several times as much as filling it.
pub fn prepare_to_fill(bytes: &mut [u8]) {
    let advices =
        [(libc::MADV_HUGEPAGE, HUGE_PAGE_BYTES), (libc::MADV_POPULATE_WRITE, POPULATED_BYTES)];
    for (advice, unit) in advices {
        let skipped = bytes.as_ptr().align_offset(unit);
        let len = bytes.len().saturating_sub(skipped) / unit * unit;
        if len > 0 {
            // SAFETY: The range is ours, and neither advice changes a byte. Failing only loses
            // time.
            unsafe { libc::madvise(bytes[skipped..].as_mut_ptr().cast(), len, advice) };
        }
    }
}

/// Memory from the global allocator or from a window, whose first `capacity` bytes are initialized.
#[derive(Debug)]
pub(super) struct Allocation {
    start: NonNull<u8>,
    capacity: usize,
    /// The layout that the allocator gave, whose size is zero if the memory is not the allocator's.
    layout: Layout,
    #[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI has windows"))]
    shared: Option<Box<SharedBuffer>>,
}

// SAFETY: An allocation owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Allocation {}
// SAFETY: As above; nothing is written through a shared reference.
unsafe impl Sync for Allocation {}

impl Allocation {
    const EMPTY: Self = Self {
        start: NonNull::without_provenance(std::num::NonZero::new(ALIGNMENT).unwrap()),
        capacity: 0,
        layout: Layout::new::<()>(),
        shared: None,
    };

    pub(super) fn new(capacity: usize) -> Self {
        if capacity == 0 {
            return Self::EMPTY;
        }
        let layout = Layout::from_size_align(capacity, ALIGNMENT).expect("a buffer's size fits");
        // SAFETY: The layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        // SAFETY: The memory has just been allocated, and is initialized.
        prepare_to_fill(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), capacity) });
        Self { start, capacity, layout, shared: None }
    }

    pub(super) fn shared(buffer: SharedBuffer) -> Self {
        let start = buffer.start();
        let capacity = buffer.capacity();
        Self { start, capacity, layout: Layout::new::<()>(), shared: Some(Box::new(buffer)) }
    }

    /// Returns the memory that the allocation takes.
    pub(super) fn size(&self) -> usize {
        self.layout.size().max(self.capacity)
    }

    /// Returns whether all of the allocation can serve as a buffer again.
    pub(super) fn is_whole(&self) -> bool {
        self.capacity == self.layout.size()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: The global allocator gave `start` for this layout, here or to a `Vec`.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}

/// Bytes of a fixed capacity. One that belongs to a pool counts there, and returns there.
#[derive(Debug)]
pub(crate) struct Buffer {
    allocation: Allocation,
    len: usize,
    home: Option<Arc<Pool>>,
}

impl Default for Buffer {
    fn default() -> Self {
        Self::new(Allocation::EMPTY, None)
    }
}

impl Buffer {
    pub(super) fn new(allocation: Allocation, home: Option<Arc<Pool>>) -> Self {
        Self { allocation, len: 0, home }
    }

    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self::new(Allocation::new(capacity), None)
    }

    /// Takes over the memory of `values`, unless it is badly aligned.
    pub(crate) fn from_vec<T: Pod>(values: Vec<T>) -> Self {
        let bytes: &[u8] = bytemuck::cast_slice(&values);
        let len = bytes.len();
        if len == 0 || !bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            let mut copy = Self::with_capacity(len);
            copy.extend(bytes);
            return copy;
        }
        let layout = Layout::array::<T>(values.capacity()).expect("the vector has this layout");
        let start = NonNull::new(ManuallyDrop::new(values).as_mut_ptr().cast());
        let start = start.expect("a vector's pointer is not null");
        Self {
            allocation: Allocation { start, capacity: len, layout, shared: None },
            len,
            home: None,
        }
    }

    /// Gives the memory to a `Vec`, if one could have allocated it and the bytes are whole values.
    pub(crate) fn try_into_vec<T: Pod>(mut self) -> Result<Vec<T>, Self> {
        let layout = self.allocation.layout;
        let size = size_of::<T>();
        let fits = |bytes: usize| bytes > 0 && bytes.is_multiple_of(size);
        if layout.align() != align_of::<T>() || !fits(layout.size()) || !fits(self.len) {
            return Err(self);
        }
        self.set_home(None);
        let allocation = ManuallyDrop::new(mem::replace(&mut self.allocation, Allocation::EMPTY));
        let start = allocation.start.as_ptr().cast();
        // SAFETY: The memory is the global allocator's, with the layout of that many `T`. Its first
        // `len` bytes are initialized, any bytes are a `Pod`, and it has no other owner.
        Ok(unsafe { Vec::from_raw_parts(start, self.len / size, layout.size() / size) })
    }

    /// Makes the buffer count in another pool, or in none.
    pub(crate) fn set_home(&mut self, home: Option<&Arc<Pool>>) {
        if self.home.as_ref().map(Arc::as_ptr) == home.map(Arc::as_ptr) {
            return;
        }
        if let Some(pool) = home {
            pool.charge(self.allocation.size());
        }
        if let Some(old) = mem::replace(&mut self.home, home.cloned()) {
            old.discharge(self.allocation.size());
        }
    }

    /// Gives up the buffer's memory, if that lies in `window`.
    #[cfg(feature = "mpi")]
    pub(super) fn take_shared(&mut self, window: &Arc<super::Window>) -> Option<SharedBuffer> {
        let shared = self.allocation.shared.take_if(|shared| shared.lies_in(window))?;
        *self = Self::default();
        Some(*shared)
    }

    /// Returns the memory that the buffer takes.
    pub(crate) fn memory_bytes(&self) -> u64 {
        self.allocation.size() as u64
    }

    #[inline]
    pub(crate) fn spare_bytes(&self) -> usize {
        self.allocation.capacity - self.len
    }

    /// Lengthens the buffer, and returns the new part. It holds whatever was there before.
    #[inline]
    pub(crate) fn grow(&mut self, bytes: usize) -> &mut [u8] {
        assert!(bytes <= self.spare_bytes());
        let start = self.len;
        self.len += bytes;
        &mut self[start..]
    }

    #[inline]
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    pub(crate) fn clear(&mut self) {
        self.len = 0;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `len` never exceeds the initialized capacity.
        unsafe { std::slice::from_raw_parts(self.allocation.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: As in `deref`, and the buffer is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.allocation.start.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = self.home.take() {
            pool.recycle(mem::replace(&mut self.allocation, Allocation::EMPTY));
        }
    }
}
