//! Start-up: which ranks share a host, and which share cores.
//!
//! Nodes are not known yet, so this one allgather runs along a tree in which every rank is a node.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::group::{Frames, RadixTree, Topology};

use super::{Call, Group, by_rank};
use crate::Result;
use crate::transport::{Channel, Endpoint, Threading};

pub(crate) struct Census {
    /// All ranks, the I/O servers included.
    pub(crate) everyone: Arc<Group>,
    /// Of the ranks that are not I/O servers.
    pub(crate) topology: Topology,
    /// This rank's share of the cores that it may run on.
    pub(crate) core_count: usize,
    pub(crate) host_rank_count: u32,
}

pub(crate) fn take_census(
    endpoint: &Endpoint,
    ranks_per_node: Option<u32>,
    client_count: u32,
) -> Result<Census> {
    let ranks = 0..endpoint.rank_count();
    let seat = Topology::from_names(ranks).seat(endpoint.rank(), RadixTree::DEFAULT_RADIX);
    let group = Group::open_on(endpoint, Channel::CENSUS, seat);

    let mut cores = DefaultHasher::new();
    rustix::thread::sched_getaffinity(None).ok().hash(&mut cores);
    let cores = cores.finish().to_le_bytes();
    let system = rustix::system::uname();
    let own = [&cores, system.nodename().to_bytes()].concat();
    let all = Frames(group.decide(endpoint, Call::Census, 0, &own, |frames| Ok(frames.0))?);
    let all = by_rank(&all, endpoint.rank_count())?;

    let hosts = Topology::from_names(all.iter().map(|place| place.get(cores.len()..)));
    let host_rank_count = hosts.ranks_of(hosts.node_of(endpoint.rank())).count() as u32;
    let sharer_count = all.iter().filter(|&&place| place == own).count();
    let core_count = match endpoint.threading() {
        Threading::Forbidden => 1,
        _ => {
            std::thread::available_parallelism().map_or(1, |all| (all.get() / sharer_count).max(1))
        }
    };
    let node = |rank| ranks_per_node.map_or(hosts.node_of(Rank(rank)).0, |count| rank / count);
    let topology = Topology::from_names((0..client_count).map(node));
    Ok(Census { everyone: group, topology, core_count, host_rank_count })
}
