//! The service's workers as threads.
//!
//! The *leader* thread watches the doorbells, and sleeps when they stay silent. While it is awake,
//! the *helper* threads look for work every few milliseconds, and so join in when the storage is
//! slow. Work near storage has threads of its own.

use std::fs::File;
use std::path::Path;
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use gabion_accel::service::{Board, CopyEngine, Event, Service, Worker, Workspace};
use gabion_core::driver::io::window::MAX_TRANSFER_BYTES;
use parking_lot::RawMutex;

use super::root::RootFolder;
use crate::io::storage::calls::error_of;
use crate::transport::Signal;
use crate::{Error, Result};

/// The most clients of a service at once.
pub(crate) const CLIENT_COUNT: usize = 1024;
/// The leader spins for this long before it sleeps. A client that has just had its answers usually
/// sends more within this time.
const SPIN_TIME: Duration = Duration::from_micros(200);
const HELPER_NAP: Duration = Duration::from_millis(5);
/// The state of a service is built on a stack, where an unoptimized build copies it a few times.
const BUILDER_STACK_BYTES: usize = 32 << 20;

/// An engine on whose doorbells a thread can sleep.
pub(crate) trait HostEngine: CopyEngine + Sync {
    /// Sleeps until a doorbell changes or [`Self::wake`] is called. It first makes sure that it
    /// will be woken, then calls `is_work`, and does not sleep if that returns true.
    fn sleep_unless(&self, is_work: impl FnOnce() -> bool);

    /// Ends the sleep in [`Self::sleep_unless`], or the next one if nobody sleeps.
    fn wake(&self);
}

/// Bytes that start at a page. Some processors copy from the page cache to other addresses slowly.
#[derive(bytemuck::Zeroable)]
#[repr(C, align(4096))]
struct TransferBuffer([u8; MAX_TRANSFER_BYTES as usize]);

/// Serves the files below `root` through `engine`, on `worker_count` threads for short commands.
/// Meanwhile this thread calls `poll_clients`, until that returns false.
///
/// # Errors
/// If the service cannot start, `poll_clients` fails, or a worker panics.
pub(crate) fn run(
    engine: &impl HostEngine,
    root: &Path,
    worker_count: u32,
    mut poll_clients: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let folder =
        RootFolder::new(File::open(root).map_err(|cause| Error::file("serve", root, cause))?);
    let builder = thread::Builder::new().stack_size(BUILDER_STACK_BYTES);
    let service = builder.spawn(Box::<Service<_, _>>::default).map_err(Error::no_thread)?.join();
    let service = service.expect("building it does not panic");
    let board = Linux(Instant::now());
    let workers = &Workers {
        worker: Worker::new(&service, engine, &folder, &board),
        engine,
        is_awake: AtomicBool::new(true),
        is_stopped: AtomicBool::new(false),
        crash: OnceLock::new(),
        change: Signal::default(),
        long_work: Signal::default(),
    };
    let core_count = thread::available_parallelism().map_or(1, usize::from) as u32;
    let outcome = thread::scope(|scope| {
        let long_worker_count = worker_count.min(core_count);
        let mut start_and_poll = || {
            for index in 0..worker_count + long_worker_count {
                let name = if index < worker_count { "gabion-serve" } else { "gabion-scan" };
                let builder = thread::Builder::new().name(name.into());
                let started =
                    builder.spawn_scoped(scope, move || workers.work(index, worker_count));
                started.map_err(Error::no_thread)?;
            }
            let mut should_go_on = true;
            while should_go_on && !workers.is_stopped.load(SeqCst) {
                should_go_on = poll_clients()?;
            }
            Ok(())
        };
        let outcome = start_and_poll();
        workers.stop();
        outcome
    });
    workers.crash.get().map_or(outcome, |message| Err(Error::Panicked(message.clone())))
}

struct Workers<'a, E> {
    worker: Worker<'a, RawMutex, E, RootFolder, Linux, CLIENT_COUNT>,
    engine: &'a E,
    /// Whether the leader thread is awake.
    is_awake: AtomicBool,
    is_stopped: AtomicBool,
    /// The message of a worker's panic.
    crash: OnceLock<String>,
    /// Tells the helper threads that the leader has woken.
    change: Signal,
    long_work: Signal,
}

impl<E: HostEngine> Workers<'_, E> {
    /// Runs thread `index`. Thread 0 is the leader, those below `worker_count` are helpers, and the
    /// rest do long work.
    fn work(&self, index: u32, worker_count: u32) {
        let outcome = crate::error::catch(|| {
            match index {
                0 => self.lead(),
                _ if index < worker_count => self.help(),
                _ => self.work_long(),
            }
            Ok(())
        });
        if let Err(Error::Panicked(message)) = outcome {
            self.crash.get_or_init(|| message);
            self.stop();
        }
    }

    fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.change.notify();
        self.long_work.notify();
        self.engine.wake();
    }

    fn lead(&self) {
        let mut buffer = bytemuck::zeroed_box::<TransferBuffer>();
        let mut busy = Instant::now();
        while !self.is_stopped.load(SeqCst) {
            if self.step(&mut buffer) {
                busy = Instant::now();
            } else if busy.elapsed() < SPIN_TIME {
                thread::yield_now();
            } else {
                self.engine.sleep_unless(|| {
                    let is_work = self.step(&mut buffer);
                    self.is_awake.store(is_work, SeqCst);
                    is_work
                });
                self.is_awake.store(true, SeqCst);
                self.change.notify();
                busy = Instant::now();
            }
        }
    }

    fn help(&self) {
        let mut buffer = bytemuck::zeroed_box::<TransferBuffer>();
        let may_be_needed = || self.is_awake.load(SeqCst) || self.is_stopped.load(SeqCst);
        while !self.is_stopped.load(SeqCst) {
            if !self.step(&mut buffer) {
                self.change.wait_for(|| may_be_needed().then_some(()));
                thread::sleep(HELPER_NAP);
            }
        }
    }

    fn work_long(&self) {
        let mut workspace = bytemuck::zeroed_box::<Workspace>();
        loop {
            let epoch = self.long_work.epoch();
            if self.is_stopped.load(SeqCst) {
                return;
            } else if self.complete(self.worker.step_long(&mut workspace)) {
                // The end of a long command may let other commands start.
                self.engine.wake();
            } else {
                self.long_work.sleep(epoch, None, || false);
            }
        }
    }

    fn step(&self, buffer: &mut TransferBuffer) -> bool {
        let has_worked = self.complete(self.worker.step(&mut buffer.0));
        if self.worker.has_long_work() {
            self.long_work.notify_one();
        }
        has_worked
    }

    /// Polls a step to its end. A step waits only for another worker's answers, which never come
    /// after that worker's panic.
    fn complete(&self, step: impl Future<Output = bool>) -> bool {
        let mut step = pin!(step);
        loop {
            match step.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(has_worked) => return has_worked,
                Poll::Pending if self.crash.get().is_some() => return false,
                Poll::Pending => thread::yield_now(),
            }
        }
    }
}

struct Linux(Instant);

impl Board for Linux {
    fn now_ns(&self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }

    fn log(&self, client: usize, event: Event) {
        match event {
            Event::Attached(process) => tracing::info!(client, process, "a client has come"),
            Event::Detached => tracing::info!(client, "a client has left"),
            Event::Garbled => tracing::warn!(client, "a client has damaged its ring"),
            Event::Failed(operation, fault) => {
                let cause = error_of(fault);
                tracing::warn!(client, ?operation, %cause, "a command has failed");
            }
            _ => tracing::info!(client, ?event),
        }
    }
}
