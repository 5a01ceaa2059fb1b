//! MPI's life in this process.
//!
//! MPI cannot start twice, so one that we start runs until the process exits. One that the program
//! started is never finalized here.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use mpi::ffi;
use parking_lot::ReentrantMutex;

use crate::{Error, Result};

/// Serializes the calls of all worlds, as the levels below `MULTIPLE` require.
static CALLS: ReentrantMutex<()> = ReentrantMutex::new(());
static IS_WATCHED: AtomicBool = AtomicBool::new(false);
static IS_ENDING: AtomicBool = AtomicBool::new(false);
static IS_OURS: AtomicBool = AtomicBool::new(false);
pub(super) static COMMUNICATOR_COUNT: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

/// Makes one MPI call, and turns its status into a result.
pub(super) fn call(function: impl FnOnce() -> c_int) -> Result<()> {
    let _serial = CALLS.lock();
    if IS_ENDING.load(SeqCst) {
        return Err(Error::Transport("MPI was finalized while a world was open".into()));
    }
    let status = function();
    if status == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let (mut text, mut length) = ([0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1], 0);
    // SAFETY: The buffer has the size that MPI asks for.
    unsafe { ffi::MPI_Error_string(status, text.as_mut_ptr().cast(), &mut length) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Err(Error::Transport(format!("MPI failed: {}", text.replace('\n', " "))))
}

/// Asks MPI a question about the process, which any thread may do.
fn ask(question: unsafe extern "C" fn(*mut c_int) -> c_int) -> c_int {
    let mut answer = 0;
    // SAFETY: Each function that is passed here only stores one integer.
    unsafe { question(&mut answer) };
    answer
}

pub(crate) fn is_running() -> bool {
    ask(ffi::MPI_Initialized) != 0 && ask(ffi::MPI_Finalized) == 0
}

pub(super) fn is_ours() -> bool {
    IS_OURS.load(SeqCst)
}

pub(super) fn start() -> Result<()> {
    let _serial = CALLS.lock();
    if ask(ffi::MPI_Initialized) != 0 {
        return Ok(());
    }
    let none = std::ptr::null_mut::<()>();
    // SAFETY: MPI has not been started, and accepts null for the program's arguments.
    call(|| unsafe {
        ffi::MPI_Init_thread(none.cast(), none.cast(), ffi::RSMPI_THREAD_SERIALIZED, &mut 0)
    })?;
    IS_OURS.store(true, SeqCst);
    // SAFETY: `finalize` is a plain function that does not unwind.
    unsafe { libc::atexit(finalize) };
    Ok(())
}

/// Finalizes MPI at exit, if that is safe. With a world still open, other ranks may be waiting for
/// this one, and finalizing would wait for them in turn. Exiting without it makes the launcher end
/// the job. A world that has lost a rank stays open in this sense, because Open MPI 5.0 can hang in
/// `MPI_Finalize` after a death.
extern "C" fn finalize() {
    if is_running() && COMMUNICATOR_COUNT.load(SeqCst) == 0 {
        // SAFETY: MPI is running, and none of our requests is pending.
        let _ = call(|| unsafe { ffi::MPI_Finalize() });
    }
}

/// Returns the thread level, once it is certain that this thread may call MPI.
pub(super) fn level() -> Result<Level> {
    if !is_running() {
        return Err(Error::Transport("MPI is not running, and cannot be started twice".into()));
    }
    // SAFETY: The bindings' constants are initialized before `main`, and never written.
    let (funneled, serialized, multiple) = unsafe {
        (ffi::RSMPI_THREAD_FUNNELED, ffi::RSMPI_THREAD_SERIALIZED, ffi::RSMPI_THREAD_MULTIPLE)
    };
    let level = match ask(ffi::MPI_Query_thread) {
        provided if provided >= multiple => Level::Multiple,
        provided if provided >= serialized => Level::Serialized,
        provided if provided >= funneled => Level::Funneled,
        _ => Level::Single,
    };
    if level <= Level::Funneled && ask(ffi::MPI_Is_thread_main) == 0 {
        let problem = "at this MPI thread level, only the thread that started MPI can make a world";
        return Err(Error::Usage(problem.into()));
    }
    watch_for_the_end().map(|()| level)
}

/// Has `MPI_Finalize` tell us before it does anything else, so that a world which outlives MPI
/// fails its calls and does not crash. MPI promises that to the attributes of `MPI_COMM_SELF`.
fn watch_for_the_end() -> Result<()> {
    type Value = *mut c_void;
    extern "C" fn copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: Value,
        _: Value,
        _: Value,
        keep: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes the address of a flag.
        unsafe { keep.write(0) };
        ffi::MPI_SUCCESS as c_int
    }
    extern "C" fn delete(_: ffi::MPI_Comm, _: c_int, _: Value, _: Value) -> c_int {
        super::roll_call::take_leave();
        let _serial = CALLS.lock();
        IS_ENDING.store(true, SeqCst);
        ffi::MPI_SUCCESS as c_int
    }
    if IS_WATCHED.swap(true, SeqCst) {
        return Ok(());
    }
    let mut key = 0;
    let none = std::ptr::null_mut();
    // SAFETY: The callbacks have the types that MPI asks for, and use neither value.
    call(|| unsafe { ffi::MPI_Comm_create_keyval(Some(copy), Some(delete), &mut key, none) })?;
    // SAFETY: The key has just been made.
    call(|| unsafe { ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, none) })
}
