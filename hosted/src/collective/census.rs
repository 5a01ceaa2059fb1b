//! Start-up: which ranks share a host, and which share cores.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::group::Topology;

use super::{Call, Team};
use crate::Result;
use crate::transport::{Channel, Endpoint, Threading};

pub(crate) struct Census {
    /// All ranks, the I/O servers included.
    pub(crate) everyone: Arc<Team>,
    /// The nodes of the ranks that are not I/O servers.
    pub(crate) topology: Arc<Topology>,
    /// This rank's share of the cores that it may run on.
    pub(crate) core_count: usize,
    pub(crate) host_rank_count: u32,
    pub(crate) host_count: u32,
}

pub(crate) fn take_census(
    endpoint: &Endpoint,
    ranks_per_node: Option<u32>,
    client_count: u32,
) -> Result<Census> {
    let everyone = Team::open(endpoint, Some(Channel::CENSUS), endpoint.rank_count());

    let mut cores = DefaultHasher::new();
    rustix::thread::sched_getaffinity(None).ok().hash(&mut cores);
    let cores = cores.finish().to_le_bytes();
    let system = rustix::system::uname();
    let own = [&cores, system.nodename().to_bytes()].concat();
    let all = everyone.share(endpoint, Call::Census, &own)?;

    let hosts = Topology::from_names(all.iter().map(|place| place.get(cores.len()..)));
    let host_rank_count = hosts.ranks_of(hosts.node_of(endpoint.rank())).count() as u32;
    let sharer_count = all.iter().filter(|&place| place == own).count();
    let share = std::thread::available_parallelism().map_or(1, |all| all.get() / sharer_count);
    endpoint.set_crowded(share == 0);
    let core_count = if endpoint.threading() == Threading::Forbidden { 1 } else { share.max(1) };
    let node = |rank| ranks_per_node.map_or(hosts.node_of(Rank(rank)).0, |count| rank / count);
    let topology = Arc::new(Topology::from_names((0..client_count).map(node)));
    Ok(Census { everyone, topology, core_count, host_rank_count, host_count: hosts.node_count() })
}
