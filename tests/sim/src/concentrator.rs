//! A rank's I/O concentrator. It keeps a log of what arrived and what it answered, which in the end
//! must be what a serial server would have done.

use std::collections::{BTreeMap, VecDeque};

use gabion_core::Rank;
use gabion_core::io::{Credit, Fault, Kind, Op, Queue, Reply, Request, Ticket, share_outcome};

use crate::client::credit;
use crate::disk::{Call, Disk, Key};
use crate::stage::{Event, Packet, Stage};

const QUEUE_CAPACITY: usize = 16;
const SERVER_COUNT: usize = 3;
/// What the least credit lets one client have at a concentrator.
const MAX_CLIENT_LOAD: (u64, u64) = (64, 64 << 10);

struct Entry {
    client: Rank,
    request: Request,
    /// What a write has to write and then what it wrote, or what a read has read.
    bytes: Vec<u8>,
    outcome: Option<Result<u64, Fault>>,
}

/// Adjacent requests by their place in the log, and the one transfer that serves them.
type Shift = (Vec<(Ticket, usize)>, Option<Call>);

pub(crate) struct Concentrator {
    rank: Rank,
    queue: Queue<usize, QUEUE_CAPACITY>,
    overflow: VecDeque<usize>,
    /// For each client: its account, and the requests and bytes that it really has here.
    clients: BTreeMap<Rank, (Credit, (u64, u64))>,
    shifts: [Option<Shift>; SERVER_COUNT],
    log: Vec<Entry>,
}

fn key(request: &Request) -> Key {
    Key::Subfile(request.target().subfile.0)
}

impl Concentrator {
    pub(crate) fn new(rank: Rank) -> Self {
        let (overflow, clients, shifts, log) = Default::default();
        Self { rank, queue: Queue::new(), overflow, clients, shifts, log }
    }

    pub(crate) fn handle_requests(&mut self, client: Rank, mut body: &[u8], stage: &mut Stage<'_>) {
        while let Some((header, rest)) = body.split_first_chunk() {
            let request = Request::decode(header).expect("a client sends what it can decode");
            let len = request.transfer_bytes();
            let (account, load) = self.clients.entry(client).or_insert((credit(), (0, 0)));
            assert!(account.try_spend(len), "an honest client has overdrawn its credit");
            *load = (load.0 + 1, load.1 + len);
            assert!(
                load.0 <= MAX_CLIENT_LOAD.0 && load.1 <= MAX_CLIENT_LOAD.1,
                "the IOC's memory has no bound"
            );
            let (bytes, rest) =
                rest.split_at(if request.kind() == Kind::Write { len as usize } else { 0 });
            self.overflow.push_back(self.log.len());
            self.log.push(Entry { client, request, bytes: bytes.into(), outcome: None });
            body = rest;
        }
        self.dispatch(stage);
    }

    fn dispatch(&mut self, stage: &mut Stage<'_>) {
        let now = stage.now_us;
        while let Some(&place) = self.overflow.front() {
            if self.queue.handle_request(self.log[place].request, place, now).is_err() {
                stage.notes.insert("a full request queue");
                break;
            }
            self.overflow.pop_front();
        }
        for (server, shift) in self.shifts.iter_mut().enumerate().filter(|(_, own)| own.is_none()) {
            let had_candidates = self.queue.has_candidates();
            let Some(first) = self.queue.poll_ready(now) else { break };
            assert!(had_candidates, "no worker would have been woken for a request that is ready");
            let (request, mut tasks) = (first.0.request(), vec![first]);
            while let Some(next) =
                self.queue.poll_adjacent(&tasks[tasks.len() - 1].0.request(), now)
            {
                tasks.push(next);
            }
            let entries = tasks.iter().map(|task| &self.log[task.1]);
            let call = match request.op() {
                Op::Read { offset, .. } => Some(Call::read(
                    key(&request),
                    offset,
                    entries.map(|own| own.request.transfer_bytes()).sum(),
                )),
                Op::Write { offset, .. } => Some(Call::write(
                    key(&request),
                    offset,
                    Vec::from_iter(entries.map(|own| &own.bytes[..])).concat(),
                )),
                _ => None,
            };
            *shift = Some((tasks, call));
            stage.soon(self.rank, 0, Event::Server(self.rank, server));
        }
    }

    pub(crate) fn handle_server(&mut self, server: usize, disk: &mut Disk, stage: &mut Stage<'_>) {
        let (tasks, call) = self.shifts[server].as_mut().expect("only a busy server has events");
        let first = tasks[0].0.request();
        let result = match call {
            Some(call) => match disk.step(call, stage) {
                Ok(outcome) => {
                    outcome.map(|()| 0).map_err(|fault| (call.transfer.done_bytes(), fault))
                }
                Err(wait_us) => {
                    return stage.soon(self.rank, wait_us, Event::Server(self.rank, server));
                }
            },
            None => disk
                .file(key(&first), stage)
                .map(|file| apply(&first, &[], file).0)
                .map_err(|fault| (0, fault)),
        };
        let (tasks, call) = self.shifts[server].take().expect("it was busy just now");
        let all = call.map_or(Vec::new(), |call| call.bytes);
        let mut moved = &all[..result.map_or_else(|(done, _)| done as usize, |_| all.len())];
        let mut outcome_of = share_outcome(result);
        for (ticket, place) in tasks {
            let Entry { client, request, bytes, outcome } = &mut self.log[place];
            let (len, reply) = (
                request.transfer_bytes(),
                Reply { id: request.id(), outcome: outcome_of(request) },
            );
            assert!(outcome.replace(reply.outcome).is_none(), "a request is served twice");
            *bytes =
                moved.split_off(..moved.len().min(len as usize)).expect("it is no longer").into();
            assert!(
                reply.outcome.is_err() || bytes.len() as u64 == len,
                "a part passes for the whole"
            );
            self.queue.handle_done(ticket, stage.now_us);
            let (account, load) = self.clients.get_mut(client).expect("it has spent credit");
            account.refund(len);
            *load = (load.0 - 1, load.1 - len);
            let data = if request.kind() == Kind::Read { &bytes[..] } else { &[] };
            stage.send(self.rank, *client, Packet::Replies([&reply.encode()[..], data].concat()));
        }
        self.dispatch(stage);
    }

    /// Replays the log one request at a time, in the order of arrival.
    pub(crate) fn check(&self, disk: &Disk) {
        assert!(self.queue.is_empty() && self.overflow.is_empty(), "a request is never served");
        let mut files = BTreeMap::<Key, Vec<u8>>::new();
        for Entry { request, bytes, outcome, .. } in &self.log {
            let (file, outcome) =
                (files.entry(key(request)).or_default(), outcome.expect("it is answered"));
            if outcome.is_ok() || request.kind() == Kind::Write {
                let (value, read) = apply(request, bytes, file);
                assert!(
                    outcome.is_err() || outcome == Ok(value),
                    "{request:?} has the wrong answer"
                );
                assert!(
                    request.kind() != Kind::Read || read == *bytes,
                    "{request:?} ran out of order"
                );
            }
        }
        for (key, file) in files {
            assert!(
                disk.files.get(&key).unwrap_or(&Vec::new()) == &file,
                "a subfile differs from the serial model"
            );
        }
        let statistics = self.queue.statistics();
        for kind in [Kind::Read, Kind::Write, Kind::Truncate, Kind::Size, Kind::Sync] {
            let lengths = self
                .log
                .iter()
                .filter(|own| own.request.kind() == kind)
                .map(|own| own.request.transfer_bytes());
            let counted = (statistics.request_count(kind), statistics.bytes(kind));
            assert_eq!(counted, (lengths.clone().count() as u64, lengths.sum()));
        }
    }
}

/// Serves `request` in one go. Returns the value of its reply, and what it read.
fn apply(request: &Request, written: &[u8], file: &mut Vec<u8>) -> (u64, Vec<u8>) {
    let mut read = Vec::new();
    match request.op() {
        Op::Read { offset, bytes } => {
            read.extend(
                &file[file.len().min(offset as usize)..file.len().min((offset + bytes) as usize)],
            );
            read.resize(bytes as usize, 0);
        }
        Op::Write { offset, .. } if !written.is_empty() => {
            file.resize(file.len().max(offset as usize + written.len()), 0);
            file[offset as usize..][..written.len()].copy_from_slice(written);
        }
        Op::Truncate { bytes } => file.resize(bytes as usize, 0),
        Op::Size => return (file.len() as u64, read),
        _ => {}
    }
    (request.transfer_bytes(), read)
}
