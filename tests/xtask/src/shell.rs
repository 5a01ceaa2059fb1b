//! Runs other programs.

pub(crate) use gabion_tests::cargo;
pub(crate) use xtask_front::shell::{read, run};
