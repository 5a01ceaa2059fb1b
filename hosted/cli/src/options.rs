//! The options that several commands share.

use std::path::PathBuf;

use clap::Args;

use crate::values::size;

/// The end of a help text.
macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
}
pub(crate) use examples;

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Resources")]
pub(crate) struct Options {
    /// The budget of one process, such as 256MiB [default: half of what the machine allows]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(crate) memory: Option<u64>,
    /// The threads of each rank [default: its share of the cores]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<usize>,
    #[command(flatten)]
    pub(crate) ranks: RankArguments,
    /// Print one JSON object
    #[arg(long, help_heading = "Reports")]
    pub(crate) json: bool,
    /// Show no progress bar
    #[arg(long, help_heading = "Reports")]
    pub(crate) quiet: bool,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    pub(crate) trace: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Args)]
pub(crate) struct RankArguments {
    /// Ranks as threads of this process. Under mpirun the ranks are MPI's [default: 1]
    #[arg(long, value_name = "N", help_heading = "Resources")]
    pub(crate) ranks: Option<u32>,
    /// Treat each N ranks as a node [default: the ranks of each host]
    #[arg(long, value_name = "N", help_heading = "Resources")]
    pub(crate) ranks_per_node: Option<u32>,
}

#[derive(Debug, Args)]
pub(crate) struct StripeArguments {
    /// Write a striped set of this many subfiles [default for a set: one for each node]
    #[arg(long, value_name = "N", help_heading = "Striping")]
    pub(crate) subfiles: Option<u32>,
    /// Write a striped set with stripes of this size [default for a set: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Striping")]
    pub(crate) stripe_size: Option<u64>,
    /// Write a striped set with a CRC-32C for every 4 KiB, which each read checks
    #[arg(long, help_heading = "Striping")]
    pub(crate) checksums: bool,
}

#[derive(Debug, Args)]
pub(crate) struct OffloadArguments {
    /// Send I/O to the firmware, or the `gabion serve`, that is at PATH
    #[arg(id = "offload", long, value_name = "PATH", help_heading = "Resources")]
    pub(crate) path: Option<PathBuf>,
}
