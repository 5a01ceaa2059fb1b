//! Rank 0's memory and packets beside those of the other ranks. A test program does the counting.

use std::path::Path;

use anyhow::Result;

use super::Options;
use crate::shell::{self, cargo};

pub(super) fn run(_: &Options, folder: &Path) -> Result<()> {
    shell::run(cargo("test --locked --test head -- --ignored --nocapture").env("TMPDIR", folder))
}
