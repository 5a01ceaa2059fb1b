//! What a launch holds in memory, and how many packets it spends.

use super::*;

fn pair() -> (Launch, [Name; 2]) {
    (Launch::new(Mode::Linear, 2, [&[0], &[1]], 0), [A.process(0), B.process(0)])
}

#[test]
fn a_sender_stops_after_1024_short_messages() {
    let (mut launch, [sender, _]) = pair();
    let sent = (0..2000).position(|_| {
        launch.xcast(sender, B, "x");
        !launch.processes[&sender].is_sent()
    });
    assert_eq!(sent, Some(1024));
}

#[test]
fn the_head_asks_for_acknowledgements_after_256_entries_or_a_mebibyte() {
    for (len, count) in [(1, 256), (128 << 10, 8)] {
        let (mut launch, [sender, _]) = pair();
        for index in 1..=2 * count {
            launch.xcast(sender, B, vec![0; len]);
            launch.settle();
            assert_eq!(launch.processes[&sender].is_acknowledged(), index % count == 0);
        }
    }
}

#[test]
fn lists_and_results_of_fences_count_towards_that_mebibyte() {
    // The message has 1 byte, the frame's header 16, and the list 8 in each of four pieces.
    for (len, is_due) in [((1 << 20) - 50, false), ((1 << 20) - 49, true)] {
        let (mut launch, [sender, _]) = pair();
        launch.xcast(sender, B, "x");
        launch.enter(sender, &Scope::list([sender]), FenceKind::Allgather, &vec![0; len]);
        launch.settle();
        assert_eq!(launch.processes[&sender].is_acknowledged(), is_due);
    }
}

#[test]
fn a_flush_costs_no_packet_if_all_is_acknowledged() {
    let (mut launch, [sender, _]) = pair();
    launch.act(sender, Process::flush);
    assert_eq!(launch.step(), None);
}

#[test]
fn nobody_keeps_a_message_that_is_acknowledged_and_read() {
    let (mut launch, bytes) = (Launch::small(Mode::Radix(2), 0), Bytes::from(vec![7; 9]));
    launch.act(A.process(1), Process::leave);
    launch.xcast(B.process(0), A, bytes.clone());
    launch.act(B.process(0), Process::flush);
    launch.settle();
    launch.names(A).into_iter().for_each(|name| _ = launch.received(name, TAG));
    assert!(bytes.is_unique());
}

#[test]
fn a_message_is_cut_only_if_somebody_relays_it() {
    for (mode, nodes, sender, count) in [
        (Mode::Direct, [0, 1], A.process(0), 1),
        (Mode::Linear, [0, 0], A.process(0), 1),
        (Mode::Linear, [0, 1], A.process(0), 2),
        (Mode::Direct, [1, 0], A.process(0), 2),
    ] {
        let mut launch = Launch::new(mode, 2, [&nodes[..1], &nodes[1..]], 0);
        launch.xcast(sender, B, vec![0; 300_000]);
        launch.settle();
        assert_eq!(launch.traffic.iter().filter(|packet| packet.0 == sender).count(), count);
    }
}

#[test]
fn a_member_is_sent_neither_its_own_bytes_nor_those_of_other_jobs() {
    let (mut launch, [sender, other]) = pair();
    launch.xcast(sender, A, "own");
    launch.settle();
    let lengths = |to| Vec::from_iter(launch.traffic.iter().filter(|p| p.1 == to).map(|p| p.2));
    assert_eq!([sender, other].map(lengths), [vec![0], vec![]]);
}

#[test]
fn a_long_messages_buffer_serves_the_next_until_64_short_ones_have_passed() {
    let (mut launch, [sender, receiver]) = pair();
    let mut pass = |len| {
        launch.xcast(sender, B, vec![1; len]);
        launch.settle();
        launch.received(receiver, TAG).remove(0).1
    };
    (0..9).for_each(|_| _ = pass(1));
    drop(pass(900_000));
    drop(pass(450_000));
    let long = pass(600_000);
    assert_eq!((0..99).position(|_| pass(1).len() == 1 && long.is_unique()), Some(64));
    assert_eq!(Vec::from(long).capacity(), 900_000);
}

#[test]
fn a_buffer_is_not_reused_while_it_is_read_or_for_a_much_shorter_message() {
    let (mut launch, [sender, receiver]) = pair();
    launch.xcast(sender, B, vec![1; 700_000]);
    launch.settle();
    let held = launch.received(receiver, TAG);
    launch.xcast(sender, B, vec![2; 700_000]);
    while launch.step() != Some(receiver) {}
    drop(held);
    launch.settle();
    assert!(launch.received(receiver, TAG) == [(sender, vec![2; 700_000].into())]);
    launch.xcast(sender, B, vec![3; 300_000]);
    launch.settle();
    let (_, short) = launch.received(receiver, TAG).remove(0);
    launch.act(receiver, Process::purge);
    assert_eq!(Vec::from(short).capacity(), 300_000);
}

/// Returns the length of all that a process holds, written out.
fn weight(launch: &Launch, name: Name) -> usize {
    format!("{:?}", launch.processes[&name]).len()
}

#[test]
fn new_tags_and_long_fences_leave_nothing_behind() {
    let ((mut launch, [own, _]), mut weights) = (pair(), Vec::new());
    for round in 0..140 {
        launch.act(own, |process| process.xcast(A, Tag(100 + round), Bytes::new())).unwrap();
        launch.fence(A, FenceKind::Allgather, |_| vec![0; 300_000]);
        launch.act(own, Process::flush);
        launch.act(own, Process::purge);
        launch.settle();
        assert_eq!(launch.received(own, Tag(100 + round)).len(), 1);
        weights.push(weight(&launch, own) + weight(&launch, HEAD));
    }
    assert_eq!(weights[110], weights[139]);
}

#[test]
fn half_a_message_is_dropped_when_its_sender_dies() {
    let (mut launch, [sender, receiver]) = pair();
    launch.xcast(sender, B, vec![0; 300_000]);
    launch.step();
    launch.act(HEAD, |head| head.handle_loss(sender));
    launch.settle();
    assert!(launch.received(receiver, TAG).is_empty() && weight(&launch, receiver) < 100_000);
}

#[test]
fn one_checkpoint_serves_two_flushes_and_confirms_nothing_after_it() {
    let (mut launch, [sender, receiver]) = pair();
    launch.xcast(sender, B, "first");
    (0..2).for_each(|_| launch.act(sender, Process::flush));
    launch.xcast(sender, B, "second");
    launch.settle();
    assert_eq!(launch.traffic.iter().filter(|packet| packet.1 == receiver).count(), 3);
    assert!(!launch.processes[&sender].is_acknowledged());
}

#[test]
fn a_process_that_has_left_stores_no_modex() {
    let (mut launch, [own, _]) = pair();
    launch.act(own, |process| process.set_attribute("key", b"value"));
    launch.enter(own, &Scope::job(A), FenceKind::Modex, &[]);
    launch.act(own, Process::leave);
    launch.settle();
    assert_eq!(launch.processes[&own].attribute(own, "key"), None);
}

#[test]
fn the_result_of_a_forgotten_fence_is_never_put_together() {
    let (mut launch, [other, own]) = pair();
    let scope = Scope::list([other, own]);
    launch.enter(other, &scope, FenceKind::Allgather, &vec![0; 300_000]);
    let fence = launch.enter(own, &scope, FenceKind::Allgather, &[]);
    launch.act(own, |process| process.forget(fence));
    while launch.step().is_some() {
        assert!(weight(&launch, own) < 100_000);
    }
}
