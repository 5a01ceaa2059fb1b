//! The thread that moves a rank's packets while the program computes. It runs only where the
//! transport allows it, and rests unless the rank has something to serve.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::{Endpoint, Signal, Threading};
use crate::{Error, Result};

type Reason = Box<dyn Fn() -> bool + Send>;

#[derive(Default)]
pub(super) struct Listener {
    thread: Mutex<Option<JoinHandle<()>>>,
    reasons: Mutex<Vec<(&'static str, Reason)>>,
    change: Signal,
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
        if self.rank_count() == 1 || self.threading() != Threading::Background {
            return Ok(());
        }
        let Listener { thread, reasons, change, .. } = &self.listener;
        let mut reasons = reasons.lock();
        reasons.retain(|(other, _)| *other != who);
        reasons.push((who, Box::new(is_needed)));
        change.notify();
        let (mut thread, endpoint) = (thread.lock(), self.clone());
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
        // A panic there is our own bug, and has been printed.
        let thread = self.listener.thread.lock().take();
        drop(thread.map(JoinHandle::join));
    }
}

impl Listener {
    fn run(&self, endpoint: &Endpoint) {
        let is_stopped = || self.is_stopped.load(SeqCst);
        let is_needed = || self.reasons.lock().iter().any(|(_, is_needed)| is_needed());
        while !is_stopped() {
            self.change.wait_for(|| (is_stopped() || is_needed()).then_some(()));
            endpoint.listen(|| is_stopped() || !is_needed());
        }
    }
}
