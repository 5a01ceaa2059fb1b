//! The thread that moves a rank's packets while the program computes. It runs only where the
//! transport allows it, and rests unless the rank has something to serve or long messages to
//! advance.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Activity, Endpoint, Signal, Threading};
use crate::nap::NapPolicy;
use crate::{Error, Result};

/// The shortest and the longest nap between two polls that advance long messages. The shortest is
/// for when some are under way. Each poll takes the core from a thread that computes.
const ADVANCE_NAPS: NapPolicy =
    NapPolicy { shortest: Duration::from_millis(1), longest: Duration::from_millis(16) };

type Reason = Box<dyn Fn() -> bool + Send>;

#[derive(Default)]
pub(super) struct Listener {
    thread: Mutex<Option<JoinHandle<()>>>,
    reasons: Mutex<Vec<(&'static str, Reason)>>,
    change: Signal,
    /// Whether the listener has a reason to run, but the transport does not allow it.
    is_missed: AtomicBool,
    advances_transfers: AtomicBool,
    is_stopped: AtomicBool,
}

impl Endpoint {
    /// Has packets moved in the background whenever `is_needed`. `who` calls this again each time
    /// that its answer turns to yes.
    pub(crate) fn listen_for(
        self: &Arc<Self>,
        who: &'static str,
        is_needed: impl Fn() -> bool + Send + 'static,
    ) -> Result<()> {
        let mut reasons = self.listener.reasons.lock();
        reasons.retain(|(other, _)| *other != who);
        reasons.push((who, Box::new(is_needed)));
        drop(reasons);
        self.listener.is_missed.store(self.threading() < Threading::Background, SeqCst);
        self.wake_listener()
    }

    /// Has long messages advance from now on, even while all of the program's threads compute. MPI
    /// moves them only inside its calls.
    pub(crate) fn advance_in_background(self: &Arc<Self>) -> Result<()> {
        self.listener.advances_transfers.store(true, SeqCst);
        self.wake_listener()
    }

    /// Moves packets if others may be waiting for that, and no thread can do it in the background.
    /// A call that may never wait makes up for the listener in this way.
    #[inline]
    pub(crate) fn stand_in_for_listener(&self) {
        if self.listener.is_missed.load(SeqCst) {
            self.progress();
        }
    }

    fn wake_listener(self: &Arc<Self>) -> Result<()> {
        if self.rank_count() == 1 || self.threading() != Threading::Background {
            return Ok(());
        }
        let Listener { thread, change, .. } = &self.listener;
        change.notify();
        let mut thread = thread.lock();
        let endpoint = self.clone();
        if thread.is_none() {
            let builder = thread::Builder::new().name("gabion-listener".into());
            let started = builder.spawn(move || endpoint.listener.run(&endpoint));
            *thread = Some(started.map_err(Error::no_thread)?);
        }
        Ok(())
    }

    pub(crate) fn stop_listener(&self) {
        self.listener.is_stopped.store(true, SeqCst);
        self.listener.change.notify();
        self.notify();
        // A panic of the listener is our own bug, and has been printed.
        let thread = self.listener.thread.lock().take();
        if let Some(thread) = thread {
            drop(thread.join());
        }
    }
}

impl Listener {
    fn run(&self, endpoint: &Endpoint) {
        let is_stopped = || self.is_stopped.load(SeqCst);
        let is_needed = || self.reasons.lock().iter().any(|(_, is_needed)| is_needed());
        let mut nap = ADVANCE_NAPS.shortest;
        loop {
            let epoch = self.change.epoch();
            if is_stopped() {
                return;
            } else if is_needed() {
                endpoint.listen(|| is_stopped() || !is_needed());
            } else if self.advances_transfers.load(SeqCst) {
                let is_active = endpoint.progress_unless_waited_on() >= Activity::Transferring;
                nap = if is_active { ADVANCE_NAPS.shortest } else { ADVANCE_NAPS.after(nap) };
                self.change.sleep(epoch, Some(nap), || false);
            } else {
                self.change.sleep(epoch, None, || false);
            }
        }
    }
}
