//! What the environment says about the launcher that started this process.
//!
//! MPI itself cannot be asked: starting it takes long, and without a launcher it may abort. A child
//! process inherits these variables too, so they allow only a guess, which the user can overrule.

use crate::{Error, Result};

const OVERRULE: &str = "GABION_LAUNCHER";

/// The number of ranks, from Open MPI, any PMI server, MVAPICH, `jsrun` and Flux.
const COUNT_VARIABLES: [&str; 5] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "JSM_NAMESPACE_SIZE",
    "FLUX_JOB_SIZE",
];
/// The number of ranks, from Slurm. `SLURM_NTASKS` would not do, because a batch script that starts
/// one process has it too.
const SLURM_COUNT: &str = "SLURM_STEP_NUM_TASKS";
/// The rank, from launchers that give no number of ranks: PALS, any PMIx or PMI server, and ALPS.
const RANK_VARIABLES: [&str; 5] = ["PALS_RANKID", "PMIX_RANK", "PMI_RANK", "PMI_ID", "ALPS_APP_PE"];
/// The ranks on this host, from PALS and from MPICH's Hydra.
const HOST_COUNT_VARIABLES: [&str; 2] = ["PALS_LOCAL_SIZE", "MPI_LOCALNRANKS"];
/// `srun` sets none of these, so each shows a launcher that was started inside a Slurm step.
const INNER_VARIABLES: [&str; 5] = [
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "JSM_NAMESPACE_SIZE",
    "FLUX_JOB_SIZE",
    "MPI_LOCALNRANKS",
];

/// A launch that has, or may have, more than one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Launch {
    /// The environment variable that shows the launch.
    variable: &'static str,
    /// There are at least this many ranks.
    least_count: u32,
    /// Whether this may be a process that a Slurm step's first task has started on its own.
    may_be_inherited: bool,
}

impl Launch {
    /// Looks for a launcher. Returns `None` if this process is alone.
    pub(crate) fn detect() -> Result<Option<Self>> {
        match variable(OVERRULE).map(|text| text.to_lowercase()).as_deref() {
            None | Some("auto") => Ok(Self::guess()),
            Some("none") => Ok(None),
            Some("mpi") => {
                Ok(Some(Self { variable: OVERRULE, least_count: 1, may_be_inherited: false }))
            }
            Some(other) => {
                Err(Error::usage(format!("{OVERRULE} is auto, none or mpi, not {other:?}")))
            }
        }
    }

    fn guess() -> Option<Self> {
        let is_slurms = !has_inner_launcher();
        if is_slurms && is_in_slurm_shell() {
            return None;
        }
        let rank = first_number(&RANK_VARIABLES);
        let slurm_count = first_number(&[SLURM_COUNT])
            .filter(|count| is_slurms && rank.is_none_or(|rank| rank.value < count.value));
        if let Some(count) = first_number(&COUNT_VARIABLES).or(slurm_count) {
            let is_first_task = number("SLURM_PROCID").unwrap_or(0) == 0;
            let may_be_inherited = is_slurms && slurm_count.is_some() && is_first_task;
            let launch = Self { variable: count.name, least_count: count.value, may_be_inherited };
            return (count.value > 1).then_some(launch);
        }
        let rank = rank?;
        let host_count = first_number(&HOST_COUNT_VARIABLES).map_or(1, |count| count.value);
        let least_count = host_count.max(rank.value.saturating_add(1));
        Some(Self { variable: rank.name, least_count, may_be_inherited: false })
    }

    /// Returns whether a process that cannot reach other ranks may run, as `wished_count` ranks of
    /// its own.
    pub(crate) fn may_be_alone(&self, wished_count: Option<u32>) -> bool {
        if self.variable == OVERRULE {
            return cfg!(feature = "mpi");
        }
        // Whoever asks for one rank in a Slurm step's first task most likely sits in a shell there.
        self.least_count == 1 || (self.may_be_inherited && wished_count == Some(1))
    }

    /// Returns the error for a process that cannot reach the other ranks.
    pub(crate) fn refusal(&self) -> Error {
        let claim = match self.least_count {
            1 => format!("{} asks for MPI", self.variable),
            count => format!("by {} this is one of at least {count} ranks", self.variable),
        };
        let way_out = format!("set {OVERRULE}=none to run alone");
        if cfg!(feature = "mpi") {
            return Error::Transport(format!(
                "{claim}, but MPI sees it alone; use the launcher of the MPI that this program was \
                 built with, or `srun --mpi=pmix`, or {way_out}"
            ));
        }
        Error::Usage(format!(
            "{claim}, but this program was built without MPI; start one process, build it with \
             `--features mpi`, or {way_out}"
        ))
    }
}

#[derive(Clone, Copy)]
struct Number {
    name: &'static str,
    value: u32,
}

fn variable(name: &str) -> Option<String> {
    let text = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!text.is_empty()).then_some(text)
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

fn first_number(names: &[&'static str]) -> Option<Number> {
    names.iter().find_map(|&name| Some(Number { name, value: number(name)? }))
}

fn has_inner_launcher() -> bool {
    let has_own_pmix = variable("PMIX_NAMESPACE").is_some_and(|name| !name.starts_with("slurm."));
    has_own_pmix || first_number(&INNER_VARIABLES).is_some()
}

/// Returns whether this process was started from the shell of `srun --pty`, and not as one of the
/// tasks.
fn is_in_slurm_shell() -> bool {
    if variable("SLURM_PTY_PORT").is_none() || number("SLURM_PROCID").unwrap_or(0) != 0 {
        return false;
    }
    let Some(task) = number("SLURM_TASK_PID") else { return true };
    // An `srun` in that shell passes the port on, but gives its own tasks no terminal.
    let input = std::fs::read_link(format!("/proc/{task}/fd/0"));
    let has_terminal = input.ok().is_none_or(|input| input.starts_with("/dev/pts"));
    task != std::process::id() && has_terminal
}
