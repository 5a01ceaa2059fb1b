//! What ranks, and the two ends of the rings, say to each other.

use std::cell::RefCell;
use std::ptr::NonNull;
use std::sync::Arc;

use gabion_accel::rings::{ClientEnd, Region, ServiceEnd};
use gabion_core::blocks::{BlockId, Grid, Link};
use gabion_core::driver::blocks::{Envelope, Exchange, Notice, Record, Records};
use gabion_core::driver::group::{FenceId, Process, Roster, Scope};
use gabion_core::driver::io::{Op, Queue, Reply, Request, Target};
use gabion_core::group::{DaemonIndex, FenceKind, JobId, Mode, Name, Tag};
use gabion_core::io::Statistics;
use gabion_core::io::offload::{self, Action, Command};

const JOB: JobId = JobId::new(0, 1);
const NODE_COUNT: u32 = 3;

fn words<const N: usize>(input: &mut &[u8]) -> Option<[u64; N]> {
    let (words, _) = input.split_off(..8 * N)?.as_chunks();
    Some(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
}

/// Returns a chain of daemons, and then their members, each in the middle of every protocol.
fn launch() -> Vec<(Process, Vec<FenceId>)> {
    let mut roster = Roster::new(0, NODE_COUNT);
    roster.add_job(1, (0..NODE_COUNT).map(DaemonIndex).collect()).unwrap();
    let roster = Arc::new(roster);
    let start = |name: Name| {
        let mut own = Process::new(name, roster.clone(), Mode::Chain.into()).unwrap();
        own.set_compression(true);
        own.set_attribute("key", b"value");
        own.commit().unwrap();
        own.fetch(JOB.process(2), None).unwrap();
        if name == JOB.process(1) {
            own.xcast(JOB, Tag(2), vec![7; 5000].into()).unwrap();
            own.flush();
        }
        let list = Scope::list((0..NODE_COUNT).rev().map(|vpid| name.job.process(vpid)));
        let fences = [(Scope::job(name.job), FenceKind::Modex), (list, FenceKind::Allgather)].map(
            |(scope, kind)| {
                let group = own.group(scope, 0).unwrap();
                own.enter(group, kind.into(), b"part", None).unwrap()
            },
        );
        (own, fences.into())
    };
    (0..2 * NODE_COUNT)
        .map(|index| start(JobId(index / NODE_COUNT).process(index % NODE_COUNT)))
        .collect()
}

/// Returns valid packets of a group. A packet is the indices of its sender and its receiver, its
/// length, its head and its body.
pub(crate) fn group_samples() -> Vec<Vec<u8>> {
    let mut all = launch();
    let mut sample = Vec::new();
    for round in 0..30 {
        match round {
            15 => all[5].0.leave(),
            20 => all[3].0.abort(),
            _ => {}
        }
        for from in 0..all.len() {
            while let Some(packet) = all[from].0.poll_transmit() {
                let to = packet.to.job.0 * NODE_COUNT + packet.to.vpid;
                let name = all[from].0.name();
                sample.extend(
                    [[from as u8, to as u8], (packet.body.len() as u16).to_le_bytes()].concat(),
                );
                sample.extend(
                    packet.head.map(u64::to_le_bytes).as_flattened().iter().chain(&packet.body),
                );
                all[to as usize].0.handle_packet(name, packet.head, packet.body);
            }
        }
    }
    vec![sample]
}

pub(crate) fn group(mut input: &[u8]) -> bool {
    let mut all = launch();
    while let (Some(&[from, to, low, high]), Some(head)) = (input.split_off(..4), words(&mut input))
    {
        let Some(body) = input.split_off(..usize::from(u16::from_le_bytes([low, high]))) else {
            break;
        };
        let [from, to] = [from, to].map(|index| usize::from(index) % all.len());
        let name = all[from].0.name();
        all[to].0.handle_packet(name, head, body.to_vec().into());
    }
    for (own, fences) in &mut all {
        let ended =
            fences.iter().filter_map(|&fence| own.poll_fence(fence)?.ok()?.sorted(NODE_COUNT));
        ended.for_each(|parts| assert_eq!(parts.iter().count(), NODE_COUNT as usize));
        while let Ok(Some(_)) = own.poll_message(Name::ANY, Tag(2)) {}
    }
    all.iter().all(|(own, _)| own.check().is_ok())
}

pub(crate) fn block_samples() -> Vec<Vec<u8>> {
    let head = Notice::Batch { round: 1, record_count: 1 }.encode().map(u64::to_le_bytes);
    let link = Grid::new([8, 8]).blocks(4).decompose().unwrap().link_with_patches(BlockId(0));
    let envelope = Envelope { from: BlockId(1).into(), to: BlockId(2), sequence: 3 };
    let batch = [Record::header(&envelope, 5), [7; 16]].concat();
    [batch, link.to_bytes()].map(|body| [head.as_flattened(), &body].concat()).into()
}

/// Returns a head, and then a batch or a link.
pub(crate) fn blocks(mut input: &[u8]) -> bool {
    let mut exchange = Exchange::<()>::new(1);
    let notice = words(&mut input).map(Notice::decode);
    let is_due = match notice {
        Some(Ok(Notice::Receipt { bytes })) => exchange.handle_receipt(bytes).is_ok(),
        Some(Ok(Notice::Batch { round, .. } | Notice::Large { round, .. })) => {
            exchange.turn_of(round).is_ok()
        }
        _ => false,
    };
    let mut records = Records::new(input);
    records.by_ref().for_each(|(at, record)| {
        assert!(input[at + Record::HEADER_BYTES..].starts_with(record.payload()))
    });
    let link = Link::from_bytes(input).inspect(|link| {
        assert_eq!(Link::from_bytes(&link.to_bytes()).as_ref(), Some(link));
        link.patches::<i64, 2>()
            .inspect(|all| assert!(all.neighbors().count() <= link.neighbors().len()));
    });
    is_due && (records.is_exhausted() || link.is_some())
}

pub(crate) fn io_samples() -> Vec<Vec<u8>> {
    let ops = [
        Op::Write { offset: 5, bytes: 9 },
        Op::Read { offset: 7, bytes: 1 },
        Op::Truncate { bytes: 3 },
        Op::Sync,
    ];
    vec![ops.map(|op| Request::new(1, Target::default(), op).unwrap().encode()).concat()]
}

/// Requests, which must all come through a queue. The same bytes are tried as all else that I/O
/// reads.
pub(crate) fn io(input: &[u8]) -> bool {
    let (mut queue, headers) = (Queue::<(), 64>::new(), input.as_chunks().0);
    for request in headers.iter().take(64).flat_map(Request::decode) {
        assert_eq!(Request::decode(&request.encode()), Ok(request));
        queue.handle_request(request, (), 0).unwrap();
    }
    let request_count = queue.len();
    while !queue.is_empty() {
        let running = Vec::from_iter(std::iter::from_fn(|| queue.poll_ready(0)));
        assert!(!running.is_empty(), "the queue is stuck");
        for (ticket, ()) in running {
            queue.handle_done(ticket, 0);
        }
    }
    input
        .first_chunk()
        .map(Reply::decode)
        .inspect(|reply| assert_eq!(Reply::decode(&reply.encode()), *reply));
    input.first_chunk().inspect(|bytes| _ = Statistics::from_bytes(bytes));
    if let Some(Ok(command)) = words(&mut &*input).map(Command::decode) {
        assert_eq!(Command::decode(command.encode()), Ok(command));
    }
    if let Ok(name) = offload::Name::new(input) {
        assert!(name.folders().chain([name.file()]).all(|part| !part.is_empty() && part != b".."));
    }
    request_count == headers.len()
}

/// Fuzzes the shared queues. Each ten bytes are a place in a queue pair and the word to put there,
/// before each end has its turn.
pub(crate) fn rings(input: &[u8]) -> bool {
    /// The part of a pair before its arena.
    const RING_BYTES: usize = 32_768;
    thread_local!(static MEMORY: RefCell<Vec<u8>> = RefCell::new(vec![0; Region::BYTES + 4096]));
    MEMORY.with_borrow_mut(|memory| {
        let offset = memory.as_ptr().align_offset(4096);
        let pair = Region::pair_range(0).start;
        memory[offset..][..pair + RING_BYTES].fill(0);
        let start = NonNull::from(&mut memory[offset..]).cast::<u8>();
        // SAFETY: The memory is aligned and large enough, and is otherwise reached only below.
        let region = unsafe { Region::at(start) };
        let scribble = || {
            for &[low, high, ref word @ ..] in input.as_chunks::<10>().0 {
                let at = pair + usize::from(u16::from_le_bytes([low, high])) * 8 % RING_BYTES;
                // SAFETY: The word lies within the region, which no other thread uses.
                unsafe { start.add(at).cast().write(*word) };
            }
        };
        let epoch = region.announce(false);
        let mut client = ClientEnd::attach(region, 0).unwrap().unwrap();
        let mut service = ServiceEnd::accept(region, 0, epoch).unwrap();
        (0..3).for_each(|note| client.push(region, Action::Statistics, 100, note).unwrap().clear());
        client.publish(region);
        scribble();
        for _ in 0..service.waiting_count(region).unwrap_or(0) {
            let command = service
                .take(region)
                .inspect(|own| ServiceEnd::span(region, 0, own.place).unwrap().clear());
            let id = command.map_or_else(|(id, _)| id, |own| own.id);
            service.reply(region, Reply { id, outcome: Ok(0) });
        }
        service.publish(region);
        scribble();
        let mut answered = [false; 3];
        let outcome = client.poll_replies(region, |note: usize, _, _| {
            assert!(!std::mem::replace(&mut answered[note], true))
        });
        outcome.is_ok() && answered == [true; 3]
    })
}
