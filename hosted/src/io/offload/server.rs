//! The host's side of starting a service, and the firmware's loop on threads.
//!
//! One thread watches the rings, and sleeps on the doorbell when they stay empty. While it is awake,
//! the others look in every few milliseconds, and so join in when the storage is slow.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use gabion_accel::rings::Region;
use gabion_core::io::offload::Outage;
use gabion_firmware::{Event, Platform, Worker};
use parking_lot::RawMutex;

use super::folder::Folder;
use super::memory::{self, Memory, SERVICE_LOCK};
use crate::io::Options;
use crate::io::path::require_regular;
use crate::transport::Signal;
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(250);
/// A client that has just had its answers usually sends more within this time.
const LINGER_TIME: Duration = Duration::from_micros(200);
const HELPER_NAP: Duration = Duration::from_millis(5);

/// The shared memory of an offload service, which clients name in [`Options::offload`].
#[derive(Debug)]
pub struct Server {
    memory: Memory,
    path: PathBuf,
    root: PathBuf,
}

impl Server {
    /// Makes the file `path`, or takes over that of a service that has ended, to serve the files
    /// below `root`. Whoever may write to it can use the service; a new one is the owner's alone.
    ///
    /// # Errors
    /// If `root` is no folder, or `path` is in use or is some other file.
    pub fn bind(path: impl AsRef<Path>, root: impl AsRef<Path>) -> Result<Self> {
        let (path, root) = (path.as_ref().to_owned(), root.as_ref());
        let root =
            root.join("").canonicalize().map_err(|cause| Error::file("serve", root, cause))?;
        let memory = claim(&path).map_err(|cause| Error::file("serve at", &path, cause))?;
        memory.region().prepare(root.as_os_str().as_encoded_bytes());
        Ok(Self { memory, path, root })
    }

    /// Serves in this process until `is_over`, which is asked four times a second. It has the
    /// [workers](Options::workers) of `options`.
    ///
    /// # Errors
    /// If the root cannot be opened, or a thread cannot start.
    pub fn serve(self, options: &Options, is_over: impl FnMut() -> bool) -> Result<()> {
        let worker_count = options.chosen_worker_count()?;
        let root =
            File::open(&self.root).map_err(|cause| Error::file("serve", &self.root, cause))?;
        let (service, folder, clock) = (Box::default(), Folder::new(root), Linux(Instant::now()));
        let crew = Crew {
            worker: Worker::announce(&service, self.memory.region(), &folder, &clock, true),
            region: self.memory.region(),
            is_awake: AtomicBool::new(true),
            is_stopped: AtomicBool::new(false),
            change: Signal::default(),
        };
        thread::scope(|scope| {
            let start = |index| {
                let (crew, builder) = (&crew, thread::Builder::new().name("gabion-serve".into()));
                builder.spawn_scoped(scope, move || crew.work(index)).map(drop)
            };
            let started = (0..worker_count).try_for_each(start).map_err(Error::no_thread);
            let outcome = started.and_then(|()| self.tend(true, is_over));
            crew.is_stopped.store(true, SeqCst);
            crew.change.notify();
            self.memory.press_doorbell();
            outcome
        })
    }

    /// Leaves the serving to a device that shares the memory. Until `is_over`, which is asked four
    /// times a second, it shows clients that the device is there, and frees the queues of dead ones.
    ///
    /// # Errors
    /// If the file's locks cannot be read.
    pub fn watch(self, is_over: impl FnMut() -> bool) -> Result<()> {
        self.tend(false, is_over)
    }

    fn tend(&self, beats: bool, mut is_over: impl FnMut() -> bool) -> Result<()> {
        while !is_over() {
            beats.then(|| self.memory.region().beat());
            self.memory.sweep().map_err(|cause| Error::file("serve at", &self.path, cause))?;
            thread::sleep(TICK);
        }
        Ok(())
    }
}

fn claim(path: &Path) -> io::Result<Memory> {
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
    let bytes = require_regular(file.metadata()?)?.len();
    if memory::recognize(&file) == Err(Outage::Foreign) {
        return Err(io::Error::other("it is some other file, which would be overwritten"));
    }
    let memory = Memory::map(file)?;
    if !memory.try_lock(SERVICE_LOCK)? {
        return Err(io::Error::other("another service is running there"));
    }
    // With the signature first, the next service knows the file whenever this one is killed.
    memory.file.write_all_at(&Region::SIGNATURE, 0)?;
    memory.file.set_len(bytes.max(Region::BYTES as u64))?;
    memory.reserve(0..Region::pair_range(0).start).map(|()| memory)
}

struct Crew<'a> {
    worker: Worker<'a, RawMutex, Folder, Linux>,
    region: &'a Region,
    /// Whether the first thread is.
    is_awake: AtomicBool,
    is_stopped: AtomicBool,
    change: Signal,
}

impl Crew<'_> {
    fn work(&self, index: u32) {
        let mut busy = Instant::now();
        let outcome = crate::error::catch(|| {
            while !self.is_stopped.load(SeqCst) {
                match index {
                    _ if self.step() => busy = Instant::now(),
                    0 if busy.elapsed() < LINGER_TIME => thread::yield_now(),
                    0 => {
                        self.sleep();
                        busy = Instant::now();
                    }
                    _ => self.rest(),
                }
            }
            Ok(())
        });
        outcome.unwrap_or_else(|panic| self.region.mark_crash(panic));
    }

    fn step(&self) -> bool {
        pin!(self.worker.step()).poll(&mut Context::from_waker(Waker::noop())) == Poll::Ready(true)
    }

    fn sleep(&self) {
        let doorbell = self.region.arm_doorbell();
        if self.is_stopped.load(SeqCst) || self.step() {
            return;
        }
        self.is_awake.store(false, SeqCst);
        memory::sleep(doorbell, None);
        self.is_awake.store(true, SeqCst);
        self.change.notify();
    }

    fn rest(&self) {
        let may_be_needed = || self.is_awake.load(SeqCst) || self.is_stopped.load(SeqCst);
        self.change.wait_for(|| may_be_needed().then_some(()));
        thread::sleep(HELPER_NAP);
    }
}

struct Linux(Instant);

impl Platform for Linux {
    fn now_ns(&self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }

    async fn pause(&self, wait_us: u64) {
        thread::sleep(Duration::from_micros(wait_us));
    }

    fn wake(&self, word: &AtomicU32) {
        memory::wake(word);
    }

    fn log(&self, pair: usize, event: Event) {
        tracing::info!(pair, ?event);
    }
}
