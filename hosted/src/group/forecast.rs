//! What collectives cost in a tree of any size, counted by running the real state machines.

use std::sync::Arc;

use bytes::Bytes;
use gabion_core::driver::group::{Process, Roster, Scope, Transmit};
use gabion_core::group::{DaemonIndex, FenceKind, GroupError, Mode, Name, Tag, Tree};
use serde::Serialize;

use crate::{Error, Result};

const MAX_NODE_COUNT: u32 = 1 << 17;
/// Until an allgather ends, each daemon keeps the contributions from below it.
const MAX_KEPT_COUNT: u64 = 1 << 24;
const PAYLOAD: [u8; 8] = *b"forecast";
const TAG: Tag = Tag(2);

/// The cost of one collective of 8 bytes. A round is the time in which a packet crosses one link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    /// `xcast`, with its acknowledgement; `barrier`; or `allgather`.
    pub collective: &'static str,
    /// The rounds until no packet is left.
    pub rounds: u64,
    /// The packets of all processes.
    pub messages: u64,
    /// The most packets that one daemon sent and received.
    pub max_daemon_messages: u64,
    /// The most bytes that one daemon sent and received, with their heads.
    pub max_daemon_bytes: u64,
}

/// Simulates each collective among one member on each of `node_count` nodes. The allgather is
/// left out for a chain of more than 5,793, whose daemons together would hold too much for one
/// host.
///
/// # Errors
/// Unless there are 1 to 131,072 nodes.
pub fn forecast(mode: Mode, node_count: u32) -> Result<Vec<Forecast>> {
    if !(1..=MAX_NODE_COUNT).contains(&node_count) {
        return Err(Error::Usage(format!("a simulation has 1 to {MAX_NODE_COUNT} nodes")));
    }
    let mut roster = Roster::new(0, node_count);
    let nodes = (0..node_count).map(DaemonIndex);
    let job = roster.add_job(1, nodes.clone().collect())?;
    let roster = Arc::new(roster);
    let tree = Tree::new(mode, node_count);
    let kept_count: u64 = nodes.clone().map(|node| u64::from(tree.depth(node))).sum();
    let names =
        nodes.map(|node| roster.daemon(node)).chain((0..node_count).map(|v| job.process(v)));
    let all = names.map(|name| Process::new(name, roster.clone(), mode.into()));
    let (mut all, first) = (all.collect::<Result<Vec<_>, _>>()?, node_count as usize);
    let stalled = || Error::transport("a simulated collective did not finish");

    all[first].xcast(job, TAG, Bytes::from_static(&PAYLOAD))?;
    all[first].flush();
    let mut forecasts = vec![run("xcast", &mut all)];
    for member in &mut all[first..] {
        if member.poll_message(Name::ANY, TAG)?.is_none() || !member.is_acknowledged() {
            return Err(stalled());
        }
    }
    for (collective, kind, bytes) in
        [("barrier", FenceKind::Barrier, &[][..]), ("allgather", FenceKind::Allgather, &PAYLOAD)]
    {
        if kind == FenceKind::Allgather && kept_count > MAX_KEPT_COUNT {
            continue;
        }
        let enter = |member: &mut Process| {
            let group = member.group(Scope::job(job), 0)?;
            member.enter(group, kind.into(), bytes, None)
        };
        let fences = all[first..].iter_mut().map(enter).collect::<Result<Vec<_>, GroupError>>()?;
        // One host has no room for a copy of the result in every member, so only the last reads it.
        let (&last, others) = fences.split_last().expect("there is a node");
        for (member, &fence) in all[first..].iter_mut().zip(others) {
            member.forget(fence);
        }
        forecasts.push(run(collective, &mut all));
        let result = all[2 * first - 1].poll_fence(last).ok_or_else(stalled)??.sorted(node_count);
        if !result.is_some_and(|all| all.iter().all(|one| one == bytes)) {
            return Err(stalled());
        }
    }
    Ok(forecasts)
}

/// Moves packets in rounds. `all` holds the daemons, and then as many members.
fn run(collective: &'static str, all: &mut [Process]) -> Forecast {
    let node_count = all.len() / 2;
    let mut loads = vec![[0u64; 2]; node_count];
    let mut forecast = Forecast { collective, ..Forecast::default() };
    let mut busy = Vec::from_iter(0..all.len());
    loop {
        let mut packets = Vec::new();
        for from in busy.drain(..) {
            packets.extend(std::iter::from_fn(|| Some((from, all[from].poll_transmit()?))));
        }
        if packets.is_empty() {
            let most = |index| loads.iter().map(|load: &[u64; 2]| load[index]).max().unwrap_or(0);
            return Forecast {
                max_daemon_messages: most(0),
                max_daemon_bytes: most(1),
                ..forecast
            };
        }
        forecast.rounds += 1;
        forecast.messages += packets.len() as u64;
        for (from, Transmit { to, head, body, .. }) in packets {
            let to = to.vpid as usize + if to.job.is_daemons() { 0 } else { node_count };
            for daemon in [from, to].into_iter().filter(|&index| index < node_count) {
                loads[daemon][0] += 1;
                loads[daemon][1] += (size_of_val(&head) + body.len()) as u64;
            }
            let sender = all[from].name();
            all[to].handle_packet(sender, head, body);
            busy.push(to);
        }
    }
}
