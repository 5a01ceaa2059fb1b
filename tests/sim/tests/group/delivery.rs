//! Broadcasts and fences while everybody lives.

use std::time::Duration;

use super::*;

#[test]
fn every_process_gets_every_message_once_in_every_tree() {
    for (count, mode) in (1..=300).flat_map(|count| MODES.map(|mode| (count, mode))) {
        let nodes = Vec::from_iter((0..count).rev());
        let mut launch = Launch::new(mode, count, [&nodes, &[count / 2, 0]], count.into());
        let casts = [
            (HEAD, A),
            (DAEMONS.process(count - 1), DAEMONS),
            (A.process(0), JobId::ANY),
            (TOOL, B),
        ];
        for (from, job) in casts {
            launch.xcast(from, job, from.to_string());
        }
        launch.settle();
        for name in Vec::from_iter(launch.processes.keys().copied()) {
            let due = casts.iter().filter(|(_, job)| job.covers(name.job) && name != TOOL);
            let due = Vec::from_iter(due.map(|&(from, _)| (from, Bytes::from(from.to_string()))));
            let mut received = launch.received(name, TAG);
            received.sort();
            assert_eq!(received, due, "{name} of {count} daemons, {mode}");
        }
    }
}

/// Returns the rounds in which a chain passes a message on, if a link carries 256 KiB in each.
fn rounds_through_a_chain(depth: u32, mebibytes: usize) -> usize {
    let mut launch = Launch::new(Mode::Chain, depth + 1, [&[depth], &[]], 0);
    let head = launch.processes.get_mut(&HEAD).unwrap();
    head.xcast(A, TAG, vec![7; mebibytes << 20].into()).unwrap();
    let mut links = BTreeMap::<_, std::collections::VecDeque<_>>::new();
    for round in 1.. {
        for (&name, process) in &mut launch.processes {
            while let Some(transmit) = process.poll_transmit() {
                links.entry((name, transmit.to)).or_default().push_back(transmit);
            }
        }
        for (&(from, to), link) in &mut links {
            assert!(link.front().is_none_or(|next| next.body.len() <= 256 << 10));
            let mut bytes = 0;
            while let Some(next) = link.pop_front_if(|next| bytes + next.body.len() <= 256 << 10) {
                bytes += next.body.len();
                launch.processes.get_mut(&to).unwrap().handle_packet(from, next.head, next.body);
            }
        }
        if let [(_, bytes)] = &launch.received(A.process(0), TAG)[..] {
            assert_eq!(bytes.len(), mebibytes << 20);
            return round;
        }
    }
    unreachable!()
}

#[test]
fn depth_adds_latency_and_not_a_multiple_of_the_size() {
    assert_eq!([1, 10].map(|depth| rounds_through_a_chain(depth, 20)), [80 + 1, 80 + 10]);
}

#[test]
fn a_sender_stops_at_its_window_until_everybody_acknowledges() {
    let mut launch = Launch::small(Mode::Radix(2), 0);
    launch.network.stalled.insert(A.process(3));
    let bytes = Bytes::from(noise(0, 20 << 20));
    launch.xcast(TOOL, A, bytes.clone());
    launch.settle();
    let sent = launch.traffic.iter().filter(|packet| packet.0 == TOOL).map(|packet| packet.2);
    assert_eq!((sent.sum::<usize>(), launch.processes[&TOOL].is_sent()), (8 << 20, false));
    launch.network.stalled.clear();
    launch.act(TOOL, Process::flush);
    launch.settle();
    assert!(launch.processes[&TOOL].is_acknowledged());
    assert!(launch.received(A.process(3), TAG) == [(TOOL, bytes)]);
}

#[test]
fn bulk_is_compressed_only_if_that_helps() {
    let mixed = [vec![0; 300_000], noise(2, 300_000)].concat();
    for (bytes, wire) in [
        (vec![5; 600_000], 0..9000),
        (noise(1, 600_000), 600_000..600_001),
        (mixed, 300_000..340_000),
        (vec![5; 4095], 4095..4096),
        ([vec![0; 1000], noise(3, 9000)].concat(), 10_000..10_001),
    ] {
        let mut launch = Launch::small(Mode::Linear, 0);
        launch.act(TOOL, |tool| tool.set_compression(true));
        launch.xcast(TOOL, B, bytes.clone());
        launch.settle();
        let packets = launch.traffic.iter().filter(|packet| packet.1 == B.process(0));
        assert!(wire.contains(&packets.map(|packet| packet.2).sum::<usize>()));
        assert!(launch.received(B.process(0), TAG) == [(TOOL, bytes.into())]);
    }
}

#[test]
fn a_gather_gives_its_bytes_to_the_first_participant_alone() {
    let mut launch = Launch::small(Mode::Radix(2), 0);
    let outcomes = launch.fence(B, FenceKind::Gather, |name| noise(name.vpid.into(), 200_000));
    let all = Vec::from_iter((0..3).map(|vpid| noise(vpid, 200_000)));
    assert!(outcomes == [Ok(all), Ok(vec![vec![]; 3]), Ok(vec![vec![]; 3])]);
    assert!(launch.traffic.iter().all(|packet| packet.1 != B.process(2) || packet.2 == 0));
}

#[test]
fn a_sub_group_troubles_only_the_daemons_above_it() {
    let mut launch = Launch::small(Mode::Radix(2), 0);
    let scope = Scope::list([A.process(2), A.process(1)]);
    let fences = [1, 2]
        .map(|vpid| launch.enter(A.process(vpid), &scope, FenceKind::Allgather, &[vpid as u8]));
    launch.settle();
    assert_eq!(launch.outcome(A.process(1), fences[0], 2), Some(Ok(vec![vec![2], vec![1]])));
    let daemons = launch.traffic.iter().filter_map(|packet| packet.1.daemon());
    assert!(
        std::collections::BTreeSet::from_iter(daemons).into_iter().eq([0, 1, 3].map(DaemonIndex))
    );
}

#[test]
fn a_fetch_waits_for_the_commit_or_its_deadline() {
    let (mut launch, asker, owner) = (Launch::small(Mode::Binomial, 0), B.process(0), A.process(3));
    let fetches = [5, 50]
        .map(|at| launch.act(asker, |p| p.fetch(owner, Some(Duration::from_secs(at))).unwrap()));
    launch.settle();
    assert_eq!(launch.processes[&asker].poll_deadline(), Some(Duration::from_secs(5)));
    launch.act(asker, |process| process.handle_time(Duration::from_secs(5)));
    let outcomes = |launch: &mut Launch| fetches.map(|id| launch.act(asker, |p| p.poll_fetch(id)));
    assert_eq!(outcomes(&mut launch), [Some(Err(GroupError::TimedOut { missing: owner })), None]);
    launch.act(owner, |process| {
        process.set_attribute("key", b"value");
        process.commit().unwrap();
        process.leave();
    });
    launch.settle();
    assert_eq!(outcomes(&mut launch), [None, Some(Ok(()))]);
    assert_eq!(launch.processes[&asker].attribute(owner, "key").unwrap(), "value");
}

#[test]
fn a_job_that_ends_is_not_told_of_each_member_apart() {
    let nodes = Vec::from_iter((0..400).map(|vpid| vpid / 10));
    let mut launch = Launch::new(Mode::Radix(8), 40, [&nodes, &[0]], 0);
    launch.names(A).into_iter().for_each(|name| launch.act(name, Process::leave));
    launch.settle();
    let watcher = launch.processes.get_mut(&B.process(0)).unwrap();
    assert_eq!(std::iter::from_fn(|| watcher.poll_event()).count(), 400);
    assert!(launch.traffic.len() < 5 * 400, "{}", launch.traffic.len());
}
