//! Which rank hosts which process.

use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::driver::group::Roster;
use gabion_core::group::{DaemonIndex, JobId, Name, Topology};
use hashbrown::HashMap;

use crate::Result;

/// A world is one launch.
const LAUNCH: u16 = 0;
pub(super) const DAEMONS: JobId = JobId::new(LAUNCH, 0);
/// Tools come from outside the launch. A tool's vpid is its rank.
const TOOLS: JobId = JobId::new(LAUNCH + 1, 1);

/// A rank hosts at most one process of each role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// A member or a tool.
    Client,
    Daemon,
}

impl Role {
    pub(super) fn of(name: Name) -> Self {
        if name.job.is_daemons() { Self::Daemon } else { Self::Client }
    }
}

pub(super) struct Directory {
    pub(super) roster: Arc<Roster>,
    topology: Arc<Topology>,
    /// The member or tool of each rank.
    clients: Vec<Name>,
    /// The rank of each vpid.
    jobs: HashMap<JobId, Vec<Rank>>,
}

impl Directory {
    /// Creates a directory with a daemon on each node, and a client on each rank that `jobs` has an
    /// item for. That client is a member of the job of that number, or else a tool. Vpids follow
    /// the order of the ranks.
    pub(super) fn new(
        topology: Arc<Topology>,
        jobs: impl IntoIterator<Item = Option<u16>>,
    ) -> Result<Self> {
        let mut ranks = HashMap::<_, Vec<_>>::new();
        let client = |(rank, number): (u32, Option<u16>)| {
            let Some(job) = number.map(|number| JobId::new(LAUNCH, number)) else {
                return TOOLS.process(rank);
            };
            let members = ranks.entry(job).or_default();
            members.push(Rank(rank));
            job.process(members.len() as u32 - 1)
        };
        let clients = (0..).zip(jobs).map(client).collect();
        let mut roster = Roster::new(LAUNCH, topology.node_count());
        for (job, members) in &ranks {
            roster.add_job(job.number(), members.iter().map(|&r| topology.node_of(r)).collect())?;
        }
        Ok(Self { roster: Arc::new(roster), topology, clients, jobs: ranks })
    }

    pub(super) fn name_at(&self, rank: Rank, role: Role) -> Option<Name> {
        if role == Role::Client {
            return self.clients.get(rank.index()).copied();
        }
        let node = (rank.0 < self.topology.rank_count()).then(|| self.topology.node_of(rank))?;
        (self.topology.daemon_rank(node) == rank).then(|| self.roster.daemon(node))
    }

    pub(super) fn rank_of(&self, Name { job, vpid }: Name) -> Option<Rank> {
        match job {
            DAEMONS => (vpid < self.roster.node_count())
                .then(|| self.topology.daemon_rank(DaemonIndex(vpid))),
            TOOLS => (self.clients.get(vpid as usize)?.job == TOOLS).then_some(Rank(vpid)),
            _ => self.jobs.get(&job)?.get(vpid as usize).copied(),
        }
    }
}
