//! The threads of one master. They live as long as it does, and the calling thread is one of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::error::catch;
use crate::transport::{Role, Signal};
use crate::{Error, Result, World};

type Callback<'a> = dyn Fn(usize) -> Result<()> + Sync + 'a;

/// The generation that tells the threads to end.
const STOP: u64 = u64::MAX;

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    world: World,
    /// The callback that the threads run. It borrows from the caller of [`Workers::run`], whatever
    /// its type says.
    callback: Mutex<Option<&'static Callback<'static>>>,
    generation: AtomicU64,
    started: Signal,
    running_count: AtomicUsize,
    error: Mutex<Option<Error>>,
}

impl Workers {
    pub(super) fn start(world: &World, count: usize) -> Result<Self> {
        let shared = Arc::new(Shared {
            world: world.clone(),
            callback: Mutex::new(None),
            generation: AtomicU64::new(0),
            started: Signal::default(),
            running_count: AtomicUsize::new(0),
            error: Mutex::new(None),
        });
        let mut workers = Self { shared, threads: Vec::new() };
        for index in 1..count {
            let shared = workers.shared.clone();
            let thread = thread::Builder::new().name(format!("gabion-worker-{index}"));
            let thread = thread.spawn(move || shared.serve(index));
            workers.threads.push(thread.map_err(Error::no_thread)?);
        }
        Ok(workers)
    }

    /// Calls `callback` once on each worker if it `is_shared`, and else on the calling one, with
    /// the worker's index. An error ends the world, which tells the other workers to stop.
    pub(super) fn run(&mut self, is_shared: bool, callback: &Callback<'_>) -> Result<()> {
        let shared = &*self.shared;
        if !is_shared || self.threads.is_empty() {
            shared.work(callback, 0);
            return shared.error.lock().take().map_or(Ok(()), Err);
        }
        // SAFETY: Only the lifetime changes. The threads use the callback only while
        // `running_count` counts them, and `loan` waits for that to reach zero, however this
        // function ends.
        let erased =
            unsafe { std::mem::transmute::<&Callback<'_>, &'static Callback<'static>>(callback) };
        let loan = CallbackLoan(shared);
        *shared.callback.lock() = Some(erased);
        shared.running_count.store(self.threads.len(), SeqCst);
        shared.generation.fetch_add(1, SeqCst);
        shared.started.notify();
        shared.work(callback, 0);
        shared
            .world
            .endpoint()
            .wait_through_failure(Role::Waiter, || loan.has_ended().then_some(()));
        drop(loan);
        shared.error.lock().take().map_or(Ok(()), Err)
    }
}

/// Keeps the caller of [`Workers::run`] from leaving while the threads borrow its callback.
struct CallbackLoan<'a>(&'a Shared);

impl CallbackLoan<'_> {
    fn has_ended(&self) -> bool {
        self.0.running_count.load(SeqCst) == 0
    }
}

impl Drop for CallbackLoan<'_> {
    fn drop(&mut self) {
        // The threads are still running here only if Gabion's own code has panicked.
        while !self.has_ended() {
            self.0.world.abort(&Error::Panicked("its message is on that rank's stderr".into()));
            thread::yield_now();
        }
        *self.0.callback.lock() = None;
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let mut seen = 0;
        loop {
            seen = self
                .started
                .wait_for(|| Some(self.generation.load(SeqCst)).filter(|&now| now != seen));
            if seen == STOP {
                return;
            }
            let callback = self.callback.lock().expect("a generation starts with a callback");
            self.work(callback, index);
            if self.running_count.fetch_sub(1, SeqCst) == 1 {
                self.world.endpoint().notify();
            }
        }
    }

    /// Runs `callback`, and records its error. This never unwinds, whatever the callback, its error
    /// or its panic do.
    fn work(&self, callback: &Callback<'_>, index: usize) {
        if let Err(error) = catch(|| callback(index)) {
            self.world.abort(&error);
            let mut first = self.error.lock();
            *first = Some(match first.take() {
                Some(earlier) => earlier.or_cause(error),
                None => error,
            });
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.generation.store(STOP, SeqCst);
        self.shared.started.notify();
        // A worker catches its callback's panics, so it has none to report.
        for thread in self.threads.drain(..) {
            drop(thread.join());
        }
    }
}
