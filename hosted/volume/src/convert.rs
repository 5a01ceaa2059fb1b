//! From one format to another.

use std::path::Path;

use gabion::Result;

use crate::format::Output;
use crate::job::Job;
use crate::{Input, Run, Runtime};

/// A copy in another format, with the same axes, values and type, as far as that format has them.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Convert {}

impl Convert {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Copies `input` to `output`, whose extension names its format.
    ///
    /// # Errors
    /// If a file cannot be used, a value does not fit, or the budget is too small. That ends the
    /// world, and leaves an older output as it was.
    pub fn run(&self, runtime: &Runtime, input: &Input, output: impl AsRef<Path>) -> Result<Run> {
        Job::run(runtime, |job| {
            let source = input.open(job)?;
            let output = Output::create(job, output.as_ref(), &source, source.array.dtype)?;
            output.start(job, source.array.dtype)?.copy(job, source)?;
            job.report(job.worker_count())
        })
    }
}
