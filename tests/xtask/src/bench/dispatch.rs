//! What one request costs in the core's queue, when that is short and when it is long.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use gabion_core::driver::io::{Op, Queue, Request, Target};
use gabion_tests::mix;

use super::{Options, print_head, repeat};

const LENGTHS: [usize; 3] = [16, 1024, 65_536];
const REQUEST_COUNT: u64 = 1 << 21;
const WORKER_COUNT: usize = 4;
/// The queue is built on the stack before it is boxed.
const STACK_BYTES: usize = 256 << 20;

/// A name, and the number of places that requests start at, with the distance between those.
const PATTERNS: [(&str, (u64, u64)); 4] = [
    ("rarely overlapping", (1 << 28, 4096)),
    ("on 1,024 slots", (1024, 4096)),
    ("all on one slot", (1, 4096)),
    ("all overlapping, at 4,096 offsets", (4096, 1)),
];

pub(super) fn run(options: &Options, _: &Path) -> Result<()> {
    print_head("Requests | Nanoseconds with 16 queued | 1,024 | 65,536");
    for (name, places) in PATTERNS {
        let measure = move || LENGTHS.map(|len| cost_ns(len, places));
        let round = || {
            Ok(std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(measure)?
                .join()
                .expect("no panic"))
        };
        let [short, middle, long] = repeat(options, round)?;
        println!("| {name} | {short} | {middle} | {long} |");
    }
    Ok(())
}

/// Keeps `len` reads and writes queued while four workers take them.
fn cost_ns(len: usize, (place_count, step_bytes): (u64, u64)) -> f64 {
    let mut queue = Box::new(Queue::<(), 65_536>::new());
    let mut running = VecDeque::new();
    let started = Instant::now();
    for bits in (0..REQUEST_COUNT).map(mix) {
        let offset = (bits >> 1) % place_count * step_bytes;
        let bytes = 4096;
        let op =
            if bits & 1 == 0 { Op::Read { offset, bytes } } else { Op::Write { offset, bytes } };
        let request = Request::new(0, Target::default(), op).expect("the range is valid");
        queue.handle_request(request, (), 0).expect("the queue has room");
        if queue.len() == len {
            let idle_count = WORKER_COUNT - running.len();
            running.extend(std::iter::from_fn(|| queue.poll_ready(0)).take(idle_count));
            queue.handle_done(running.pop_front().expect("the oldest request is ready").0, 0);
        }
    }
    started.elapsed().as_nanos() as f64 / REQUEST_COUNT as f64
}
