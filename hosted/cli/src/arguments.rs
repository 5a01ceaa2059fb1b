//! The command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use gabion::group::ModeRule;

use crate::bench;
use crate::options::{OffloadArguments, Options, StripeArguments, examples};
use crate::values::tree_mode;
use crate::volume::{ChainArguments, InfoArguments, StatsArguments, StepCommand, WriteArguments};

#[cfg(feature = "mpi")]
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (with MPI)");
#[cfg(not(feature = "mpi"))]
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (without MPI)");

const EXAMPLES: &str = examples!(
    "gabion label scan.npy labels.npy --threshold 200",
    "gabion run ct/ mask.ome.zarr smooth --sigma 2 ! threshold --above otsu",
    "mpirun -n 4 gabion smooth scan.tif smooth.zarr --sigma 2 --memory 1GiB",
    "gabion fuse run/out.h5 -o whole.h5"
);

/// Analyses volumes larger than memory and handles striped files, on threads or under mpirun
#[derive(Debug, Parser)]
#[command(name = "gabion", version = VERSION, after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Print a volume's format, shape, type, axes, chunks and voxel size, without reading its
    /// voxels
    #[command(after_help = examples!("gabion info scan.ome.zarr --json"))]
    Info(InfoArguments),
    /// Print the range, mean, deviation, histogram and exact quantiles
    #[command(after_help = examples!(
        "gabion stats scan.nii.gz --quantiles 0.01,0.99 --json",
        "gabion stats scan.raw --shape 512,512,512 --dtype uint16"
    ))]
    Stats(StatsArguments),
    /// Run a chain of steps, joined by !, without files between them
    #[command(after_help = crate::volume::chain_help())]
    Run(ChainArguments),
    #[command(flatten)]
    Step(StepCommand),
    /// Copy a volume to the format that OUT's extension names
    #[command(after_help = examples!("gabion convert scan.h5 scan.ome.zarr --dataset /raw"))]
    Convert(WriteArguments),
    /// Stripe a file over subfiles, as HDF5's Subfiling driver lays them out
    #[command(after_help = examples!(
        "gabion split whole.h5 out.h5 --subfiles 8 --stripe-size 4MiB"
    ))]
    Split(SplitArguments),
    /// Join a striped set into one plain file
    #[command(after_help = examples!(
        "gabion fuse run/out.h5 -o whole.h5",
        "gabion fuse run/out.h5 --remove"
    ))]
    Fuse(FuseArguments),
    /// Show a set's layout, and name each subfile that is missing, short or foreign
    #[command(after_help = examples!("gabion inspect run/ --json"))]
    Inspect(SetArguments),
    /// Check a set or a checkpoint against its checksums, and name each range that is damaged
    #[command(after_help = examples!(
        "gabion verify run/out.h5 --json",
        "gabion verify run/out.h5 --renew"
    ))]
    Verify(VerifyArguments),
    /// Let HDF5 open a copied, moved or renamed set again
    #[command(after_help = examples!("gabion relink copy/"))]
    Relink(SetArguments),
    /// Remove sets with all their subfiles, or plain files
    #[command(after_help = examples!("gabion rm run/out.h5 run/old.h5"))]
    Rm(RemoveArguments),
    /// Move or rename a set or a plain file, and remove the set that it replaces
    #[command(after_help = examples!("gabion mv chk.tmp chk.h5"))]
    Mv(CopyArguments),
    /// Copy a set or a plain file, so that HDF5 can open the copy
    #[command(after_help = examples!("gabion cp run/out.h5 archive/"))]
    Cp(CpArguments),
    /// List the sets without a stub and the drafts of killed runs, and remove them if asked
    #[command(after_help = examples!(
        "gabion gc run/",
        "gabion gc run/ --remove --dead-after 2days"
    ))]
    Gc(CollectArguments),
    /// Copy a file to every node's own disk, as sbcast does
    #[command(after_help = examples!("srun gabion bcast model.bin /tmp/model.bin"))]
    Bcast(BcastArguments),
    /// Serve other processes' I/O, on this host until Ctrl-C, or as a rank of their MPI job
    #[command(after_help = examples!(
        "gabion serve /dev/shm/gabion --root /data",
        "mpirun -n 8 app : -n 1 gabion serve --root /data"
    ))]
    Serve(ServeArguments),
    /// Show a service's clients, rates, queue, latency and errors
    #[command(after_help = examples!(
        "gabion status /dev/shm/gabion",
        "gabion status /dev/shm/gabion --prometheus"
    ))]
    Status(StatusArguments),
    /// Measure Gabion, and print the figures as JSON
    #[command(subcommand)]
    Bench(Bench),
    /// Print the script that completes this command in a shell
    #[command(after_help = examples!(
        "gabion completions bash > ~/.local/share/bash-completion/completions/gabion"
    ))]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages of this command into a folder
    #[command(after_help = examples!("gabion man ~/.local/share/man/man1"))]
    Man { dir: PathBuf },
}

#[derive(Debug, Subcommand)]
pub(crate) enum Bench {
    /// Run one of DIY's benchmark workloads, and print its time and checksum
    #[command(after_help = examples!("gabion bench blocks halo-small --threads 2"))]
    Blocks(bench::blocks::Arguments),
    /// Write every slot of a striped set once, read it back, and time one of the two passes
    #[command(after_help = examples!("mpirun -n 4 gabion bench io --dir /scratch --depth 256"))]
    Io(bench::io::Arguments),
    /// Time barrier, broadcast and allgather, under mpirun beside MPI's own
    #[command(after_help = examples!("mpirun -n 4 gabion bench group"))]
    Group(bench::group::Arguments),
}

impl Command {
    pub(crate) fn options(&self) -> Options {
        match self {
            Self::Stats(StatsArguments { options, .. })
            | Self::Info(InfoArguments { options, .. })
            | Self::Run(ChainArguments { write: WriteArguments { options, .. }, .. })
            | Self::Step(StepCommand { write: WriteArguments { options, .. }, .. })
            | Self::Convert(WriteArguments { options, .. })
            | Self::Split(SplitArguments { options, .. })
            | Self::Bcast(BcastArguments { options, .. })
            | Self::Mv(CopyArguments { options, .. })
            | Self::Cp(CpArguments { copy: CopyArguments { options, .. }, .. })
            | Self::Verify(VerifyArguments { options, .. })
            | Self::Fuse(FuseArguments { options, .. }) => options.clone(),
            Self::Serve(_) | Self::Status(_) | Self::Completions { .. } | Self::Man { .. } => {
                Options::default()
            }
            Self::Inspect(SetArguments { json, .. })
            | Self::Relink(SetArguments { json, .. })
            | Self::Rm(RemoveArguments { json, .. })
            | Self::Gc(CollectArguments { json, .. }) => {
                Options { json: *json, ..Options::default() }
            }
            Self::Bench(
                Bench::Io(bench::io::Arguments { ranks, .. })
                | Bench::Blocks(bench::blocks::Arguments { ranks, .. })
                | Bench::Group(bench::group::Arguments { ranks, .. }),
            ) => Options { ranks: ranks.clone(), ..Options::default() },
        }
    }

    /// Returns the files that a command with a trace reads and writes.
    pub(crate) fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Stats(arguments) => vec![&arguments.input.path],
            Self::Info(arguments) => vec![&arguments.input.path],
            Self::Run(arguments) => arguments.write.paths(&arguments.steps),
            Self::Step(arguments) => arguments.write.paths(std::slice::from_ref(&arguments.step)),
            Self::Convert(arguments) => arguments.paths(&[]),
            Self::Split(arguments) => vec![&arguments.file, &arguments.stub],
            Self::Fuse(arguments) => {
                arguments.output.iter().chain([&arguments.set]).map(AsRef::as_ref).collect()
            }
            Self::Bcast(arguments) => vec![&arguments.file, &arguments.destination],
            Self::Mv(arguments) | Self::Cp(CpArguments { copy: arguments, .. }) => {
                vec![&arguments.from, &arguments.to]
            }
            Self::Verify(arguments) => vec![&arguments.set],
            Self::Inspect(_) | Self::Relink(_) | Self::Rm(_) | Self::Gc(_) => Vec::new(),
            Self::Serve(_) | Self::Status(_) | Self::Bench(_) => Vec::new(),
            Self::Completions { .. } | Self::Man { .. } => Vec::new(),
        }
    }
}

#[derive(Debug, Args)]
pub(crate) struct SplitArguments {
    /// The file to stripe. It may itself be a set
    pub(crate) file: PathBuf,
    /// The name of the new set. It appears whole or not at all
    pub(crate) stub: PathBuf,
    /// Flush the set to the medium before reporting success
    #[arg(long)]
    pub(crate) sync: bool,
    #[command(flatten)]
    pub(crate) stripes: StripeArguments,
    #[command(flatten)]
    pub(crate) offload: OffloadArguments,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Args)]
pub(crate) struct FuseArguments {
    /// A stub, a config file, or their folder
    pub(crate) set: PathBuf,
    /// The file to write [default: the stub]
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// Remove the set once the fused file is on the medium
    #[arg(long)]
    pub(crate) remove: bool,
    /// Flush the fused file to the medium before reporting success
    #[arg(long)]
    pub(crate) sync: bool,
    #[command(flatten)]
    pub(crate) offload: OffloadArguments,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Args)]
pub(crate) struct BcastArguments {
    /// The file to copy, which only the first node reads
    pub(crate) file: PathBuf,
    /// Its name on each node, or a folder. {node} stands for the node's number
    #[arg(id = "DEST")]
    pub(crate) destination: PathBuf,
    /// The tree: auto, direct, linear, binomial, chain or radix-N
    #[arg(long, default_value = "auto", value_parser = tree_mode)]
    pub(crate) mode: ModeRule,
    /// Flush each copy to its medium before reporting success
    #[arg(long)]
    pub(crate) sync: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Args)]
pub(crate) struct SetArguments {
    /// A stub, a config file, or their folder
    pub(crate) set: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct RemoveArguments {
    /// A plain file, a stub or a config. A config spares a stub that holds a file of its own
    #[arg(value_name = "FILE", required = true)]
    pub(crate) paths: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct CopyArguments {
    /// A plain file, a stub or a config
    pub(crate) from: PathBuf,
    /// The new name, or a folder. It appears whole or not at all
    pub(crate) to: PathBuf,
    /// Flush the result to the medium before reporting success
    #[arg(long)]
    pub(crate) sync: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Args)]
pub(crate) struct CpArguments {
    /// Give the copy of a set checksums, even if the original has none
    #[arg(long)]
    pub(crate) checksums: bool,
    #[command(flatten)]
    pub(crate) offload: OffloadArguments,
    #[command(flatten)]
    pub(crate) copy: CopyArguments,
}

#[derive(Debug, Args)]
pub(crate) struct VerifyArguments {
    /// A stub, a config file, their folder, or a checkpoint
    pub(crate) set: PathBuf,
    /// Accept the set as it is now, and give it new checksums
    #[arg(long)]
    pub(crate) renew: bool,
    #[command(flatten)]
    pub(crate) offload: OffloadArguments,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Args)]
pub(crate) struct CollectArguments {
    /// The folder to search, with all folders below it
    pub(crate) dir: PathBuf,
    /// Remove the orphans and dead drafts. Read the list first
    #[arg(long)]
    pub(crate) remove: bool,
    /// Take another host's draft for dead once it has not changed for this long, such as 12h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) dead_after: Option<Duration>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct ServeArguments {
    /// The file that clients give to --offload. Without it, this is a rank of an MPI job
    pub(crate) path: Option<PathBuf>,
    /// The folder that holds all files that clients may use
    #[arg(long, value_name = "DIR")]
    pub(crate) root: PathBuf,
    /// The most calls to the storage at once [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub(crate) threads: Option<u32>,
    /// What to log on stderr: error, warn or info [default: info, and warn in an MPI job]
    #[arg(long, value_name = "LEVEL")]
    pub(crate) log: Option<tracing::Level>,
}

#[derive(Debug, Args)]
pub(crate) struct StatusArguments {
    /// The service's file, as --offload names it
    pub(crate) path: PathBuf,
    /// Measure the rates over this time
    #[arg(long, value_name = "TIME", default_value = "1s")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(crate) interval: Duration,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    /// Print the counters in Prometheus's text form
    #[arg(long, conflicts_with_all = ["json", "interval"])]
    pub(crate) prometheus: bool,
}
