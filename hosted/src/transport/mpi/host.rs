//! Sets up the window that the ranks of one host share, where MPI has one that can be trusted.
//!
//! These calls block, and keep all other threads from MPI. They are made only once all ranks have
//! agreed, each of them holding its process's turn for such calls. No rank can then be waiting for
//! this one elsewhere.

use std::ffi::c_int;
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::driver::group::Hypercube;
use mpi::ffi::{self, MPI_Comm, MPI_Win};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::communicator::Communicator;
use super::runtime::call;
use super::ulfm::Ulfm;
use crate::transport::window::{Mapping, SEGMENT_ALIGNMENT, Window};
use crate::{Error, Result};

/// A lock that a thread holds while it makes MPI calls that block.
static TURN: Mutex<()> = Mutex::new(());

const SWITCH: &str = "GABION_SHARED_MEMORY";
/// A segment takes memory only where it is used.
const MAX_SEGMENT_BYTES: u64 = 512 << 20;
const MIN_SEGMENT_BYTES: u64 = 2 << 20;
/// A window takes at most one part in this many of what the host and the process's limits allow.
const ROOM_PARTS: u64 = 8;

pub(super) struct HostWindow {
    pub(super) window: Arc<Window>,
    handle: MPI_Win,
}

// SAFETY: A handle only names an object inside MPI, and `call` serializes every use of it.
unsafe impl Send for HostWindow {}

impl HostWindow {
    /// Makes a window for this rank and the others of its host, if all ranks allow it.
    /// *Collective.*
    pub(super) fn open(world: &Communicator) -> Result<Option<Self>> {
        let (rank, rank_count) = world.place()?;
        // Open MPI warns that its windows are untested where ranks can die.
        if rank_count == 1 || Ulfm::get().is_some() {
            return Ok(None);
        }
        let is_on = is_switched_on();
        let turn = TURN.try_lock();
        let is_willing = matches!(is_on, Ok(true)) && turn.is_some();
        let refusal_count = world.await_sum(i64::from(!is_willing))?;
        if !is_on? || refusal_count > 0 {
            return Ok(None);
        }
        let mut host = world.handle();
        // SAFETY: The communicator is alive, and MPI only stores the new one.
        call(|| unsafe {
            let (kind, info) = (ffi::RSMPI_COMM_TYPE_SHARED, ffi::RSMPI_INFO_NULL);
            ffi::MPI_Comm_split_type(world.handle(), kind, rank.0 as c_int, info, &mut host)
        })?;
        let mut host = Communicator::own(host)?;
        let window = Self::allocate(&host, rank, Hypercube::edge_count(rank_count))?;
        host.free().map(|()| window)
    }

    fn allocate(host: &Communicator, rank: Rank, ring_count: usize) -> Result<Option<Self>> {
        let (own_segment, segment_count) = host.place()?;
        let is_cramped = |bytes| segment_count == 1 || bytes < MIN_SEGMENT_BYTES;
        let own_bytes =
            (room_bytes() / ROOM_PARTS / u64::from(segment_count)).min(MAX_SEGMENT_BYTES);
        let segment_bytes = host.await_least(own_bytes as i64)? as u64;
        if is_cramped(segment_bytes) {
            return Ok(None);
        }
        let segment_bytes = segment_bytes as usize / SEGMENT_ALIGNMENT * SEGMENT_ALIGNMENT;
        let len = segment_bytes * segment_count as usize;
        // The first rank asks for all, with room to align it. A page lands where it is first used.
        let asked_bytes = if own_segment == Rank::HEAD { len + SEGMENT_ALIGNMENT } else { 0 };
        let allocated = allocate_shared(host.handle(), asked_bytes);
        if host.await_sum(allocated.is_err().into())? > 0 {
            return Ok(None);
        }
        let (handle, start) = allocated?;
        let start = start.wrapping_add(start.align_offset(rustix::param::page_size()));
        // SAFETY: The memory is the window's, which is ours until it is freed.
        let mapping = unsafe { Mapping::of(start, len) };
        let prepare =
            |all| Window::prepare(all, segment_bytes, own_segment.index(), rank, ring_count);
        let mut window = mapping.and_then(prepare);
        let is_sound = host.await_sum(window.is_none().into())? == 0
            && window.as_mut().is_some_and(Window::recognize_peers);
        match (host.await_sum(i64::from(!is_sound))?, window) {
            (0, Some(window)) => Ok(Some(Self { window: Arc::new(window), handle })),
            _ => free(handle).map(|()| None),
        }
    }

    /// Gives a window's memory back, unless a rank still holds a buffer of it: a master may outlive
    /// its world. MPI then keeps it until its own end. No body may be on its way. *Collective*,
    /// also for ranks without one. Returns false if `keep_waiting` gave up.
    pub(super) fn close(
        this: Option<Self>,
        world: &Communicator,
        keep_waiting: impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        let turn = TURN.try_lock();
        let is_in_use = this.as_ref().is_some_and(|this| this.window.close() > 0 || turn.is_none());
        let Some(user_count) = world.sum(is_in_use.into(), keep_waiting)? else { return Ok(false) };
        if let (Some(this), 0) = (this, user_count) {
            // SAFETY: All ranks have closed the window, and none holds a buffer.
            unsafe { this.window.discard() };
            free(this.handle)?;
        }
        Ok(true)
    }
}

/// Allocates a shared window. Returns it, and where its memory starts in this process.
fn allocate_shared(host: MPI_Comm, bytes: usize) -> Result<(MPI_Win, *mut u8)> {
    // SAFETY: The bindings' constants are initialized before `main`, and never written.
    let (mut handle, info) = unsafe { (ffi::RSMPI_WIN_NULL, ffi::RSMPI_INFO_NULL) };
    let mut start = std::ptr::null_mut::<u8>();
    let mut size = 0;
    let mut unit = 0;
    let answer = (&raw mut start).cast();
    // SAFETY: The communicator is alive, and MPI only stores the answers.
    call(|| unsafe {
        ffi::MPI_Win_allocate_shared(bytes as _, 1, info, host, answer, &mut handle)
    })?;
    // SAFETY: The window is ours, so this changes no error handler of the caller's.
    call(|| unsafe { ffi::MPI_Win_set_errhandler(handle, ffi::RSMPI_ERRORS_RETURN) })?;
    // SAFETY: The window is alive, and MPI only stores the answers.
    call(|| unsafe { ffi::MPI_Win_shared_query(handle, 0, &mut size, &mut unit, answer) })?;
    if size == 0 || start.is_null() {
        return Err(Error::transport("MPI's shared window is out of reach"));
    }
    Ok((handle, start))
}

fn free(mut handle: MPI_Win) -> Result<()> {
    // SAFETY: The window is ours, and nothing uses MPI's own mapping of it.
    call(|| unsafe { ffi::MPI_Win_free(&mut handle) })
}

/// Returns what the system allows a window. MPI may hang or abort if it is asked for more.
fn room_bytes() -> u64 {
    let folder = rustix::fs::statvfs("/dev/shm");
    let free_bytes = folder.map_or(0, |folder| folder.f_bavail.saturating_mul(folder.f_frsize));
    let limits = [Resource::As, Resource::Fsize].map(|resource| getrlimit(resource).current);
    limits.into_iter().flatten().fold(free_bytes, u64::min)
}

fn is_switched_on() -> Result<bool> {
    let text = std::env::var_os(SWITCH).unwrap_or_default();
    match text.to_string_lossy().trim().to_lowercase().as_str() {
        "" | "auto" => Ok(true),
        "off" => Ok(false),
        other => Err(Error::Usage(format!("{SWITCH} is auto or off, not {other:?}"))),
    }
}
