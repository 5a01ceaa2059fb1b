//! What a service offers at its socket, to clients that are not this library; and a device that was
//! built for version 1 of the link, under today's client.

use std::collections::HashMap;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gabion::io::{Options, Server, ServiceStatus};
use gabion_accel::rings::{Region, Span};
use gabion_core::driver::io::{Fault, FileId, Target};
use gabion_core::io::offload::{Access, Name, Place};
use gabion_core::io::v2::{Answer, Command, Operation};
use gabion_firmware::{Event, FileKey, Platform, Service, Storage, Worker};
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::{self, RecvAncillaryMessage, SendAncillaryMessage};

use crate::offload::{home, on_firmware, on_threads, stage};
use crate::{files, sets};

const WINDOW_BYTES: u64 = 1344 << 10;
const ARENA: u32 = 64 << 10;

/// A client as `docs/design/offload.md` describes one. It reaches its window by `pread` and
/// `pwrite`.
struct Client {
    window: File,
    doorbell: OwnedFd,
    count: u32,
    _socket: OwnedFd,
}

impl Client {
    /// Greets the service, or returns the versions and the verdict with which that refuses.
    fn greet(home: &Path, version: u32, seals: SealFlags) -> Result<Self, [u32; 3]> {
        let window =
            File::from(rustix::fs::memfd_create("window", MemfdFlags::ALLOW_SEALING).unwrap());
        window.set_len(WINDOW_BYTES).unwrap();
        rustix::fs::fcntl_add_seals(&window, seals).unwrap();
        let socket =
            net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
        net::connect(&socket, &net::SocketAddrUnix::new(home.join("memory.socket")).unwrap())
            .unwrap();

        let numbers = [version, version, 4711].map(u32::to_le_bytes);
        let (mut space, carried) = ([MaybeUninit::uninit(); 64], [window.as_fd()]);
        let mut ancillary = net::SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&carried));
        let parts = [IoSlice::new(b"GabionIO"), IoSlice::new(numbers.as_flattened())];
        net::sendmsg(&socket, &parts, &mut ancillary, net::SendFlags::empty()).unwrap();

        let (mut reply, mut space) = ([[0; 4]; 1024], [MaybeUninit::uninit(); 64]);
        let mut ancillary = net::RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [IoSliceMut::new(reply.as_flattened_mut())];
        net::recvmsg(&socket, parts, &mut ancillary, net::RecvFlags::empty()).unwrap();
        match ancillary.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut all)) => {
                Ok(Self { window, doorbell: all.next().unwrap(), count: 0, _socket: socket })
            }
            _ => Err([reply[2], reply[3], reply[4]].map(u32::from_le_bytes)),
        }
    }

    fn send(&mut self, mut command: Command, data: &[u8]) {
        let mut slot = [0; 64];
        command.data.bytes = data.len() as u32;
        if command.data.offset == 0 {
            command.data.offset = ARENA;
            self.window.write_all_at(data, ARENA.into()).unwrap();
        }
        command.encode(&mut slot);
        self.window.write_all_at(&slot, 4096 + 64 * u64::from(self.count)).unwrap();
        self.count += 1;
        self.window.write_all_at(&self.count.to_le_bytes(), 0).unwrap();
        rustix::io::write(&self.doorbell, &1u64.to_ne_bytes()).unwrap();
    }

    fn load<const N: usize>(&self, offset: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.window.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    fn await_answer(&self) -> Result<u64, Fault> {
        let started = Instant::now();
        while self.load(256) != self.count.to_le_bytes() {
            assert!(started.elapsed() < Duration::from_secs(60), "there is no answer");
            std::thread::sleep(Duration::from_millis(1));
        }
        Answer::decode(&self.load::<16>(36_864 + 16 * u64::from(self.count - 1))).outcome
    }
}

fn takes_256_clients_that_cannot_reach_each_other(home: &Path) {
    std::fs::write(home.join("root/all"), "").unwrap();
    // The service has its socket once this has an answer.
    ServiceStatus::of(home.join("memory")).unwrap();
    let mut clients =
        Vec::from_iter((0..256).map(|_| Client::greet(home, 2, SealFlags::SHRINK).unwrap()));
    let mut open = Command::new(Operation::Open, Target::default(), 0, 0);
    open.flags = Command::WRITABLE;
    for client in clients.iter_mut() {
        client.send(open, b"all");
    }
    for (index, client) in (0..).zip(&mut clients) {
        client.await_answer().unwrap();
        client.send(Command::new(Operation::Write, Target::default(), index, 1), &[index as u8]);
    }
    assert!(clients.iter().all(|client| client.await_answer() == Ok(1)));
    assert!(std::fs::read(home.join("root/all")).unwrap().into_iter().eq(0..=255));
    let status = ServiceStatus::of(home.join("memory")).unwrap();
    let writers = status.clients.iter().filter(|client| client.process_id == 4711);
    assert!(writers.map(|client| client.traffic.received_bytes).eq([4; 256]));

    // Past its own window a client has nothing, and damage to its ring silences only itself.
    let mut read = Command::new(Operation::Read, Target::default(), 0, 1);
    read.data = Place { offset: WINDOW_BYTES as u32, bytes: 1 };
    clients[0].send(read, &[0]);
    assert_eq!(clients[0].await_answer(), Err(Fault::BadPlace));
    clients[0].window.write_all_at(&[0xff; 64 << 10], 0).unwrap();
    clients[1].send(Command::new(Operation::Read, Target::default(), 200, 1), &[0]);
    assert_eq!((clients[1].await_answer(), clients[1].load(ARENA.into())), (Ok(1), [200]));

    links_lead_nowhere(home, &mut clients[2]);
    for (version, seals) in [(3, SealFlags::SHRINK), (2, SealFlags::empty())] {
        assert_eq!(Client::greet(home, version, seals).err(), Some([2, 2, 2]));
    }
}

/// The library resolves links itself, and so would never ask for these names.
fn links_lead_nowhere(home: &Path, client: &mut Client) {
    let root = home.join("root");
    std::fs::write(home.join("secret"), "secret").unwrap();
    std::os::unix::fs::symlink("..", root.join("folder")).unwrap();
    std::os::unix::fs::symlink("../secret", root.join("file")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(root.join("pipe")).status().unwrap().success()
    );
    for name in ["folder/secret", "file", "pipe", "../secret", "all"] {
        let target = Target { file: FileId(1), ..Target::default() };
        client.send(Command::new(Operation::Open, target, 0, 0), name.as_bytes());
        assert_eq!(client.await_answer().is_ok(), name == "all", "{name}");
    }
}

fn allow_all_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

#[test]
fn the_service_takes_256_clients_that_cannot_reach_each_other() {
    allow_all_descriptors();
    on_threads(&takes_256_clients_that_cannot_reach_each_other);
}

#[test]
#[ignore = "needs QEMU"]
fn the_firmware_takes_256_clients_that_cannot_reach_each_other() {
    allow_all_descriptors();
    on_firmware(&takes_256_clients_that_cannot_reach_each_other);
}

/// A folder behind the traits of the first release.
struct OldBoard {
    root: PathBuf,
    files: Mutex<HashMap<usize, File>>,
}

impl OldBoard {
    fn with<T>(
        &self,
        key: FileKey,
        call: impl FnOnce(&File) -> std::io::Result<T>,
    ) -> Result<T, Fault> {
        call(&self.files.lock()[&key.index()]).map_err(fault)
    }
}

fn fault(cause: std::io::Error) -> Fault {
    Fault::Storage(cause.raw_os_error().unwrap() as u16)
}

impl Storage for OldBoard {
    async fn open(&self, key: FileKey, name: Name<'_>, access: Access) -> Result<u64, Fault> {
        let parts = name.folders().chain([name.file()]).map(|part| str::from_utf8(part).unwrap());
        let mut options = File::options();
        options.read(true).write(access.is_writable).create_new(access.new_mode.is_some());
        let file = options.open(self.root.join(PathBuf::from_iter(parts))).map_err(fault)?;
        self.files.lock().insert(key.index(), file);
        self.with(key, |file| Ok(file.metadata()?.ino()))
    }

    async fn close(&self, key: FileKey) -> Result<(), Fault> {
        self.files.lock().remove(&key.index()).map(drop).ok_or(Fault::NotOpen)
    }

    async fn read(&self, key: FileKey, offset: u64, into: Span<'_>) -> Result<u64, Fault> {
        let mut bytes = vec![0; into.byte_count()];
        let len = self.with(key, |file| file.read_at(&mut bytes, offset))?;
        into.copy_from(&bytes);
        Ok(len as u64)
    }

    async fn write(&self, key: FileKey, offset: u64, from: Span<'_>) -> Result<u64, Fault> {
        let mut bytes = vec![0; from.byte_count()];
        from.copy_to(&mut bytes);
        self.with(key, |file| Ok(file.write_at(&bytes, offset)? as u64))
    }

    async fn truncate(&self, key: FileKey, bytes: u64) -> Result<(), Fault> {
        self.with(key, |file| file.set_len(bytes))
    }

    async fn size(&self, key: FileKey) -> Result<u64, Fault> {
        self.with(key, |file| Ok(file.metadata()?.len()))
    }

    async fn sync(&self, key: FileKey) -> Result<(), Fault> {
        self.with(key, File::sync_all)
    }
}

impl Platform for OldBoard {
    fn now_ns(&self) -> u64 {
        0
    }

    async fn pause(&self, _: u64) {}

    fn wake(&self, _: &AtomicU32) {}

    fn log(&self, _: usize, _: Event) {}
}

#[test]
fn a_device_of_version_1_is_still_used_and_says_what_it_lacks() {
    let (home, is_over) = (home(), AtomicBool::new(false));
    let (path, root) = (home.path().join("memory"), home.path().join("root"));
    let server = Server::bind(&path, &root).unwrap();
    let memory =
        memmap2::MmapRaw::map_raw(&File::options().read(true).write(true).open(&path).unwrap())
            .unwrap();
    // SAFETY: The mapping starts at a page, has a region's length, and outlives the threads.
    let region = unsafe { Region::at(std::ptr::NonNull::new(memory.as_mut_ptr()).unwrap()) };
    let board = OldBoard { root: root.clone(), files: Mutex::default() };
    let service = Box::<Service<parking_lot::RawMutex>>::default();
    let use_it = || {
        let stage = stage(2, home.path());
        files::every_rank_reads_what_any_rank_wrote(&stage);
        files::overlapping_writes_keep_their_order(&stage);
        sets::many_sets_are_open_at_once_and_each_concentrator_counts(&stage);
        sets::a_subfile_that_changes_during_fuse_stops_it(&stage);
        stage.run(|world| {
            let scanned = stage.scratch(world)?.crc32c(0, 1).map(drop);
            let checked =
                Options::new().offload(&path).checksums(true).create_set(world, root.join("set"));
            for error in [scanned.unwrap_err(), checked.unwrap_err()] {
                assert!(error.to_string().contains("speaks version 1"), "{error}");
            }
            Ok(())
        });
    };
    std::thread::scope(|scope| {
        scope.spawn(|| server.watch(|| is_over.load(SeqCst)).unwrap());
        scope.spawn(|| {
            Worker::announce(&service, region, &board, &board, false).run(|has_moved, _| {
                region.beat();
                std::thread::sleep(Duration::from_micros(if has_moved { 0 } else { 100 }));
                !is_over.load(SeqCst)
            });
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(use_it));
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
}
