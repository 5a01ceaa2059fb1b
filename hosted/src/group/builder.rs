//! How the ranks of a world become the processes of a launch.

use gabion_core::group::{Mode, ModeRule};

use super::Process;
use super::directory::{Directory, Role};
use super::overlay::Overlay;
use crate::collective::Call;
use crate::{Error, Result, World};

/// The description of one rank's [`Process`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProcessBuilder {
    world: World,
    /// The number of the job, or `None` for a tool.
    job: Option<u16>,
    rule: ModeRule,
    compresses: bool,
}

/// What each rank tells the others when it joins.
#[derive(serde::Serialize, serde::Deserialize)]
struct JoinRequest {
    job: Option<u16>,
    mode: String,
}

impl ProcessBuilder {
    pub(super) fn new(world: &World) -> Self {
        let rule = Mode::Radix(world.radix()).into();
        let compresses = world.spans_hosts();
        Self { world: world.clone(), job: Some(1), rule, compresses }
    }

    /// Makes this rank a member of job `number`, from 1 on. The default is job 1. A job's vpids
    /// follow the order of its ranks.
    pub fn job(self, number: u16) -> Self {
        Self { job: Some(number), ..self }
    }

    /// Makes this rank a tool: it can broadcast and abort, but is in no job and receives nothing.
    pub fn tool(self) -> Self {
        Self { job: None, ..self }
    }

    /// Sets the tree's shape, by a [`Mode`] or a [`ModeRule`] that all ranks must agree on. The
    /// default is the world's radix tree.
    pub fn mode(self, rule: impl Into<ModeRule>) -> Self {
        Self { rule: rule.into(), ..self }
    }

    /// Says whether long messages from this rank are compressed. By default they are if the world
    /// spans several hosts: within one, copying is faster.
    pub fn compress(self, compresses: bool) -> Self {
        Self { compresses, ..self }
    }

    /// Starts a daemon on each node, and this rank's process. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if one asked for job 0 or they disagree on the mode.
    pub fn join(self) -> Result<Process> {
        let Self { world, job, rule, compresses } = self;
        let mode = rule.select(world.node_count(), false).to_string();
        let all = world.share(Call::Join, &JoinRequest { job, mode })?;
        if let Some(rank) = all.iter().position(|other| other.mode != all[0].mode) {
            return Err(Error::Usage(format!(
                "the ranks disagree on the tree: {} on rank 0, and {} on rank {rank}",
                all[0].mode, all[rank].mode
            )));
        }
        let directory =
            Directory::new(world.topology().clone(), all.iter().map(|request| request.job))?;
        let overlay = Overlay::open(world.endpoint(), directory, rule, compresses)?;
        world.add_launch(overlay.clone());
        // A death can fail the call above on some ranks only. Nobody must wait for their processes.
        if let Err(error) = world.team().meet(world.endpoint(), Call::Join, 1) {
            overlay.halt_all(world.endpoint());
            return Err(error);
        }
        // Daemons relay, and all processes acknowledge, while the program is busy elsewhere.
        world.endpoint().listen_for("group", || true)?;
        let daemon = Process::new(&world, &overlay, Role::Daemon, None);
        Ok(Process::new(&world, &overlay, Role::Client, daemon).expect("every rank has a client"))
    }
}
