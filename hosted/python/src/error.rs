//! The libraries' errors as Python's exceptions. `gabion._errors` words them.

use std::path::Path;

use gabion::Error;
use gabion_volume::VolumeError;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

/// Runs `work` without the GIL, and turns its error into an exception.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> gabion::Result<T> + Send,
) -> PyResult<T> {
    py.detach(work).map_err(|error| exception(py, error))
}

/// Runs `work` with the GIL, from code that the libraries call.
pub(crate) fn attached<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> gabion::Result<T> {
    Python::attach(work).map_err(Error::other)
}

pub(crate) fn exception(py: Python<'_>, error: impl Into<Error>) -> PyErr {
    let error = match error.into() {
        Error::Other(cause) => match cause.downcast::<PyErr>() {
            Ok(raised) => return *raised,
            Err(cause) => Error::Other(cause),
        },
        error => error,
    };
    let (kind, path) = classify(&error);
    let arguments = (kind, error.to_string(), path.map(Path::as_os_str));
    match py.import("gabion._errors").and_then(|errors| errors.call_method1("create", arguments)) {
        Ok(exception) => PyErr::from_value(exception),
        Err(failure) => failure,
    }
}

/// Disposes of an `error` that no caller can be given. Ctrl-C is raised again, in the next Python
/// code of the main thread.
pub(crate) fn defer(py: Python<'_>, error: PyErr) {
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        // SAFETY: Any thread may call it.
        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    } else {
        error.write_unraisable(py, None);
    }
}

/// Returns the kind of an `error`, as `gabion._errors` names it, and the file that it is about.
fn classify(error: &Error) -> (&'static str, Option<&Path>) {
    match error {
        Error::Usage(_) | Error::Grid(_) => ("value", None),
        Error::File { path, .. } => ("os", Some(path)),
        Error::Spill(_) => ("os", None),
        Error::Damaged { path, .. } => ("file", Some(path)),
        Error::Budget { .. } => ("memory", None),
        Error::Interrupted => ("interrupt", None),
        Error::RankFailed { .. } | Error::RankLost { .. } => ("rank", None),
        Error::Other(cause) => match cause.downcast_ref() {
            Some(VolumeError::Argument(_)) => ("value", None),
            Some(VolumeError::Format { path, .. } | VolumeError::Output { path, .. }) => {
                ("file", Some(path))
            }
            Some(VolumeError::Memory { .. }) => ("memory", None),
            Some(VolumeError::Cancelled) => ("interrupt", None),
            _ => ("runtime", None),
        },
        _ => ("runtime", None),
    }
}
