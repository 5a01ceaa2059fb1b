//! The rings' own source, on loom's atomics, through the interleavings and stale values that its
//! orderings allow.

#[path = "../src/rings/ring.rs"]
mod ring;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic;
use loom::thread;

use crate::ring::{Doorbell, Ring};

fn ring<const DEPTH: usize>() -> Ring<1, DEPTH> {
    let entries = std::array::from_fn(|_| Default::default());
    Ring { tail: Default::default(), alarm: Default::default(), entries }
}

fn await_entry<const DEPTH: usize>(ring: &Ring<1, DEPTH>, index: u32) -> u64 {
    while ring.count_from(index) == 0 {
        thread::yield_now();
    }
    ring.read(index)[0]
}

/// Loom fails the test if two uses of an arena's cell are not ordered.
#[test]
fn entries_and_their_bytes_pass_both_ways_through_a_turn_of_the_rings() {
    const COUNT: u32 = 3;
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(|| {
        let shared = loom::sync::Arc::new((ring::<2>(), ring::<2>(), [0, 0].map(UnsafeCell::new)));
        let theirs = shared.clone();
        let service = thread::spawn(move || {
            let (commands, replies, arena) = &*theirs;
            for index in 0..COUNT {
                assert_eq!(await_entry(commands, index), 10 + u64::from(index));
                // SAFETY: Loom checks it.
                arena[index as usize % 2].with_mut(|bytes| unsafe { *bytes += 100 });
                replies.write(index, [20 + u64::from(index)]);
                replies.publish(index + 1);
            }
        });
        let (commands, replies, arena) = &*shared;
        for index in 0..COUNT + 2 {
            let bytes = &arena[index as usize % 2];
            if let Some(oldest) = index.checked_sub(2) {
                assert_eq!(await_entry(replies, oldest), 20 + u64::from(oldest));
                // SAFETY: Loom checks it.
                assert_eq!(bytes.with(|bytes| unsafe { *bytes }), 100 + oldest);
            }
            if index < COUNT {
                // SAFETY: Loom checks it.
                bytes.with_mut(|bytes| unsafe { *bytes = index });
                commands.write(index, [10 + u64::from(index)]);
                commands.publish(index + 1);
            }
        }
        service.join().unwrap();
    });
}

#[test]
fn a_client_that_misses_its_replies_is_woken() {
    loom::model(|| {
        let replies = Arc::new(ring::<2>());
        let theirs = replies.clone();
        let service = thread::spawn(move || {
            [1, 2].map(|tail| {
                theirs.publish(tail);
                theirs.has_passed_alarm(tail - 1, tail)
            })
        });
        replies.set_alarm(2);
        let would_sleep = replies.count_from(0) < 2;
        let [is_woken_early, is_woken] = service.join().unwrap();
        assert!(!is_woken_early && (is_woken || !would_sleep));
    });
}

#[test]
fn a_service_that_misses_a_command_is_woken() {
    loom::model(|| {
        let shared = Arc::new((Doorbell::default(), [ring::<1>(), ring::<1>()]));
        let clients = [0, 1].map(|index| {
            let shared = shared.clone();
            thread::spawn(move || {
                shared.1[index].publish(1);
                shared.0.press()
            })
        });
        shared.0.arm();
        let has_missed = shared.1.iter().any(|commands| commands.count_from(0) == 0);
        let wakes = clients.map(|client| client.join().unwrap());
        assert!(wakes.contains(&true) || !has_missed);
    });
}
