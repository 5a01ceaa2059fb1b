//! Status codes, and the message behind the last one.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use gabion::group::GroupError;
use gabion::{Error, Result};

use crate::argument::In;

/// `GABION_OK`, or why a call failed. Later versions may add reasons.
pub type gabion_status = c_int;

/// The call succeeded.
pub const GABION_OK: gabion_status = 0;
/// An argument is null or makes no sense, or the ranks disagree.
pub const GABION_ERROR_USAGE: gabion_status = 1;
/// A file, a folder or the spill storage failed. See `gabion_last_errno`.
pub const GABION_ERROR_STORAGE: gabion_status = 2;
/// The world has ended, because a rank failed.
pub const GABION_ERROR_RANK_FAILED: gabion_status = 3;
/// A block does not fit the memory budget.
pub const GABION_ERROR_BUDGET: gabion_status = 4;
/// A deadline passed.
pub const GABION_ERROR_TIMEOUT: gabion_status = 5;
/// A member of the group is gone, or its members disagree.
pub const GABION_ERROR_GROUP: gabion_status = 6;
/// MPI failed, or a peer broke the protocol.
pub const GABION_ERROR_TRANSPORT: gabion_status = 7;
/// A callback failed.
pub const GABION_ERROR_CALLBACK: gabion_status = 8;
/// Anything else, such as a fault in Gabion itself.
pub const GABION_ERROR_OTHER: gabion_status = 9;

#[derive(Clone, Debug, Default)]
pub(crate) struct Failure {
    status: gabion_status,
    errno: c_int,
    message: CString,
}

thread_local! {
    static LAST: RefCell<Failure> = RefCell::default();
}

impl Failure {
    pub(crate) fn new(status: gabion_status, message: &str) -> Self {
        let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
        Self { status, errno: 0, message }
    }

    #[cold]
    fn of(error: &Error) -> Self {
        let failure = |status| Self::new(status, &error.to_string());
        match error {
            Error::File { cause, .. } | Error::Spill(cause) => {
                Self { errno: cause.raw_os_error().unwrap_or(0), ..failure(GABION_ERROR_STORAGE) }
            }
            Error::Damaged { .. } => failure(GABION_ERROR_STORAGE),
            Error::Usage(_) | Error::Grid(_) | Error::Encoding(_) => failure(GABION_ERROR_USAGE),
            Error::RankFailed { .. } | Error::RankLost { .. } => failure(GABION_ERROR_RANK_FAILED),
            Error::Budget { .. } => failure(GABION_ERROR_BUDGET),
            Error::Group(GroupError::TimedOut { .. }) => failure(GABION_ERROR_TIMEOUT),
            Error::Group(
                GroupError::UnknownProcess { .. }
                | GroupError::Repeated { .. }
                | GroupError::Outsider { .. }
                | GroupError::ReservedTag { .. },
            ) => failure(GABION_ERROR_USAGE),
            Error::Group(_) => failure(GABION_ERROR_GROUP),
            Error::Transport(_) => failure(GABION_ERROR_TRANSPORT),
            Error::Other(cause) => {
                cause.downcast_ref().cloned().unwrap_or_else(|| failure(GABION_ERROR_OTHER))
            }
            _ => failure(GABION_ERROR_OTHER),
        }
    }

    fn record(self) -> gabion_status {
        let status = self.status;
        // While a thread exits there is no place for the message.
        let _ = LAST.try_with(|last| last.replace(self));
        status
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.message.to_string_lossy().fmt(formatter)
    }
}

impl std::error::Error for Failure {}

/// Runs the body of an exported function, so that neither an error nor a panic leaves it.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> gabion_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => GABION_OK,
        Ok(Err(error)) => Failure::of(&error).record(),
        Err(_) => Failure::new(GABION_ERROR_OTHER, "Gabion panicked; see stderr").record(),
    }
}

/// Runs a callback. If it passes on the status of a call that it made, that call's message is kept.
#[inline]
pub(crate) fn call_back(name: &str, call: impl FnOnce() -> gabion_status) -> Result<()> {
    forget_status();
    match call() {
        GABION_OK => Ok(()),
        status => Err(callback_error(name, status)),
    }
}

/// Keeps an earlier failure of this thread from being taken for that of the next callback.
#[inline]
pub(crate) fn forget_status() {
    let _ = LAST.try_with(|last| last.borrow_mut().status = GABION_OK);
}

/// Returns the error of the callback `name`, which has just returned `status`.
#[cold]
pub(crate) fn callback_error(name: &str, status: gabion_status) -> Error {
    let own = LAST.try_with(|last| last.borrow().clone()).ok().filter(|last| last.status == status);
    let plain = || Failure::new(GABION_ERROR_CALLBACK, &format!("`{name}` returned {status}"));
    Error::other(own.unwrap_or_else(plain))
}

/// Returns the message of this thread's last failure, or "". Gabion owns it, until this thread's
/// next failure.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns the system's error number behind this thread's last failure, or 0.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_last_errno() -> c_int {
    LAST.try_with(|last| last.borrow().errno).unwrap_or(0)
}

/// Copies `message` and returns `GABION_ERROR_CALLBACK`, for a callback to return.
///
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_fail(message: In<'_, c_char>) -> gabion_status {
    Failure::new(GABION_ERROR_CALLBACK, &message.message()).record()
}
