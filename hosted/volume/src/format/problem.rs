//! What is wrong with a file, and what its user can do next.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::ErrorKind;
use std::path::Path;

use crate::error::unreadable;

/// The advice for a file that breaks the rules of its format.
const CHECK_THE_FILE: &str = "check it with the program that wrote it, or restore it from a copy";

/// Why a file cannot be used, as words that follow its name.
#[derive(Debug)]
pub(crate) struct Problem {
    cause: String,
    /// What the user can do. It is empty where the fault is not the file's.
    advice: Cow<'static, str>,
    /// An error of the caller's own, which comes back as it is.
    passed: Option<Box<gabion::Error>>,
}

impl Problem {
    /// Creates the problem of a file that may be sound, with the `advice` that gets past it.
    pub(super) fn new(cause: impl Into<String>, advice: impl Into<Cow<'static, str>>) -> Self {
        Self { cause: cause.into(), advice: advice.into(), passed: None }
    }

    /// Creates the problem that stands for an `error` of the caller's own.
    pub(crate) fn passing(error: gabion::Error) -> Self {
        Self { passed: Some(error.into()), ..Self::new("", "") }
    }

    /// Returns the error of an input at `path` that has this problem.
    pub(crate) fn into_error(self, path: &Path) -> gabion::Error {
        match self.passed {
            Some(error) => *error,
            None => unreadable(path, self),
        }
    }

    /// Names the part of the input that has the problem, such as a chunk or a slice.
    pub(super) fn within(self, part: impl Display) -> Self {
        Self { cause: format!("{part}: {}", self.cause), ..self }
    }

    /// Returns the problem without its advice, which is meant for inputs.
    pub(super) fn cause(&self) -> &str {
        &self.cause
    }
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.advice {
            "" => formatter.write_str(&self.cause),
            advice => write!(formatter, "{}; {advice}", self.cause),
        }
    }
}

impl From<String> for Problem {
    fn from(cause: String) -> Self {
        Self::new(cause, CHECK_THE_FILE)
    }
}

impl From<&str> for Problem {
    fn from(cause: &str) -> Self {
        Self::new(cause, CHECK_THE_FILE)
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => truncated(),
            _ => Self::new(error.to_string(), ""),
        }
    }
}

impl From<gabion::Error> for Problem {
    fn from(error: gabion::Error) -> Self {
        Self::new(error.to_string(), "")
    }
}

pub(super) fn truncated() -> Problem {
    Problem::new("it is truncated or damaged", "copy it again, or wait until it has been written")
}

pub(super) fn time_series(count: impl Display) -> Problem {
    Problem::new(
        format!("it is a time series of {count} frames, which Gabion cannot read in this format"),
        "save it as OME-TIFF, or each frame by itself",
    )
}

pub(super) fn channels(count: impl Display) -> Problem {
    Problem::new(
        format!("it has colour, or {count} channels in a form that Gabion cannot read"),
        "save it as a hyperstack with a grey page for each channel, or if they are slices, as a \
        grey stack",
    )
}

pub(super) fn foreign_values(content: impl Display) -> Problem {
    Problem::new(
        format!("it holds {content}"),
        "save it as bool, integers, float16, float32 or float64",
    )
}

/// Returns the problem of a file that needs `feature`, such as a codec, which Gabion lacks.
pub(super) fn missing(feature: impl Display, advice: &'static str) -> Problem {
    Problem::new(format!("it needs {feature}, which Gabion does not have"), advice)
}
