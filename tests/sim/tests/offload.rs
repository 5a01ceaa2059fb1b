//! Both ends of the rings, with the real service loop on a storage in memory, against a peer that
//! writes anything.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::task::Poll;

use gabion_accel::rings::{ClientEnd, Region, Span};
use gabion_core::driver::io::{Fault, FileId, Op, Reply, Request, Target};
use gabion_core::io::offload::{Access, Action, Command, Name, Outage, Place};
use gabion_firmware::{Event, FileKey, Platform, Service, Storage, Worker};
use gabion_tests::mix;

const COMMAND_TAIL: usize = 128;
const COMMANDS: usize = 384;
const REPLY_TAIL: usize = 20_864;
const REPLIES: usize = 21_120;
const MAX_FILE_BYTES: u64 = 1 << 21;
const SEED_COUNT: u64 = if cfg!(miri) { 4 } else { 400 };

fn writable() -> Access {
    let mut access = Access::default();
    access.is_writable = true;
    access
}

/// Each call takes some polls, and a transfer is sometimes short.
#[derive(Default)]
struct Disk {
    files: RefCell<Vec<(Vec<u8>, Vec<u8>)>>,
    open: RefCell<HashMap<usize, usize>>,
    call_count: RefCell<u64>,
    events: RefCell<Vec<(usize, Event)>>,
}

impl Disk {
    async fn with<T>(&self, key: FileKey, work: impl FnOnce(&mut Vec<u8>, u64) -> T) -> T {
        let bits = mix(self.call_count.replace_with(|count| *count + 1));
        let mut poll_count = bits % 4;
        std::future::poll_fn(|_| {
            poll_count = poll_count.wrapping_sub(1);
            if poll_count == u64::MAX { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        work(&mut self.files.borrow_mut()[self.open.borrow()[&key.index()]].1, bits >> 8)
    }
}

fn grow(file: &mut Vec<u8>, bytes: u64) -> Result<(), Fault> {
    let fits = (bytes <= MAX_FILE_BYTES).then(|| file.resize(file.len().max(bytes as usize), 0));
    fits.ok_or(Fault::Storage(27))
}

impl Storage for Disk {
    async fn open(&self, key: FileKey, name: Name<'_>, _: Access) -> Result<u64, Fault> {
        let mut files = self.files.borrow_mut();
        let index = files.iter().position(|file| file.0 == name.file()).unwrap_or(files.len());
        (index == files.len()).then(|| files.push((name.file().into(), Vec::new())));
        assert_eq!(self.open.borrow_mut().insert(key.index(), index), None);
        Ok(index as u64)
    }

    async fn close(&self, key: FileKey) -> Result<(), Fault> {
        self.open.borrow_mut().remove(&key.index()).expect("it is open");
        Ok(())
    }

    async fn read(&self, key: FileKey, offset: u64, into: Span<'_>) -> Result<u64, Fault> {
        self.with(key, |file, bits| {
            let mut bytes =
                Vec::from_iter(file.iter().skip(offset as usize).take(into.byte_count()).copied());
            let len = bytes.len().div_ceil(1 + bits as usize % 2);
            bytes.truncate(len);
            bytes.resize(into.byte_count(), 0xee);
            into.copy_from(&bytes);
            Ok(len as u64)
        })
        .await
    }

    async fn write(&self, key: FileKey, offset: u64, from: Span<'_>) -> Result<u64, Fault> {
        self.with(key, |file, bits| {
            let (mut bytes, len) =
                (vec![0; from.byte_count()], from.byte_count().div_ceil(1 + bits as usize % 2));
            from.copy_to(&mut bytes);
            grow(file, offset + len as u64)?;
            file[offset as usize..][..len].copy_from_slice(&bytes[..len]);
            Ok(len as u64)
        })
        .await
    }

    async fn truncate(&self, key: FileKey, bytes: u64) -> Result<(), Fault> {
        self.with(key, |file, _| grow(file, bytes).map(|()| file.truncate(bytes as usize))).await
    }

    async fn size(&self, key: FileKey) -> Result<u64, Fault> {
        self.with(key, |file, _| Ok(file.len() as u64)).await
    }

    async fn sync(&self, key: FileKey) -> Result<(), Fault> {
        self.with(key, |_, _| Ok(())).await
    }
}

impl Platform for Disk {
    fn now_ns(&self) -> u64 {
        0
    }

    async fn pause(&self, _: u64) {}

    fn wake(&self, _: &AtomicU32) {}

    fn log(&self, pair: usize, event: Event) {
        self.events.borrow_mut().push((pair, event));
    }
}

struct Rig<'a> {
    start: NonNull<u8>,
    region: &'a Region,
    disk: &'a Disk,
    worker: Worker<'a, parking_lot::RawMutex, Disk, Disk>,
}

type Client = ClientEnd<()>;
/// An outcome, and the bytes of its command's place.
type Answer = (Result<u64, Fault>, Vec<u8>);

fn with_rig(work: impl FnOnce(&Rig<'_>)) {
    let mut memory = vec![0u8; Region::BYTES + 4096];
    let offset = memory.as_ptr().align_offset(4096);
    let start = NonNull::from(&mut memory[offset..]).cast();
    // SAFETY: The memory is aligned and large enough, and outlives the rig.
    let (region, service, disk) =
        (unsafe { Region::at(start) }, Box::<Service<_>>::default(), Disk::default());
    let worker = Worker::announce(&service, region, &disk, &disk, false);
    work(&Rig { start, region, disk: &disk, worker });
}

impl Rig<'_> {
    fn settle(&self) {
        self.worker.run(|has_moved, waiting_count| has_moved || waiting_count > 0);
    }

    /// Returns a client that has `name` open as handle 0.
    fn client(&self, pair: usize, name: &str) -> Client {
        let mut client = ClientEnd::attach(self.region, pair).unwrap().unwrap();
        self.settle();
        assert_eq!(client.is_open(self.region), Ok(true));
        self.ask(&mut client, Action::Open(0, writable()), name.as_bytes()).0.unwrap();
        client
    }

    fn send(&self, client: &mut Client, action: Action, bytes: &[u8]) {
        client.push(self.region, action, bytes.len() as u32, ()).unwrap().copy_from(bytes);
        client.publish(self.region);
    }

    fn answers(&self, client: &mut Client) -> Result<Vec<Answer>, Outage> {
        let mut all = Vec::new();
        let take = |(), reply: Reply, span: Span<'_>| {
            let mut bytes = vec![0; span.byte_count()];
            span.copy_to(&mut bytes);
            all.push((reply.outcome, bytes));
        };
        client.poll_replies(self.region, take).map(|()| all)
    }

    fn ask(&self, client: &mut Client, action: Action, bytes: &[u8]) -> Answer {
        self.send(client, action, bytes);
        self.settle();
        self.answers(client).unwrap().pop().unwrap()
    }

    fn poke(&self, pair: usize, offset: usize, words: &[u64]) {
        let at = Region::pair_range(pair).start + offset;
        // SAFETY: The words lie within the region, which no other thread uses.
        (0..).zip(words).for_each(|(index, word)| unsafe {
            self.start.add(at + 8 * index).cast().write(word.to_le())
        });
    }
}

fn request(handle: u32, op: Op) -> Action {
    Action::Request(
        Request::new(0, Target { file: FileId(handle), ..Target::default() }, op).unwrap(),
    )
}

#[test]
fn each_thing_that_is_out_of_range_has_its_error() {
    with_rig(|rig| {
        let (client, write) = (&mut rig.client(0, "a"), Op::Write { offset: 0, bytes: 1 });
        let long = "a".repeat(1025);
        for name in ["", "/etc/passwd", "..", "a/../../b", "a//b", "a/", "./a", "a\0b", &long] {
            assert_eq!(
                rig.ask(client, Action::Open(1, writable()), name.as_bytes()).0,
                Err(Fault::BadName)
            );
        }
        for (action, bytes, fault) in [
            (Action::Open(64, writable()), "b", Fault::BadHandle),
            (Action::Open(0, writable()), "b", Fault::BadHandle),
            (Action::Close(1), "", Fault::NotOpen),
            (request(u32::MAX, write), "x", Fault::BadHandle),
            (request(1, write), "x", Fault::NotOpen),
            (request(0, write), "xx", Fault::BadPlace),
            (Action::Statistics, "x", Fault::BadPlace),
        ] {
            assert_eq!(rig.ask(client, action, bytes.as_bytes()).0, Err(fault), "{action:?}");
        }
        for offset in [Region::ARENA_BYTES as u32, u32::MAX] {
            let (id, action) = (client.answer_count(), request(0, write));
            rig.send(client, action, b"x");
            let words = Command { id, action, place: Place { offset, bytes: 1 } }.encode();
            rig.poke(0, COMMANDS + 40 * id as usize, &words);
            rig.settle();
            assert_eq!(rig.answers(client).unwrap()[0].0, Err(Fault::BadPlace));
        }
        assert_eq!(*rig.disk.files.borrow(), [(b"a".into(), Vec::new())]);

        rig.poke(0, COMMAND_TAIL, &[1 << 20]);
        rig.settle();
        assert_eq!((client.is_open(rig.region), rig.disk.open.borrow().len()), (Ok(false), 0));
        assert_eq!(rig.disk.events.borrow().last(), Some(&(0, Event::Garbled)));
    });
}

#[test]
fn a_client_that_writes_anything_harms_no_other() {
    with_rig(|rig| {
        let mut honest = rig.client(1, "honest");
        for seed in 0..SEED_COUNT {
            drop(rig.client(0, "wild"));
            for index in 1..Region::DEPTH {
                let bits = |salt: u64| mix(seed << 32 | (index as u64) << 8 | salt);
                // Small numbers reach further into the service than large ones.
                let [b, c, d, e] = [1, 2, 3, 4]
                    .map(|salt| bits(salt) >> [63, 63, 58, 44, 0][bits(salt + 4) as usize % 5]);
                let code = [1, 2, 3, 4, 5, 16, 17, 18, 99][bits(0) as usize % 9];
                rig.poke(
                    0,
                    COMMANDS + 40 * index,
                    &[
                        code << 32,
                        b,
                        c,
                        d,
                        if bits(9) % 4 > 0 { d << 32 | e & 0xffff_ffff } else { e },
                    ],
                );
            }
            rig.poke(0, COMMAND_TAIL, &[mix(seed) % 600]);
            let (offset, bytes) = (8 * seed, 8);
            assert_eq!(
                rig.ask(&mut honest, request(0, Op::Write { offset, bytes }), &seed.to_le_bytes())
                    .0,
                Ok(8)
            );
        }
        rig.region.release(0);
        rig.settle();
        assert_eq!(rig.disk.open.borrow().len(), 1, "what a client left open is closed");
        assert!(
            rig.disk.files.borrow()[0]
                .1
                .iter()
                .copied()
                .eq((0..SEED_COUNT).flat_map(u64::to_le_bytes))
        );
        assert!(*rig.disk.call_count.borrow() > 2 * SEED_COUNT, "some of it reached the storage");
    });
}

#[test]
fn two_clients_overlapping_requests_run_in_their_order_of_arrival() {
    with_rig(|rig| {
        let (mut clients, mut model) = ([0, 1].map(|pair| rig.client(pair, "one")), [0; 64]);
        for round in 0..SEED_COUNT {
            let mut expected = [Vec::new(), Vec::new()];
            // The service looks first at the client after the one that it last took from, which was
            // 1.
            for (index, client) in (0..12).map(|index| (round * 12 + index, index as usize / 6)) {
                let (offset, bytes) = (mix(index) % 32, 1 + mix(!index) % 32);
                let (part, is_write) =
                    (&mut model[offset as usize..][..bytes as usize], mix(index) >> 63 == 0);
                is_write.then(|| part.fill(index as u8));
                let op =
                    if is_write { Op::Write { offset, bytes } } else { Op::Read { offset, bytes } };
                rig.send(&mut clients[client], request(0, op), &vec![index as u8; part.len()]);
                expected[client].push((Ok(bytes), part.to_vec()));
            }
            rig.settle();
            for (client, mut expected) in clients.iter_mut().zip(expected) {
                let mut answers = rig.answers(client).unwrap();
                for all in [&mut answers, &mut expected] {
                    all.sort_by(|a, b| a.1.cmp(&b.1));
                }
                assert_eq!(answers, expected, "round {round}");
            }
        }
    });
}

#[test]
fn a_client_believes_no_answer_that_it_did_not_ask_for() {
    with_rig(|rig| {
        for (tail, id) in [(9, 1), (2, 0), (2, 3), (3, 1)] {
            let client = &mut rig.client(0, "a");
            (0..2).for_each(|_| rig.send(client, request(0, Op::Size), b""));
            rig.poke(0, REPLIES + 16, &[id, 0, id, 0]);
            rig.poke(0, REPLY_TAIL, &[tail]);
            assert_eq!(rig.answers(client), Err(Outage::Garbled));
        }
    });
}
