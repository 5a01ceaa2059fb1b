//! What can be wrong with a volume, or with what is asked of it.

use std::path::{Path, PathBuf};

/// An error of this crate. It travels inside [`gabion::Error::Other`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum VolumeError {
    /// An option is out of range, or does not suit the volume.
    #[error("{0}")]
    Argument(String),
    /// The file is damaged, or holds something that is not a volume.
    #[error("cannot read {path:?}: {problem}")]
    #[non_exhaustive]
    Format {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The output cannot be stored, or its format cannot hold it.
    #[error("cannot write {path:?}: {problem}")]
    #[non_exhaustive]
    Output {
        /// The file or folder.
        path: PathBuf,
        /// Why the output cannot be written.
        problem: String,
    },
    /// No way to cut the work fits the budget.
    #[error(
        "a memory budget of {budget_bytes} bytes is too small for this job; {} MiB would do",
        sufficient_bytes.div_ceil(1 << 20)
    )]
    #[non_exhaustive]
    Memory {
        /// The budget of one process.
        budget_bytes: u64,
        /// A budget that is enough.
        sufficient_bytes: u64,
    },
    /// The flag of [`Runtime::cancel_on`](crate::Runtime::cancel_on) was raised.
    #[error("cancelled")]
    Cancelled,
}

impl From<VolumeError> for gabion::Error {
    fn from(error: VolumeError) -> Self {
        Self::other(error)
    }
}

pub(crate) fn argument(problem: impl Into<String>) -> gabion::Error {
    VolumeError::Argument(problem.into()).into()
}

pub(crate) fn unreadable(path: &Path, problem: impl ToString) -> gabion::Error {
    VolumeError::Format { path: path.to_owned(), problem: problem.to_string() }.into()
}

pub(crate) fn unwritable(path: &Path, problem: impl ToString) -> gabion::Error {
    VolumeError::Output { path: path.to_owned(), problem: problem.to_string() }.into()
}

/// Turns an error about an output folder into this crate's own.
pub(crate) fn as_unwritable(error: gabion::Error) -> gabion::Error {
    match error {
        gabion::Error::File { path, cause, .. } => unwritable(&path, cause),
        other => other,
    }
}

/// Returns this crate's own error inside `error`, if there is one.
pub(crate) fn volume_error(error: &gabion::Error) -> Option<&VolumeError> {
    let gabion::Error::Other(cause) = error else { return None };
    cause.downcast_ref()
}

pub(crate) fn is_cancellation(error: &gabion::Error) -> bool {
    matches!(volume_error(error), Some(VolumeError::Cancelled))
}

/// Adds the name of the `step` to an error about one of its options.
pub(crate) fn in_step(step: &str, error: gabion::Error) -> gabion::Error {
    if let Some(VolumeError::Argument(problem)) = volume_error(&error) {
        return argument(format!("{step}: {problem}"));
    }
    error
}

/// Rewrites an error about the file of a step's `option`, so that it advises the step's own flag
/// for choosing an array.
pub(crate) fn in_file_of(option: &str, error: gabion::Error) -> gabion::Error {
    if let Some(VolumeError::Format { path, problem }) = volume_error(&error) {
        return unreadable(path, problem.replace("--dataset", &format!("{option}-dataset")));
    }
    error
}
