//! The jobs of a launch, and the node of each of their members.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::{DaemonIndex, GroupError, JobId, Name};

/// Who runs where. Every process of a launch has the same roster. One that is not on it is a tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roster {
    daemons: JobId,
    /// The node of each vpid.
    jobs: BTreeMap<JobId, Vec<DaemonIndex>>,
    node_count: u32,
    /// The members of each node, once there is a job.
    nodes: Vec<Vec<Name>>,
}

impl Roster {
    /// Creates a roster with the daemons of `launch` on `node_count` nodes, and no job yet.
    ///
    /// # Panics
    /// If there is no node.
    pub fn new(launch: u16, node_count: u32) -> Self {
        assert!(node_count > 0, "a launch has a head");
        Self {
            daemons: JobId::new(launch, 0),
            jobs: BTreeMap::new(),
            node_count,
            nodes: Vec::new(),
        }
    }

    /// Adds a job whose members run on `nodes`, in order of vpid.
    ///
    /// # Errors
    /// If `number` is taken or stands for no job, or `nodes` is empty or names an unknown one.
    pub fn add_job(&mut self, number: u16, nodes: Vec<DaemonIndex>) -> Result<JobId, GroupError> {
        let job = JobId::new(self.daemons.launch(), number);
        let is_placed = nodes.iter().max().is_some_and(|node| node.0 < self.node_count());
        if self.job_size(job).is_some() || job >= JobId::ANY || !is_placed {
            return Err(GroupError::BadJob { job });
        }
        self.nodes.resize(self.node_count as usize, Vec::new());
        for (vpid, node) in (0..).zip(&nodes) {
            self.nodes[node.0 as usize].push(job.process(vpid));
        }
        self.jobs.insert(job, nodes);
        Ok(job)
    }

    /// Returns the number of nodes, and so of daemons.
    pub fn node_count(&self) -> u32 {
        self.node_count
    }

    /// Returns the daemon of `node`.
    pub fn daemon(&self, node: DaemonIndex) -> Name {
        self.daemons.process(node.0)
    }

    /// Returns the jobs other than the daemons', in ascending order.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.jobs.keys().copied()
    }

    /// Returns the number of processes in `job`, if there is such a job.
    pub fn job_size(&self, job: JobId) -> Option<u32> {
        if job == self.daemons {
            return Some(self.node_count());
        }
        self.jobs.get(&job).map(|nodes| nodes.len() as u32)
    }

    /// Returns the node of a daemon or a member. A tool has none.
    pub fn node_of(&self, name: Name) -> Option<DaemonIndex> {
        if name.job == self.daemons {
            return name.daemon().filter(|node| node.0 < self.node_count());
        }
        self.jobs.get(&name.job)?.get(name.vpid as usize).copied()
    }

    /// Returns the members on `node`, of all jobs.
    pub fn members(&self, node: DaemonIndex) -> &[Name] {
        self.nodes.get(node.0 as usize).map_or(&[], Vec::as_slice)
    }

    /// Returns the daemon of `node`, and then its members.
    pub(super) fn processes(&self, node: DaemonIndex) -> impl Iterator<Item = Name> {
        core::iter::once(self.daemon(node)).chain(self.members(node).iter().copied())
    }
}
