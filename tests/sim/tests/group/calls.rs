//! What each call of a process answers at the edges of its contract.

use std::time::Duration;

use gabion_core::driver::group::Frames;
use gabion_core::group::{Contributions, MAX_OPEN_FENCES, Purpose};

use super::*;

#[test]
fn a_roster_takes_only_new_jobs_on_its_own_nodes() {
    let mut roster = Roster::new(u16::MAX, 2);
    let job = roster.add_job(1, vec![DaemonIndex(1)]).unwrap();
    for (number, nodes) in [(0, &[0][..]), (1, &[0]), (u16::MAX - 1, &[0]), (2, &[]), (2, &[0, 2])]
    {
        let refusal = roster.add_job(number, nodes.iter().copied().map(DaemonIndex).collect());
        assert_eq!(refusal, Err(GroupError::BadJob { job: JobId::new(u16::MAX, number) }));
    }
    assert!(roster.jobs().eq([job]));
    assert_eq!(roster.node_of(roster.daemon(DaemonIndex(2))), None);
}

#[test]
fn a_process_is_on_the_roster_or_is_a_tool() {
    let roster = Launch::small(Mode::Linear, 0).roster;
    for name in [A.process(6), DAEMONS.process(7), JobId::new(9, 0).process(0), Name::ANY] {
        let refusal = Process::new(name, roster.clone(), ModeRule::default()).err();
        assert_eq!(refusal, Some(GroupError::UnknownProcess { name }));
    }
}

#[test]
fn a_group_names_each_participant_once_and_includes_the_caller() {
    let (mut launch, own, stranger) = (Launch::small(Mode::Linear, 0), A.process(0), A.process(9));
    for (scope, error) in [
        (Scope::job(TOOL.job), GroupError::UnknownJob { job: TOOL.job }),
        (Scope::job(B), GroupError::Outsider { name: own }),
        (Scope::list([own, own]), GroupError::Repeated { name: own }),
        (Scope::list([own, stranger]), GroupError::UnknownProcess { name: stranger }),
    ] {
        assert_eq!(launch.act(own, |process| process.group(scope, 0)), Err(error));
    }
    assert!(Scope::job(A) != Scope::job(B) && Scope::list([own]) != Scope::list([stranger]));
}

#[test]
fn a_tool_cannot_listen_and_a_process_that_has_left_cannot_speak() {
    let (mut launch, own) = (Launch::small(Mode::Linear, 0), A.process(0));
    let unknown = Err(GroupError::UnknownProcess { name: TOOL });
    assert_eq!(launch.act(TOOL, Process::commit), unknown);
    assert_eq!(launch.act(TOOL, |tool| tool.poll_message(own, TAG).map(drop)), unknown);
    let reserved = launch.act(own, |process| process.xcast(A, Tag(14), Bytes::new()));
    assert_eq!(reserved, Err(GroupError::ReservedTag { tag: Tag(14) }));
    launch.act(own, Process::leave);
    let late = launch.act(own, |process| process.xcast(A, TAG, Bytes::new()));
    assert_eq!(late, Err(GroupError::Left { name: own }));
}

#[test]
fn a_receive_fails_once_no_sender_that_it_names_is_left() {
    let (mut launch, [own, first, second]) =
        (Launch::small(Mode::Linear, 0), [0, 1, 2].map(|vpid| B.process(vpid)));
    let (any, stranger) = (B.process(Name::ANY_VPID), B.process(3));
    let poll = |launch: &mut Launch, from| {
        launch.act(own, |process| process.poll_message(from, TAG).map(|got| got.is_some()))
    };
    assert_eq!(poll(&mut launch, stranger), Err(GroupError::UnknownProcess { name: stranger }));
    assert_eq!(poll(&mut launch, TOOL), Ok(false));
    launch.kill(A.process(0));
    launch.act(first, Process::leave);
    launch.settle();
    assert_eq!(poll(&mut launch, first), Err(GroupError::Left { name: first }));
    assert_eq!([second, any].map(|from| poll(&mut launch, from)), [Ok(false); 2]);
    launch.kill(second);
    launch.settle();
    let lost = Err(GroupError::Lost { name: second });
    assert_eq!(
        [Name::ANY, Name::ANY, any].map(|from| poll(&mut launch, from)),
        [lost, Ok(false), lost]
    );
    launch.xcast(own, B, "to itself");
    assert_eq!(poll(&mut launch, any), Ok(false));
}

#[test]
fn the_last_of_a_job_does_not_wait_for_the_others() {
    let (mut launch, name) = (Launch::new(Mode::Linear, 1, [&[0; 4], &[]], 0), A.process(3));
    (1..4).for_each(|vpid| {
        launch.act(A.process(vpid), Process::leave);
        launch.settle();
    });
    let last = launch.act(A.process(0), |own| own.poll_message(A.process(Name::ANY_VPID), TAG));
    assert_eq!(last, Err(GroupError::Left { name }));
}

#[test]
fn a_group_runs_only_so_far_ahead_of_its_oldest_fence() {
    let (mut launch, scope) = (Launch::new(Mode::Linear, 1, [&[0, 0], &[]], 0), Scope::job(A));
    let enter = |launch: &mut Launch, vpid| {
        launch.act(A.process(vpid), |process| {
            let group = process.group(scope.clone(), 0)?;
            process.enter(group, FenceKind::Barrier.into(), &[], None).map(drop)
        })
    };
    (0..MAX_OPEN_FENCES).for_each(|_| enter(&mut launch, 0).unwrap());
    assert_eq!(enter(&mut launch, 0), Err(GroupError::TooManyFences));
    enter(&mut launch, 1).unwrap();
    launch.settle();
    assert_eq!(
        [0, 0].map(|vpid| enter(&mut launch, vpid)),
        [Ok(()), Err(GroupError::TooManyFences)]
    );
}

#[test]
fn participants_that_mean_different_things_are_both_named() {
    let (mut launch, names) = (Launch::small(Mode::Chain, 0), [A.process(3), A.process(4)]);
    let purposes =
        [Purpose { kind: FenceKind::Gather, call: 7, object: 9 }, FenceKind::Modex.into()];
    let fences = [0, 1].map(|index| {
        launch.act(names[index], |process| {
            let group = process.group(Scope::list(names), 0).unwrap();
            process.enter(group, purposes[index], &[], None).unwrap()
        })
    });
    launch.settle();
    let error = GroupError::Mismatch { names, purposes };
    assert_eq!(
        [0, 1].map(|at| launch.outcome(names[at], fences[at], 2)),
        [0; 2].map(|_| Some(Err(error)))
    );
    let text = "process 4 of job 1 is in a modex, while process 3 of job 1 is in a gather";
    assert_eq!(error.to_string(), text);
}

#[test]
fn a_forgotten_fence_keeps_no_outcome_but_a_modex_still_stores() {
    let (mut launch, [own, other]) = (Launch::small(Mode::Linear, 0), [A.process(0), A.process(1)]);
    launch.act(other, |process| process.set_attribute("key", b"value"));
    for (kind, is_early) in
        [(FenceKind::Allgather, true), (FenceKind::Allgather, false), (FenceKind::Modex, true)]
    {
        let fences =
            [own, other].map(|name| launch.enter(name, &Scope::list([own, other]), kind, b"x"));
        (!is_early).then(|| launch.settle());
        launch.act(own, |process| process.forget(fences[0]));
        launch.settle();
        assert_eq!(launch.outcome(own, fences[0], 2), None);
        assert!(launch.outcome(other, fences[1], 2).is_some());
    }
    assert_eq!(launch.processes[&own].attribute(other, "key").unwrap(), "value");
}

#[test]
fn each_deadline_strikes_at_its_time_and_not_before() {
    let (mut launch, own) = (Launch::new(Mode::Linear, 1, [&[0, 0], &[]], 0), A.process(0));
    let fences = [2, 4].map(|at| {
        launch.act(own, |process| {
            let (group, deadline) = (process.group(Scope::job(A), 0), Duration::from_secs(at));
            process.enter(group.unwrap(), FenceKind::Barrier.into(), &[], Some(deadline)).unwrap()
        })
    });
    for (now, ended, next) in
        [(1, [false; 2], Some(2)), (2, [true, false], Some(4)), (4, [false, true], None)]
    {
        launch.act(own, |process| process.handle_time(Duration::from_secs(now)));
        launch.settle();
        assert_eq!(fences.map(|fence| launch.outcome(own, fence, 0).is_some()), ended);
        assert_eq!(launch.processes[&own].poll_deadline(), next.map(Duration::from_secs));
    }
}

#[test]
fn a_fetch_from_a_process_that_left_without_a_commit_says_so() {
    let (mut launch, asker, name) = (Launch::small(Mode::Linear, 0), B.process(0), A.process(3));
    let fetches =
        [name, A.process(4)].map(|owner| launch.act(asker, |p| p.fetch(owner, None).unwrap()));
    launch.act(A.process(4), Process::leave);
    launch.settle();
    let outcomes = fetches.map(|fetch| launch.act(asker, |process| process.poll_fetch(fetch)));
    assert_eq!(outcomes, [None, Some(Err(GroupError::Left { name: A.process(4) }))]);
}

#[test]
fn contributions_are_found_by_their_place() {
    let frame = [&1u64.to_le_bytes()[..], &3u64.to_le_bytes(), b"abc"].concat();
    let all = Frames(frame.into()).sorted(2).unwrap();
    assert_eq!([0, 1, 2].map(|index| all.get(index)), [Some(&b""[..]), Some(b"abc"), None]);
    assert!(all.len() == 2 && !all.is_empty() && Contributions::default().is_empty());
}

#[test]
fn a_fetch_stores_nothing_after_its_deadline_or_from_a_process_that_is_lost() {
    let (mut launch, asker, name) = (Launch::small(Mode::Linear, 0), B.process(0), A.process(3));
    launch.act(name, |process| process.set_attribute("key", b"value"));
    launch.act(asker, |process| process.fetch(name, Some(Duration::ZERO))).unwrap();
    launch.act(asker, |process| process.handle_time(Duration::ZERO));
    launch.act(name, Process::commit).unwrap();
    launch.settle();
    // The asker's own daemon does not tell it of the loss.
    launch.network.stalled.insert(DAEMONS.process(4));
    launch.kill(name);
    launch.settle();
    let fetch = launch.act(asker, |process| process.fetch(name, None)).unwrap();
    launch.settle();
    assert_eq!(launch.act(asker, |p| p.poll_fetch(fetch)), Some(Err(GroupError::Lost { name })));
    assert_eq!(launch.processes[&asker].attribute(name, "key"), None);
}

#[test]
fn a_daemon_reports_one_missed_deadline_of_a_fence_and_not_each() {
    let mut launch = Launch::new(Mode::Linear, 2, [&[0, 1, 1], &[]], 0);
    launch.network.stalled.insert(HEAD);
    for name in [A.process(1), A.process(2)] {
        launch.act(name, |process| {
            let group = process.group(Scope::job(A), 0).unwrap();
            process.enter(group, FenceKind::Barrier.into(), &[], Some(Duration::ZERO)).unwrap();
            process.handle_time(Duration::ZERO);
        });
        launch.settle();
    }
    launch.network.stalled.clear();
    launch.settle();
    assert_eq!(launch.traffic.iter().filter(|packet| packet.1 == HEAD).count(), 1);
}

#[test]
fn many_tags_keep_all_of_their_messages() {
    let (mut launch, own) = (Launch::new(Mode::Linear, 1, [&[0], &[]], 0), A.process(0));
    for tag in (100..200).chain(100..200).map(Tag) {
        launch.act(own, |process| process.xcast(A, tag, Bytes::new())).unwrap();
    }
    launch.settle();
    assert!((100..200).all(|tag| launch.received(own, Tag(tag)).len() == 2));
}

#[test]
fn the_members_of_a_daemon_that_has_left_go_on() {
    let mut launch = Launch::small(Mode::Radix(2), 0);
    launch.act(DAEMONS.process(3), Process::leave);
    launch.settle();
    let outcomes = launch.fence(A, FenceKind::Barrier, |_| vec![]);
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
}

#[test]
fn a_driver_may_use_the_top_two_bits_of_a_packet() {
    let mut launch = Launch::small(Mode::Radix(2), 0);
    launch.xcast(HEAD, A, "hello");
    while let Some((from, to, Transmit { mut head, body, .. })) = launch.network.next() {
        assert_eq!(head[0] >> 62, 0);
        head[0] |= 0b11 << 62;
        launch.act(to, |process| process.handle_packet(from, head, body));
    }
    assert_eq!(launch.received(A.process(1), TAG), [(HEAD, "hello".into())]);
}
