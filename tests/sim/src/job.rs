//! Runs one plan until nothing is left to happen, and judges how it has ended.

use std::collections::BTreeSet;
use std::time::Duration;

use gabion_core::Rank;
use gabion_core::group::GroupError;

use crate::disk::{EIO, ENOSPC, Key};
use crate::launch::{names_at, rank_of};
use crate::plan::Plan;
use crate::program::{Failure, Program};
use crate::stage::{Event, Packet, Stage};

/// A run with more events than this is taken to go on for ever.
const MAX_EVENT_COUNT: u64 = 300_000;

/// Returns what happened in the run.
pub(crate) fn run(plan: &Plan, is_traced: bool) -> BTreeSet<&'static str> {
    let mut stage = Stage::new(plan);
    if is_traced {
        println!("{}, {:?}, {:?}", plan.mode, plan.topology, plan.faults);
    }
    let mut ranks =
        Vec::from_iter((0..plan.rank_count()).map(|rank| Program::new(Rank(rank), &mut stage)));
    ranks.iter_mut().for_each(|rank| rank.advance(&mut stage));
    for count in 0.. {
        assert!(count < MAX_EVENT_COUNT, "the run never ends");
        let Some(event) = stage.next_event() else { break };
        if is_traced {
            println!("{1:7} µs {0}", stage.describe(event), stage.now_us);
        }
        handle(event, &mut ranks, &mut stage);
    }
    let has_failed = Vec::from_iter(ranks.iter().map(|rank| rank.failure.is_some()));
    for (own, rank) in
        ranks.iter_mut().zip((0..).map(Rank)).filter(|(_, rank)| !stage.dead.contains(rank))
    {
        assert!(own.has_ended(), "rank {rank} hangs in {own}");
        assert!(!own.client.is_neglected(&stage), "a request of rank {rank} has no answer");
        own.concentrator.check(&own.disk);
        own.launch.check(&stage);
        own.failure.inspect(|&failure| {
            assert!(is_true(failure, &has_failed, &stage), "rank {rank} blames {failure:?}")
        });
    }
    // One rank's success vouches for the whole file, whatever then befalls it or the others.
    let has_result = ranks.iter().any(|rank| rank.has_ended() && rank.failure.is_none());
    if has_result {
        check_file(&ranks, &stage);
    }
    if has_failed.contains(&true) {
        // Failures that only point at each other would have no cause.
        let is_timeout = |own: &Program| {
            matches!(own.failure, Some(Failure::Group(GroupError::TimedOut { .. })))
        };
        let has_timed_out = ranks.iter().any(is_timeout);
        assert!(
            has_timed_out || stage.has_lost_writes || !stage.dead.is_empty(),
            "it failed without a fault"
        );
        stage.notes.extend(
            has_timed_out
                .then_some("a missed deadline")
                .into_iter()
                .chain(["ended with named errors"]),
        );
    } else {
        stage.notes.insert(if has_result {
            "ended with the result"
        } else {
            "ended with all dead"
        });
    }
    stage.notes.insert("runs");
    stage.notes
}

fn handle(event: Event, ranks: &mut [Program], stage: &mut Stage<'_>) {
    let rank = match event {
        Event::Stall(from, to) => return stage.stall(from, to),
        Event::Release(from, to) => return stage.release(from, to),
        Event::Death(rank) => return kill(rank, stage),
        Event::Arrival(_, rank)
        | Event::Alarm(rank)
        | Event::Worker(rank, _)
        | Event::Server(rank, _) => rank,
    };
    if stage.dead.contains(&rank) {
        return;
    }
    let own = &mut ranks[rank.index()];
    match event {
        Event::Arrival(from, _) => match stage.receive(from, rank) {
            Some(Packet::Group(sender, transmit)) => own.launch.handle_packet(sender, transmit),
            Some(Packet::Blocks(head, body)) => own.post.handle_packet(from, head, body, stage),
            Some(Packet::Requests(body)) => own.concentrator.handle_requests(from, &body, stage),
            Some(Packet::Replies(body)) => own.client.handle_reply(from, &body, stage),
            Some(Packet::Broken) => own.launch.handle_death(stage.plan, from),
            None => return,
        },
        Event::Worker(_, index) => {
            own.blocks.handle_worker(index, (&mut own.disk, &mut own.post, &mut own.client), stage)
        }
        Event::Server(_, index) => own.concentrator.handle_server(index, &mut own.disk, stage),
        _ => own.launch.member.handle_time(Duration::from_micros(stage.now_us)),
    }
    own.advance(stage);
}

/// A rank with a daemon takes its node with it.
fn kill(rank: Rank, stage: &mut Stage<'_>) {
    let topology = &stage.plan.topology;
    if names_at(stage.plan, rank).1.is_some() {
        stage.notes.insert(if rank == Rank::HEAD { "a dead head" } else { "a dead node" });
        topology.ranks_of(topology.node_of(rank)).for_each(|rank| stage.kill(rank));
    } else {
        stage.notes.insert("a dead rank");
        stage.kill(rank);
    }
}

/// Whether an error names something that has really happened.
fn is_true(failure: Failure, has_failed: &[bool], stage: &Stage<'_>) -> bool {
    match failure {
        Failure::Storage(EIO) => stage.notes.contains("a broken disk"),
        Failure::Storage(ENOSPC) => stage.notes.contains("a full disk"),
        Failure::Group(GroupError::HeadLost) => stage.dead.contains(&Rank::HEAD),
        Failure::Group(GroupError::Lost { name }) => {
            stage.dead.contains(&rank_of(stage.plan, name))
        }
        Failure::Group(GroupError::Left { name } | GroupError::Aborted { name }) => {
            has_failed[name.vpid as usize]
        }
        Failure::Group(GroupError::TimedOut { .. }) => stage.plan.faults.timeout_us.is_some(),
        _ => false,
    }
}

/// Joins the subfiles without the core's help, stripe by stripe.
fn check_file(ranks: &[Program], stage: &Stage<'_>) {
    let layout = stage.plan.layout;
    let (stripe_bytes, count) = (layout.stripe_bytes() as usize, layout.subfile_count() as usize);
    for (stripe, due) in stage.file.chunks(stripe_bytes).enumerate() {
        let key = Key::Subfile((stripe % count) as u32);
        let subfile =
            ranks.iter().find_map(|rank| rank.disk.files.get(&key)).expect("it has been sized");
        assert!(
            subfile[stripe / count * stripe_bytes..].starts_with(due),
            "the file differs from the serial model"
        );
    }
}
