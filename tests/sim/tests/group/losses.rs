//! A loss at every step of every protocol.

use gabion_core::group::Event;

use super::program::Simulation;
use super::*;

const TREES: [Mode; 5] = [Mode::Direct, Mode::Linear, Mode::Chain, Mode::Binomial, Mode::Radix(2)];

/// Returns three pieces.
fn long() -> Bytes {
    vec![1; (512 << 10) + 9].into()
}

/// Runs `case`, and names it if it fails.
fn named(name: std::fmt::Arguments<'_>, case: impl FnOnce() -> bool) -> bool {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(case));
    outcome.unwrap_or_else(|_| panic!("{name}"))
}

#[test]
fn any_process_may_die_at_any_step() {
    let (long, relay, host) = (long(), DAEMONS.process(1), DAEMONS.process(5));
    for (mode, victim) in TREES.into_iter().flat_map(|mode| {
        [HEAD, relay, host, A.process(2), A.process(3), TOOL].map(|victim| (mode, victim))
    }) {
        let survives = |seed: &u64| {
            named(format_args!("{mode}, {victim} dies, seed and step {seed}"), || {
                let mut run = Simulation::start(mode, *seed, &long);
                let has_more = run.go(*seed as usize);
                run.launch.kill(victim);
                run.check(&[victim]);
                has_more
            })
        };
        assert!((0..).take_while(survives).count() > 250);
    }
}

#[test]
fn several_may_die_while_the_tree_is_being_mended() {
    let long = long();
    for seed in 0..3000 {
        named(format_args!("seed {seed}"), || {
            let (mut run, mut killed) =
                (Simulation::start(TREES[seed as usize % 5], seed, &long), vec![]);
            for pause in [350, 12, 12] {
                let (steps, pick) = (run.launch.network.draw(pause), run.launch.network.draw(60));
                run.go(steps);
                let victim = match pick as u32 {
                    0 => HEAD,
                    pick @ ..48 => DAEMONS.process(1 + pick % 6),
                    pick => A.process(pick % 6),
                };
                run.launch.kill(victim);
                killed.push(victim);
            }
            run.check(&killed);
            true
        });
    }
}

#[test]
fn an_abort_gets_last_words_past_a_stuck_relay_in_order() {
    for seed in 0..200 {
        let mut launch = Launch::small(Mode::Chain, seed);
        let fence = launch.enter(A.process(4), &Scope::job(A), FenceKind::Barrier, &[]);
        launch.xcast(TOOL, A, "before");
        (0..seed % 20).for_each(|_| _ = launch.step());
        launch.network.stalled.insert(DAEMONS.process(1));
        launch.act(TOOL, Process::abort);
        launch.xcast(TOOL, A, "after");
        launch.settle();
        let aborted = Err(GroupError::Aborted { name: TOOL });
        assert_eq!(launch.outcome(A.process(4), fence, 6), Some(aborted));
        for name in launch.names(A) {
            assert_eq!(
                launch.received(name, TAG),
                [(TOOL, "before".into()), (TOOL, "after".into())]
            );
        }
        launch.network.stalled.clear();
        launch.act(TOOL, Process::flush);
        launch.settle();
        assert!(launch.processes[&TOOL].is_acknowledged());
        assert!(launch.names(A).into_iter().all(|name| launch.received(name, TAG).is_empty()));
    }
}

#[test]
fn a_member_that_overtakes_its_daemon_in_an_abort_does_not_end_it() {
    for seed in 0..20 {
        let (mut launch, daemon) = (Launch::small(Mode::Radix(2), seed), DAEMONS.process(3));
        launch.network.stalled.insert(daemon);
        launch.xcast(HEAD, A, "last words");
        launch.act(HEAD, Process::flush);
        launch.act(HEAD, Process::abort);
        launch.settle();
        launch.network.stalled.clear();
        launch.settle();
        assert_eq!(launch.processes[&daemon].check(), Ok(()));
    }
}

#[test]
fn the_head_does_not_wait_for_a_member_that_left_just_before_an_abort() {
    let (mut launch, leaver) = (Launch::small(Mode::Radix(2), 0), A.process(1));
    let pair = Scope::list([HEAD, leaver]);
    launch.enter(leaver, &pair, FenceKind::Barrier, &[]);
    launch.settle();
    // Its daemon gives it up, so it misses a checkpoint and then gets a later entry.
    launch.network.stalled.extend([HEAD, DAEMONS.process(6)]);
    launch.act(leaver, Process::leave);
    launch.settle();
    launch.act(HEAD, |head| head.handle_loss(B.process(0)));
    launch.enter(HEAD, &pair, FenceKind::Barrier, &[]);
    launch.network.stalled.remove(&HEAD);
    launch.settle();
    launch.act(HEAD, Process::abort);
    launch.network.stalled.clear();
    launch.settle();
    let mut events = std::iter::from_fn(|| launch.act(HEAD, Process::poll_event));
    assert!(events.any(|event| event == Event::Left(leaver)));
}

#[test]
fn only_a_daemon_that_has_left_can_depart_again() {
    let (mut launch, member, daemon) =
        (Launch::small(Mode::Linear, 0), A.process(1), DAEMONS.process(1));
    for name in [member, daemon] {
        launch.act(name, Process::leave);
        launch.settle();
        (0..2).for_each(|_| launch.act(HEAD, |head| head.handle_loss(name)));
    }
    let events = Vec::from_iter(std::iter::from_fn(|| launch.act(HEAD, Process::poll_event)));
    assert_eq!(events, [Event::Left(member), Event::Left(daemon), Event::Lost(daemon)]);
}

#[test]
fn a_process_that_has_ended_says_so_to_whoever_calls() {
    let (mut launch, name) = (Launch::small(Mode::Linear, 0), DAEMONS.process(5));
    launch.network.stalled.insert(HEAD);
    launch.kill(name);
    launch.act(B.process(0), |process| process.fetch(A.process(3), None)).unwrap();
    assert!((0..100).any(|_| launch.step().is_none()), "the dead talk to each other for ever");
    assert!(launch.traffic.contains(&(name, B.process(0), 0)));
}

#[test]
fn nothing_is_delivered_from_a_process_after_the_news_of_its_loss() {
    let mut launch = Launch::small(Mode::Linear, 0);
    launch.xcast(TOOL, A, "too late");
    launch.act(HEAD, |head| head.handle_loss(TOOL));
    launch.settle();
    assert_eq!(launch.received(A.process(0), TAG), []);
}
