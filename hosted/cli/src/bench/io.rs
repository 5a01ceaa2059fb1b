//! `bench io`: every rank writes its slots of one set once, and reads them back.

use std::ops::DerefMut;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum, value_parser};
use gabion::io::{File, remove};
use gabion::{Error, Rank, Result, World};
use serde_json::{Value, json};

use super::{GOLDEN_STEP, mix, timed};
use crate::invocation::{offloaded, stripes};
use crate::options::{OffloadArguments, RankArguments, StripeArguments};
use crate::values::size;

const IDLE_TIME: Duration = Duration::from_secs(2);
const PAGE_BYTES: usize = 4096;
const MAX_SLOT_COUNT: u64 = 1 << 28;
/// The most bytes of one rank, which holds all of them in memory.
const MAX_RANK_BYTES: u64 = 64 << 30;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Where the scratch set goes
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The pass to time
    #[arg(long, default_value = "write")]
    op: Op,
    /// The bytes in one request
    #[arg(long, value_name = "SIZE", default_value = "4096", value_parser = size)]
    request_size: u64,
    /// The requests of each rank
    #[arg(long, value_name = "N", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    requests: u64,
    /// The requests in one vectored call
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    depth: u64,
    /// Which slots a rank gets, and in which order
    #[arg(long, default_value = "contiguous")]
    pattern: Pattern,
    /// Only hold a set open for two seconds, and report the processor time
    #[arg(long)]
    idle: bool,
    /// Keep the bytes in a buffer that the offload service lends
    #[arg(long)]
    lent: bool,
    /// Keep the bytes in a buffer that starts at a page
    #[arg(long)]
    aligned: bool,
    /// Time each call, and report the median and the 99th percentile
    #[arg(long)]
    latency: bool,
    /// Changes nothing: the figures are always JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    stripes: StripeArguments,
    #[command(flatten)]
    offload: OffloadArguments,
    #[command(flatten)]
    pub(crate) ranks: RankArguments,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Op {
    Write,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Pattern {
    Contiguous,
    Interleaved,
    Random,
}

pub(crate) fn run(world: &World, arguments: &Arguments) -> Result<Value> {
    let Arguments { request_size, requests, depth, op, pattern, .. } = *arguments;
    let bytes = request_size.saturating_mul(requests);
    if !(1..=MAX_RANK_BYTES).contains(&bytes)
        || requests > MAX_SLOT_COUNT / u64::from(world.rank_count())
    {
        return Err(Error::Usage(format!(
            "there can be {MAX_SLOT_COUNT} requests, with 1 to {MAX_RANK_BYTES} bytes on each rank"
        )));
    }
    let options = offloaded(stripes(&arguments.stripes), &arguments.offload);
    let stub = arguments.dir.join(format!("gabion-bench-{}", std::process::id()));
    let (file, opening) = timed(world, || options.create_set(world, &stub))?;
    if arguments.idle {
        return idle(world, file);
    }
    let mut memory: Box<dyn DerefMut<Target = [u8]>> = if arguments.lent {
        Box::new(file.lend_buffer(bytes as usize)?)
    } else {
        Box::new(vec![0; bytes as usize + PAGE_BYTES])
    };
    let start = if arguments.aligned { memory.as_ptr().align_offset(PAGE_BYTES) } else { 0 };
    let data = &mut memory[start..][..bytes as usize];
    let (mut costs, mut call_seconds) = (Vec::new(), Vec::new());
    for pass in [Op::Write, Op::Read] {
        let offsets =
            offsets(world, arguments, if pass == op { pattern } else { Pattern::Contiguous });
        // A read must change every byte, so one that does nothing cannot pass.
        let slots = data.chunks_mut(request_size as usize).zip(&offsets);
        let mask = if pass == Op::Read { 0xff } else { 0 };
        for (slot, &offset) in slots {
            fill(slot, offset, mask);
        }
        let times = (arguments.latency && pass == op).then_some(&mut call_seconds);
        costs
            .push(timed(world, || transfer(&file, pass, data, &offsets, depth as usize, times))?.1);
        let is_right = |(slot, &offset): (&[u8], &u64)| {
            slot.iter().zip(offset..).all(|(&byte, at)| byte == byte_at(at))
        };
        if pass == Op::Read && !data.chunks(request_size as usize).zip(&offsets).all(is_right) {
            return Err(Error::other("the bytes that were read are not those that were written"));
        }
    }
    let ((), closing) = timed(world, || file.close())?;
    let cost = &costs[op as usize];
    world.broadcast(Rank::HEAD, || remove(&stub, &options).map(drop))?;
    let rate = (requests * u64::from(world.rank_count())) as f64 / cost.seconds;
    let mut report = json!({
        "backend": "gabion",
        "op": if op == Op::Write { "write" } else { "read" },
        "ranks": world.rank_count(),
        "request_bytes": request_size,
        "requests": requests,
        "depth": depth,
        "seconds": cost.seconds,
        "open_seconds": opening.seconds,
        "close_seconds": closing.seconds,
        "cpu_seconds": cost.cpu_seconds,
        "ops_per_second": rate,
        "bytes_per_second": rate * request_size as f64,
    });
    if arguments.latency {
        call_seconds.sort_by(f64::total_cmp);
        for (key, percent) in [("median_seconds", 50), ("p99_seconds", 99)] {
            let own = call_seconds[call_seconds.len() * percent / 100];
            report[key] = world.all_reduce(own, f64::max)?.into();
        }
    }
    Ok(report)
}

/// Holds `file` open for a while, and reports what that costs.
fn idle(world: &World, file: File) -> Result<Value> {
    let ((), cost) = timed(world, || {
        std::thread::sleep(IDLE_TIME);
        Ok(())
    })?;
    file.discard()?;
    Ok(json!({"seconds": cost.seconds, "cpu_seconds": cost.cpu_seconds}))
}

/// Returns this rank's offsets, in the order of issue.
fn offsets(world: &World, arguments: &Arguments, pattern: Pattern) -> Vec<u64> {
    let count = arguments.requests;
    let rank_count = u64::from(world.rank_count());
    let slot = |at: u64| {
        if pattern == Pattern::Interleaved { at % count * rank_count + at / count } else { at }
    };
    let mut slots: Vec<u64> = (0..count * rank_count).map(slot).collect();
    if pattern == Pattern::Random {
        for (step, last) in (0u64..).zip((1..slots.len()).rev()) {
            slots.swap(last, (mix(step.wrapping_mul(GOLDEN_STEP)) % (last as u64 + 1)) as usize);
        }
    }
    slots[world.rank().index() * count as usize..][..count as usize]
        .iter()
        .map(|slot| slot * arguments.request_size)
        .collect()
}

fn byte_at(offset: u64) -> u8 {
    (((offset / 4) as u32).wrapping_mul(2_654_435_761) >> (offset % 4 * 8)) as u8
}

fn fill(slot: &mut [u8], offset: u64, mask: u8) {
    for (byte, at) in slot.iter_mut().zip(offset..) {
        *byte = byte_at(at) ^ mask;
    }
}

/// Reads or writes the slots at `offsets`, `depth` in a call. Adds the time of each call to
/// `call_seconds`, if that is given.
fn transfer(
    file: &File,
    op: Op,
    data: &mut [u8],
    offsets: &[u64],
    depth: usize,
    mut call_seconds: Option<&mut Vec<f64>>,
) -> Result<()> {
    let mut slots = data.chunks_mut(data.len() / offsets.len());
    for offsets in offsets.chunks(depth) {
        let ranges = offsets.iter().copied().zip(&mut slots);
        let started = call_seconds.is_some().then(Instant::now);
        match op {
            Op::Write => file.write_vectored_at(ranges.map(|(offset, slot)| (offset, &*slot)))?,
            Op::Read => file.read_vectored_at(ranges)?,
        }
        if let (Some(all), Some(started)) = (&mut call_seconds, started) {
            all.push(started.elapsed().as_secs_f64());
        }
    }
    Ok(())
}
