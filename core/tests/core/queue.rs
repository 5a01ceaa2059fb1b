use std::collections::HashMap;

use gabion_core::driver::io::{FileId, Op, Queue, Request, Target};
use gabion_core::io::{Kind, Statistics, SubfileIndex};
use proptest::prelude::*;
use proptest::sample::Index;

/// Subfiles as plain byte vectors.
#[derive(Debug, Default, PartialEq)]
struct Model {
    subfiles: HashMap<Target, Vec<u8>>,
    answers: HashMap<u32, Vec<u8>>,
}

impl Model {
    fn apply(&mut self, request: &Request) {
        let file = self.subfiles.entry(request.target()).or_default();
        let mut answer = Vec::new();
        match request.op() {
            Op::Read { offset, bytes } => {
                answer.extend((offset..offset + bytes).map(|i| file.get(i as usize).unwrap_or(&0)));
            }
            Op::Write { offset, bytes } => {
                let range = offset as usize..(offset + bytes) as usize;
                file.resize(file.len().max(range.end), 0);
                file[range].fill(request.id() as u8 + 1);
            }
            Op::Truncate { bytes } => file.resize(bytes as usize, 0),
            Op::Size => answer.extend(file.len().to_le_bytes()),
            _ => answer.clone_from(file),
        }
        assert!(self.answers.insert(request.id(), answer).is_none(), "served twice");
    }
}

fn request(id: u32, subfile: u32, op: Op) -> Request {
    let target = Target { file: FileId(subfile / 2), subfile: SubfileIndex(subfile % 2) };
    Request::new(id, target, op).unwrap()
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        12 => (0..64u64, 1..12u64).prop_map(|(offset, bytes)| Op::Read { offset, bytes }),
        12 => (0..64u64, 1..12u64).prop_map(|(offset, bytes)| Op::Write { offset, bytes }),
        6 => (0..3u64, 1..3u64).prop_map(|(offset, bytes)| Op::Read { offset, bytes }),
        6 => (0..3u64, 1..3u64).prop_map(|(offset, bytes)| Op::Write { offset, bytes }),
        1 => (0..64u64).prop_map(|bytes| Op::Truncate { bytes }),
        1 => prop_oneof![Just(Op::Size), Just(Op::Sync)],
    ]
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn any_schedule_gives_the_serial_result_and_holds_back_only_conflicts(
        ops in prop::collection::vec((0..3u32, op()), 1..200),
        choices in prop::collection::vec((0..7u8, any::<Index>()), 0..800),
    ) {
        let requests: Vec<_> =
            (0..).zip(ops).map(|(id, (file, op))| request(id, file, op)).collect();
        let (mut serial, mut scheduled) = (Model::default(), Model::default());
        for request in requests.iter() { serial.apply(request); }

        let mut queue = Queue::<u32, 48>::new();
        let (mut arrived, mut unfinished, mut running) = (0, Vec::<Request>::new(), Vec::new());
        // The random choices are followed by enough fair ones to finish, unless a request starves.
        let random = choices.iter().map(|(action, index)| (*action, index.index(1000)));
        for (action, pick) in random.chain([(0, 0), (3, 0), (6, 0)].repeat(requests.len())) {
            match (action, requests.get(arrived)) {
                (0..=2, Some(&next)) => match queue.handle_request(next, next.id(), 0) {
                    Ok(()) => (arrived, ()) = (arrived + 1, unfinished.push(next)),
                    Err(id) => prop_assert_eq!((id, unfinished.len()), (next.id(), 48)),
                },
                (3..=5, _) => {
                    let free = |&(i, r): &(usize, &Request)| {
                        !unfinished[..i].iter().any(|earlier| earlier.conflicts_with(r))
                    };
                    let free: Vec<_> = unfinished.iter().enumerate().filter(free).collect();
                    let last = running.last().map(gabion_core::driver::io::Ticket::request);
                    let merged = last.and_then(|last| queue.poll_adjacent(&last, 0));
                    match merged.or_else(|| queue.poll_ready(0)) {
                        Some((ticket, id)) => {
                            prop_assert!(free.iter().any(|(_, request)| request.id() == id));
                            running.push(ticket);
                        }
                        None => {
                            prop_assert!(free.len() == running.len() && !queue.has_candidates());
                        }
                    }
                }
                (6, _) if !running.is_empty() => {
                    let ticket = running.swap_remove(pick % running.len());
                    scheduled.apply(&ticket.request());
                    unfinished.retain(|request| *request != ticket.request());
                    queue.handle_done(ticket, 0);
                }
                _ => {}
            }
            prop_assert_eq!(
                (queue.len(), queue.is_empty()),
                (unfinished.len(), unfinished.is_empty())
            );
        }
        prop_assert!(queue.is_empty());
        prop_assert_eq!(scheduled, serial);
    }
}

#[test]
fn the_overlap_rule_looks_at_subfile_range_and_kind() {
    let (read, write) = (Op::Read { offset: 4, bytes: 4 }, Op::Write { offset: 7, bytes: 2 });
    let conflict = |a, subfile, b| request(0, 0, a).conflicts_with(&request(1, subfile, b));
    assert!(conflict(read, 0, write) && conflict(write, 0, write));
    assert!(!conflict(read, 0, read));
    assert!(!conflict(read, 0, Op::Write { offset: 8, bytes: 1 }));
    for op in [write, Op::Size, Op::Sync, Op::Truncate { bytes: 100 }] {
        assert!(conflict(read, 0, op));
        assert!(!conflict(write, 1, op), "another subfile of the same set");
        assert!(!conflict(write, 2, op), "the same subfile of another set");
    }
}

#[test]
fn statistics_count_kinds_and_times() {
    let mut queue = Queue::<(), 4>::new();
    queue.handle_request(request(0, 0, Op::Write { offset: 0, bytes: 10 }), (), 100).unwrap();
    queue.handle_request(request(1, 0, Op::Sync), (), 110).unwrap();
    for (start_ns, end_ns) in [(130, 200), (210, 500)] {
        let (ticket, ()) = queue.poll_ready(start_ns).unwrap();
        queue.handle_done(ticket, end_ns);
    }
    let seen = queue.statistics();
    assert_eq!(
        [Kind::Write, Kind::Sync, Kind::Read].map(|kind| seen.request_count(kind)),
        [1, 1, 0]
    );
    assert_eq!((seen.bytes(Kind::Write), seen.longest_queue()), (10, 2));
    assert_eq!((seen.queued_ns(), seen.service_ns()), (30 + 100, 70 + 290));
    assert_eq!(Statistics::from_bytes(&seen.to_bytes()), seen);
}

#[test]
fn only_a_transfer_that_continues_the_last_joins_its_call() {
    let write = |offset| Op::Write { offset, bytes: 3 };
    for (first, subfile, next, joins) in [
        (write(4), 0, write(7), true),
        (write(4), 0, write(8), false),
        (write(4), 1, write(7), false),
        (write(4), 0, Op::Read { offset: 7, bytes: 3 }, false),
        (Op::Size, 0, Op::Size, false),
    ] {
        let (first, next) = (request(0, 0, first), request(1, subfile, next));
        let mut queue = Queue::<(), 4>::new();
        for one in [first, next] {
            queue.handle_request(one, (), 0).unwrap();
        }
        assert!(queue.poll_ready(0).is_some() && queue.has_candidates());
        assert_eq!(
            (next.continues(&first), queue.poll_adjacent(&first, 0).is_some()),
            (joins, joins)
        );
    }
}

/// Rescanning this queue for each request would take billions of steps.
#[test]
fn a_full_queue_of_requests_on_one_range_drains_in_order() {
    const COUNT: u32 = 65_536;
    let drain = || {
        let mut queue = Box::new(Queue::<u32, { COUNT as usize }>::new());
        for id in 0..COUNT {
            queue.handle_request(request(id, 0, Op::Write { offset: 0, bytes: 9 }), id, 0).unwrap();
        }
        for expected in 0..COUNT {
            let (ticket, id) = queue.poll_ready(0).unwrap();
            assert!(id == expected && queue.poll_ready(0).is_none());
            queue.handle_done(ticket, 0);
        }
    };
    std::thread::Builder::new().stack_size(256 << 20).spawn(drain).unwrap().join().unwrap();
}
