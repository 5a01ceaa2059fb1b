//! From one format to another.

use std::path::Path;

use gabion::Result;

use crate::{Input, Output, Run, Runtime, Volume};

/// A copy in another format, with the same axes, values and type, as far as that format has them.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Convert {}

impl Convert {
    /// Creates the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Copies `input` to `output`, whose extension names its format.
    ///
    /// # Errors
    /// If a file cannot be used, a value does not fit, or the budget is too small.
    pub fn run(&self, runtime: &Runtime, input: &Input, output: impl AsRef<Path>) -> Result<Run> {
        Ok(Volume::open(input.clone()).write(runtime, &Output::new(output.as_ref()))?.run)
    }
}
