//! The ten faults of Open MPI's `grpcomm` of 2008, in their order.

use std::time::Duration;

use super::*;

/// Returns the processes that have got `bytes` on `tag`, once for each copy.
fn receivers(launch: &mut Launch, tag: Tag, bytes: &str) -> Vec<Name> {
    launch.settle();
    let names = Vec::from_iter(launch.processes.keys().copied());
    let copies = |name| {
        let received = launch.received(name, tag);
        assert!(received.iter().all(|(_, got)| got == bytes));
        vec![name; received.len()]
    };
    names.into_iter().flat_map(copies).collect()
}

#[test]
fn a_direct_xcast_to_another_job_reaches_each_of_its_processes_once() {
    for (from, job) in [(B.process(0), A), (A.process(1), B), (DAEMONS.process(4), A)] {
        let mut launch = Launch::small(Mode::Direct, 0);
        launch.xcast(from, job, "hello");
        assert_eq!(receivers(&mut launch, TAG, "hello"), launch.names(job));
        let unknown = JobId::new(0, 3);
        let refusal = launch.act(from, |process| process.xcast(unknown, TAG, Bytes::new()));
        assert_eq!(refusal, Err(GroupError::UnknownJob { job: unknown }));
    }
}

#[test]
fn a_direct_xcast_from_a_tool_or_to_daemons_reaches_everybody() {
    for (from, job) in [(TOOL, A), (TOOL, DAEMONS), (DAEMONS.process(2), DAEMONS)] {
        let mut launch = Launch::small(Mode::Direct, 0);
        launch.act(from, |process| process.xcast(job, Tag::DAEMON_COMMAND, "go".into())).unwrap();
        assert_eq!(receivers(&mut launch, Tag::DAEMON_COMMAND, "go"), launch.names(job));
    }
}

#[test]
fn the_mode_follows_the_daemons_and_never_changes_who_receives() {
    let launch = Launch::new(ModeRule::default(), 3, [&[1; 20], &[2]], 0);
    assert!(launch.processes.values().all(|process| process.mode() == Mode::Linear));
    for mode in MODES {
        let mut launch = Launch::small(mode, 0);
        launch.act(B.process(0), |p| p.xcast(A, Tag::DAEMON_COMMAND, "go".into())).unwrap();
        assert_eq!(receivers(&mut launch, Tag::DAEMON_COMMAND, "go"), launch.names(A));
    }
}

#[test]
fn a_dead_relay_cuts_off_nobody_and_the_sender_learns_when_all_have_it() {
    let (mut launch, relay) = (Launch::small(Mode::Radix(2), 0), DAEMONS.process(1));
    launch.network.stalled.insert(relay);
    launch.xcast(TOOL, A, "news");
    launch.act(TOOL, Process::flush);
    assert_eq!(receivers(&mut launch, TAG, "news"), [0, 4, 5].map(|vpid| A.process(vpid)));
    assert!(!launch.processes[&TOOL].is_acknowledged());
    launch.kill(relay);
    assert_eq!(receivers(&mut launch, TAG, "news"), [1, 2, 3].map(|vpid| A.process(vpid)));
    assert!(launch.processes[&TOOL].is_acknowledged());
}

#[test]
fn a_daemon_has_forwarded_a_command_before_it_can_act_on_it() {
    let (mut launch, relay) = (Launch::small(Mode::Chain, 0), DAEMONS.process(1));
    launch.xcast(TOOL, DAEMONS, "exit");
    while launch.received(relay, TAG).is_empty() {
        launch.step().unwrap();
    }
    launch.network.stalled.insert(relay);
    assert_eq!(receivers(&mut launch, TAG, "exit").len(), 6);
}

#[test]
fn racing_xcasts_arrive_in_one_order_everywhere() {
    for (mode, seed) in MODES.into_iter().flat_map(|mode| (0..20).map(move |seed| (mode, seed))) {
        let mut launch = Launch::small(mode, seed);
        for from in [TOOL, A.process(1), A.process(4), DAEMONS.process(6), HEAD] {
            launch.xcast(from, JobId::ANY, "x");
        }
        launch.settle();
        let first = launch.received(B.process(1), TAG);
        assert_eq!(first.len(), 5);
        assert!(launch.names(A).into_iter().all(|name| launch.received(name, TAG) == first));
    }
}

#[test]
fn overlapping_rounds_jobs_and_lists_never_mix() {
    for seed in 0..100 {
        let mut launch = Launch::small(Mode::Radix(2), seed);
        let (a, b) = (launch.names(A), launch.names(B));
        let backwards = Vec::from_iter(a.iter().rev().copied());
        let groups = [
            (Scope::job(A), a.clone()),
            (Scope::job(B), b),
            (Scope::list(a.clone()), a),
            (Scope::list(backwards.clone()), backwards),
        ];
        let mut fences = Vec::new();
        for (index, (scope, names)) in groups.iter().enumerate() {
            for (&name, round) in
                names.iter().flat_map(|name| (0..3).map(move |round| (name, round)))
            {
                let bytes = |name: &Name| vec![index as u8, round, name.vpid as u8];
                let fence = launch.enter(name, scope, FenceKind::Allgather, &bytes(&name));
                fences.push((name, fence, Vec::from_iter(names.iter().map(bytes))));
                (0..launch.network.draw(4)).for_each(|_| _ = launch.step());
            }
        }
        launch.settle();
        for (name, fence, all) in fences {
            assert_eq!(launch.outcome(name, fence, all.len()), Some(Ok(all)));
        }
    }
}

#[test]
fn a_repeated_arrival_does_not_stand_for_a_missing_one() {
    let mut launch = Launch::new(Mode::Direct, 1, [&[0, 0], &[]], 0);
    let fence = launch.enter(A.process(0), &Scope::job(A), FenceKind::Barrier, &[]);
    let (from, to, packet) = launch.network.next().unwrap();
    (0..2).for_each(|_| launch.network.send(from, to, packet.clone()));
    launch.settle();
    assert_eq!(launch.outcome(A.process(0), fence, 2), None);
}

#[test]
fn a_deadline_fails_everybody_alike_even_in_a_race_with_the_last_arrival() {
    let mut verdicts = std::collections::BTreeSet::new();
    for seed in 0..200 {
        let (mut launch, scope) = (Launch::small(Mode::Radix(2), seed), Scope::job(A));
        let (timer, late, deadline) = (A.process(1), A.process(2), Duration::from_secs(1));
        let mut fences = vec![(
            timer,
            launch.act(timer, |process| {
                let group = process.group(scope.clone(), 0).unwrap();
                process.enter(group, FenceKind::Barrier.into(), &[], Some(deadline)).unwrap()
            }),
        )];
        for name in [0, 3, 4, 5].map(|vpid| A.process(vpid)) {
            fences.push((name, launch.enter(name, &scope, FenceKind::Barrier, &[])));
        }
        launch.settle();
        launch.act(timer, |process| process.handle_time(deadline));
        (0..seed % 4 * (seed % 7)).for_each(|_| _ = launch.step());
        fences.push((late, launch.enter(late, &scope, FenceKind::Barrier, &[])));
        launch.settle();
        let outcomes = Vec::from_iter(
            fences.into_iter().map(|(name, id)| launch.outcome(name, id, 0).unwrap()),
        );
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
        verdicts.insert(outcomes[0].clone().map(drop).map_err(|error| error.to_string()));
        assert!(launch.fence(A, FenceKind::Barrier, |_| vec![]).iter().all(Result::is_ok));
    }
    assert!(
        verdicts.into_iter().eq([Ok(()), Err("timed out waiting for process 2 of job 1".into())])
    );
}

#[test]
fn allgather_is_framed_in_vpid_order_and_member_0_hears_from_its_daemon_alone() {
    let bytes = |name: Name| noise(name.vpid.into(), [0, 1, 300_000][name.vpid as usize % 3]);
    for seed in 0..10 {
        let mut launch = Launch::small(Mode::Binomial, seed);
        let all = Ok(Vec::from_iter(launch.names(A).into_iter().map(bytes)));
        assert!(launch.fence(A, FenceKind::Allgather, bytes).iter().all(|outcome| *outcome == all));
        assert!(launch.traffic.iter().all(|packet| packet.1 != A.process(0) || packet.0 == HEAD));
    }
}

#[test]
fn a_missing_attribute_is_not_an_empty_one_and_setting_again_grows_nothing() {
    let (mut launch, owner) = (Launch::small(Mode::Linear, 0), B.process(2));
    let mut modex = |pairs: &[(&str, &str)]| {
        launch.traffic.clear();
        for (key, value) in pairs.iter() {
            launch.act(owner, |p| p.set_attribute(key, value.as_bytes()));
        }
        launch.fence(B, FenceKind::Modex, |_| vec![]);
        let stored = ["empty", "key", "none"]
            .map(|key| launch.processes[&B.process(0)].attribute(owner, key));
        (stored, launch.traffic.iter().map(|packet| packet.2).sum::<usize>())
    };
    let (stored, bytes) = modex(&[("empty", ""), ("key", "one")]);
    assert_eq!(stored, [Some("".into()), Some("one".into()), None]);
    assert_eq!(
        modex(&[("key", "two"), ("key", "six")]),
        ([Some("".into()), Some("six".into()), None], bytes)
    );
    // This takes a shared reference, so it cannot make a record.
    assert_eq!(launch.processes[&owner].attribute(A.process(77), "key"), None);
}

#[test]
fn a_length_from_a_peer_is_checked_before_anything_is_allocated() {
    let mut launch = Launch::new(Mode::Linear, 2, [&[0], &[1]], 0);
    launch.xcast(HEAD, A, vec![0; 300_000]);
    launch.network.stalled.insert(DAEMONS.process(1));
    let (from, to, Transmit { mut head, body, .. }) = launch.network.next().unwrap();
    *head.iter_mut().find(|word| **word == 300_000).unwrap() = 1 << 60;
    launch.act(to, |process| process.handle_packet(from, head, body));
    assert_eq!(launch.processes[&to].check(), Err(GroupError::TooLong { bytes: 1 << 60 }));
}

/// A misspelt mode is tested with the routing, in the core.
#[test]
fn one_daemon_is_a_tree_too_and_purge_frees_its_values() {
    let (mut launch, own) = (Launch::new(Mode::Binomial, 1, [&[0], &[]], 0), A.process(0));
    launch.act(own, |process| process.set_attribute("key", b"value"));
    assert_eq!(launch.processes[&own].attribute(own, "key"), None, "it is only staged");
    launch.fence(A, FenceKind::Modex, |_| vec![]);
    let value = launch.processes[&own].attribute(own, "key").unwrap();
    assert!(!value.is_unique());
    launch.act(own, Process::purge);
    assert!(value.is_unique());
    launch.fence(A, FenceKind::Modex, |_| vec![]);
    assert_eq!(launch.processes[&own].attribute(own, "key"), None);
}
