//! The real service, behind a copy engine that delays, reorders and tears its copies, on storage
//! that is slow and short. The service is killed at seeded moments, and its clients go on.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use gabion_accel::Kernels;
use gabion_accel::near::{check_list, crc32c, fill_list};
use gabion_accel::service::{
    Board, CopyEngine, Doorbell, Event, FileIndex, Files, Service, Storage, Worker, Workspace,
};
use gabion_core::driver::io::checksums::list_bytes;
use gabion_core::driver::io::{ClientRing, Fault, FileId, Target, window};
use gabion_core::io::offload::{Access, Name, Place};
use gabion_core::io::v2::{Answer, Command, Operation};
use gabion_tests::mix;

const CLIENT_COUNT: usize = 3;
const FILE_BYTES: u64 = 40_000;
const MAX_FILE_BYTES: u64 = 1 << 21;
/// The client whose memory is noise, in the runs that have one.
const WILD: usize = CLIENT_COUNT - 1;

/// All that outlives a service: the clients' memory, and the files.
#[derive(Default)]
struct Host {
    dice: Cell<u64>,
    windows: [RefCell<Vec<u8>>; CLIENT_COUNT],
    command_counts: [Cell<u32>; CLIENT_COUNT],
    answer_counts: [Cell<u32>; CLIENT_COUNT],
    files: RefCell<Vec<(Vec<u8>, Vec<u8>)>>,
    open: RefCell<HashMap<FileIndex, usize>>,
    /// The copies that have started, and the latest of them that has completed.
    copy_count: Cell<u64>,
    latest_copy: Cell<u64>,
    overtaken_count: Cell<u64>,
}

impl Host {
    fn new(seed: u64) -> Self {
        let host = Self { dice: Cell::new(seed << 32), ..Self::default() };
        host.windows.iter().for_each(|own| own.borrow_mut().resize(window::ARENA.end as usize, 0));
        host
    }

    fn roll(&self, side_count: u64) -> u64 {
        mix(self.dice.replace(self.dice.get() + 1)) % side_count
    }

    async fn delay(&self) {
        let mut poll_count = self.roll(3) * self.roll(6);
        std::future::poll_fn(|_| match poll_count.checked_sub(1) {
            Some(rest) => (poll_count = rest, Poll::Pending).1,
            None => Poll::Ready(()),
        })
        .await;
    }

    /// Copies the two halves of `len` bytes at different times, in either order.
    async fn copy(
        &self,
        (client, offset, len): (usize, u32, usize),
        mut copy: impl FnMut(&mut [u8], std::ops::Range<usize>),
    ) -> Result<(), Fault> {
        let serial = self.copy_count.replace(self.copy_count.get() + 1);
        let mut halves = [0..len / 2, len / 2..len];
        halves.rotate_left(self.roll(2) as usize);
        for half in halves {
            self.delay().await;
            let mut window = self.windows[client].borrow_mut();
            let own =
                window.get_mut(offset as usize..offset as usize + len).ok_or(Fault::BadPlace)?;
            copy(&mut own[half.clone()], half);
        }
        self.overtaken_count.update(|count| count + u64::from(serial < self.latest_copy.get()));
        self.latest_copy.update(|latest| latest.max(serial));
        Ok(())
    }

    async fn with_file<T>(&self, file: FileIndex, work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.delay().await;
        work(&mut self.files.borrow_mut()[self.open.borrow()[&file]].1)
    }

    fn put(&self, client: usize, offset: u32, bytes: &[u8]) {
        self.windows[client].borrow_mut()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn get(&self, client: usize, Place { offset, bytes }: Place) -> Vec<u8> {
        self.windows[client].borrow()[offset as usize..][..bytes as usize].into()
    }

    fn ring(&self, client: usize, command: &Command) {
        let mut slot = [0; window::COMMAND_BYTES];
        command.encode(&mut slot);
        self.put(client, window::command_offset(self.command_counts[client].get()), &slot);
        self.command_counts[client].update(|count| count + 1);
    }
}

impl CopyEngine for Host {
    fn client_limit(&self) -> usize {
        CLIENT_COUNT
    }

    fn doorbell(&self, client: usize) -> Doorbell {
        Doorbell::Rung(self.command_counts[client].get())
    }

    fn process(&self, client: usize) -> u32 {
        client as u32
    }

    async fn fetch(&self, client: usize, offset: u32, into: &mut [u8]) -> Result<(), Fault> {
        self.copy((client, offset, into.len()), |own, half| into[half].copy_from_slice(own)).await
    }

    async fn store(&self, client: usize, offset: u32, from: &[u8]) -> Result<(), Fault> {
        self.copy((client, offset, from.len()), |own, half| own.copy_from_slice(&from[half])).await
    }

    async fn notify(&self, client: usize, answer_count: u32) {
        self.delay().await;
        assert!(self.answer_counts[client].replace(answer_count) < answer_count);
    }

    fn release(&self, _: usize) {
        unreachable!("no client leaves");
    }
}

impl Files for Host {
    async fn read(&self, file: FileIndex, offset: u64, into: &mut [u8]) -> Result<u64, Fault> {
        self.with_file(file, |bytes| {
            let rest = bytes.get(offset as usize..).unwrap_or_default();
            let len = rest.len().min(into.len()).div_ceil(1 + self.roll(2) as usize);
            into[..len].copy_from_slice(&rest[..len]);
            Ok(len as u64)
        })
        .await
    }

    async fn write(&self, file: FileIndex, offset: u64, from: &[u8]) -> Result<u64, Fault> {
        // A write may be short, but ends only where a page does.
        let end = (offset + from.len() as u64).min((offset / 4096 + 1 + self.roll(3)) * 4096);
        if end > MAX_FILE_BYTES {
            return Err(Fault::Storage(27));
        }
        self.with_file(file, |bytes| {
            bytes.resize(bytes.len().max(end as usize), 0);
            bytes[offset as usize..end as usize].copy_from_slice(&from[..(end - offset) as usize]);
            Ok(end - offset)
        })
        .await
    }

    async fn truncate(&self, file: FileIndex, len: u64) -> Result<(), Fault> {
        if len > MAX_FILE_BYTES {
            return Err(Fault::Storage(27));
        }
        self.with_file(file, |bytes| bytes.resize(len as usize, 0)).await;
        Ok(())
    }

    async fn size(&self, file: FileIndex) -> Result<u64, Fault> {
        Ok(self.with_file(file, |bytes| bytes.len() as u64).await)
    }

    async fn sync(&self, _: FileIndex) -> Result<(), Fault> {
        Ok(())
    }

    async fn pause(&self, _: u64) {}
}

impl Storage for Host {
    async fn open(&self, file: FileIndex, name: Name<'_>, access: Access) -> Result<u64, Fault> {
        self.delay().await;
        let mut files = self.files.borrow_mut();
        let index = match (files.iter().position(|own| own.0 == name.file()), access.new_mode) {
            (Some(_), Some(_)) => return Err(Fault::Storage(17)),
            (None, None) => return Err(Fault::Storage(2)),
            (Some(index), None) => index,
            (None, Some(_)) => (files.len(), files.push((name.file().into(), Vec::new()))).0,
        };
        assert_eq!(self.open.borrow_mut().insert(file, index), None);
        Ok(index as u64)
    }

    async fn close(&self, file: FileIndex) -> Result<(), Fault> {
        self.open.borrow_mut().remove(&file).expect("it is open");
        Ok(())
    }
}

impl Board for Host {
    fn now_ns(&self) -> u64 {
        self.dice.get() << 32 >> 16
    }

    fn log(&self, client: usize, event: Event) {
        assert!(client == WILD || matches!(event, Event::Attached(_)), "{client}: {event:?}");
    }
}

/// What a command must return: the number in its answer, and the bytes of a read.
type Expected = (u64, Vec<u8>);

/// A client with one file, which it has open twice. Client 0's has checksums.
#[derive(Default)]
struct Client {
    index: usize,
    ring: ClientRing<Expected>,
    /// The file after all commands so far.
    model: Vec<u8>,
    is_made: bool,
    /// The answers that it has taken from this service. The first two are to its opens.
    answer_count: u32,
    sent_count: u32,
}

impl Client {
    fn has_checksums(&self) -> bool {
        self.index == 0
    }

    fn open(&self, host: &Host, handle: u32) {
        let name = format!("file{0}sums{0}", self.index);
        host.put(self.index, window::SPARE.start, name.as_bytes());
        let target = Target { file: FileId(handle), ..Target::default() };
        let mut command = Command::new(Operation::Open, target, 0, 0o600);
        let making = if self.is_made { 0 } else { Command::NEW | Command::REPEATED };
        command.flags = Command::WRITABLE | making;
        command.data = Place { offset: window::SPARE.start, bytes: 5 };
        command.extra =
            Place { offset: window::SPARE.start + 5, bytes: 5 * u32::from(self.has_checksums()) };
        host.ring(self.index, &command);
    }

    fn take_answers(&mut self, host: &Host) {
        while self.answer_count < host.answer_counts[self.index].get() {
            let slot = Place { offset: window::answer_offset(self.answer_count), bytes: 16 };
            let Answer { id, outcome, .. } = Answer::decode(&host.get(self.index, slot));
            self.answer_count += 1;
            self.is_made = true;
            match self.answer_count {
                1 => self.open(host, 1),
                2 => self.ring.repeats().for_each(|command| host.ring(self.index, &command)),
                _ => {
                    let (command, (value, bytes)) = self.ring.handle_answer(id).unwrap();
                    assert_eq!(outcome, Ok(value), "{command:?}");
                    if command.operation == Operation::Read {
                        assert!(host.get(self.index, command.data) == bytes, "{command:?}");
                    }
                    if command.operation == Operation::Read && self.has_checksums() {
                        check_list(command.offset, &bytes, &host.get(self.index, command.extra))
                            .unwrap();
                    }
                }
            }
        }
    }

    fn range(&self, offset: u64, bytes: u64) -> Vec<u8> {
        let mut own = self.model.get(offset as usize..).unwrap_or_default().to_vec();
        own.resize(bytes as usize, 0);
        own
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        self.model.resize(self.model.len().max(offset as usize + bytes.len()), 0);
        self.model[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn send_one(&mut self, host: &Host) {
        use Operation::*;
        let operation = [Read, Read, Read, Write, Write, Write, Crc32c, Copy, Size, Truncate];
        let operation = operation[host.roll(10) as usize];
        let offset = host.roll(FILE_BYTES);
        let bytes = if matches!(operation, Size | Truncate) {
            0
        } else {
            1 + host.roll(5) * host.roll(5000)
        };
        let handle = || Target { file: FileId(host.roll(2) as u32), ..Target::default() };
        let (mut command, old) =
            (Command::new(operation, handle(), offset, bytes), self.range(offset, bytes));
        let new = Vec::from_iter((0..bytes).map(|at| (at + u64::from(self.sent_count)) as u8));
        let mut value = 0;
        match operation {
            Read | Write => {
                (value, command.data.bytes) = (bytes, bytes as u32);
                command.extra.bytes =
                    list_bytes(offset, bytes) as u32 * u32::from(self.has_checksums());
            }
            Crc32c => value = crc32c(Kernels::SCALAR, 0, &old).into(),
            Copy => {
                (command.destination, command.destination_offset) =
                    (handle(), offset + bytes + host.roll(9));
                self.write(command.destination_offset, &old);
            }
            Size => value = self.model.len() as u64,
            _ => self.model.resize(offset as usize, 0),
        }
        let command = self.ring.push(command, (value, old)).expect("few are under way");
        if operation == Write {
            self.write(offset, &new);
            host.put(self.index, command.data.offset, &new);
            let mut list = vec![0; list_bytes(offset, bytes) as usize];
            fill_list(offset, &new, &mut list);
            host.put(self.index, command.extra.offset, &list[..command.extra.bytes as usize]);
        }
        host.ring(self.index, &command);
        self.sent_count += 1;
    }
}

/// Fills the wild client's next slots with noise. Small numbers reach further than large ones.
fn scribble(host: &Host) {
    host.put(WILD, 100, b"wildsums");
    let number = || host.roll(u64::MAX) >> [63, 60, 52, 47, 0][host.roll(5) as usize];
    let place =
        || [4 << 32 | 100, 4 << 32 | 104, 0, number() << 32 | number()][host.roll(4) as usize];
    let (head, data) = (host.roll(18) << 32 | host.roll(64) << 48, place());
    let bytes = if host.roll(2) == 0 { data >> 32 } else { number() };
    let words = [head, host.roll(3), number(), bytes, data, place(), host.roll(3), number()];
    let offset = window::command_offset(host.command_counts[WILD].get());
    host.put(WILD, offset, words.map(u64::to_le_bytes).as_flattened());
    host.command_counts[WILD].update(|count| count + 1);
}

/// Runs one service until it is killed, and says whether the clients were done before that.
fn serve(host: &Host, clients: &mut [Client], command_count: u32) -> bool {
    let service = Box::<Service<parking_lot::RawMutex, CLIENT_COUNT>>::default();
    let worker = &Worker::new(&service, host, host, host);
    let mut lanes: Vec<Pin<Box<dyn Future<Output = ()>>>> = Vec::new();
    for buffer_len in [4096, 8192, 8192, 32_768, 0, 0] {
        lanes.push(Box::pin(async move {
            let (mut buffer, mut workspace) = (vec![0; buffer_len], None);
            loop {
                match buffer_len {
                    0 => {
                        worker
                            .step_long(
                                workspace.get_or_insert_with(bytemuck::zeroed_box::<Workspace>),
                            )
                            .await
                    }
                    _ => worker.step(&mut buffer).await,
                };
                host.delay().await;
            }
        }));
    }
    host.open.borrow_mut().clear();
    host.command_counts.iter().chain(&host.answer_counts).for_each(|count| count.set(0));
    for client in &mut *clients {
        client.answer_count = 0;
        client.open(host, 0);
    }
    for _ in 0..host.roll(30_000) {
        let lane = host.roll(lanes.len() as u64) as usize;
        let _ = lanes[lane].as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let Some(client) = clients.get_mut(host.roll(CLIENT_COUNT as u64) as usize) else {
            if host.command_counts[WILD].get() - host.answer_counts[WILD].get() < 8 {
                scribble(host);
            }
            continue;
        };
        if host.roll(4) == 0 {
            client.take_answers(host);
        }
        let is_ready = client.answer_count >= 2 && client.ring.unanswered_count() < 12;
        if is_ready && client.sent_count < command_count {
            client.send_one(host);
        }
        if clients
            .iter()
            .all(|own| own.sent_count == command_count && own.ring.unanswered_count() == 0)
        {
            return true;
        }
    }
    for client in clients.iter_mut() {
        client.take_answers(host);
    }
    false
}

#[test]
fn clients_get_the_right_bytes_through_late_copies_restarts_and_a_wild_neighbour() {
    let (mut restart_count, mut overtaken_count) = (0, 0);
    for seed in 0..60 {
        println!("seed {seed}");
        let host = Host::new(seed);
        let honest_count = CLIENT_COUNT - seed as usize % 2;
        let mut clients =
            Vec::from_iter((0..honest_count).map(|index| Client { index, ..Client::default() }));
        let life_count = (1..200).find(|_| serve(&host, &mut clients, 300));
        restart_count += life_count.expect("the service makes progress") - 1;
        overtaken_count += host.overtaken_count.get();
        for Client { index, model, .. } in clients {
            let files = host.files.borrow();
            let own = files.iter().find(|own| own.0 == format!("file{index}").as_bytes());
            assert!(own.unwrap().1 == model);
        }
    }
    assert!(restart_count > 100 && overtaken_count > 10_000, "{restart_count} {overtaken_count}");
}
