//! The thread that does the slow part of a handler's work, such as spilling or opening a file.
//!
//! It starts with the first *chore*, and does them in order. Where there may be no threads, the
//! thread that moved the packet does the chore afterwards.

use std::collections::VecDeque;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::{Endpoint, Signal, Threading};
use crate::{Error, Result};

type Chore = Box<dyn FnOnce(&Endpoint) -> Result<()> + Send>;

#[derive(Default)]
pub(super) struct Helper {
    state: Mutex<State>,
    change: Signal,
}

#[derive(Default)]
struct State {
    chores: VecDeque<Chore>,
    thread: Option<JoinHandle<()>>,
    is_stopped: bool,
}

impl Endpoint {
    /// Has `chore` done soon, while packets keep moving. Its error ends the world.
    pub(crate) fn defer(
        &self,
        chore: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut state = self.helper.state.lock();
        if state.is_stopped {
            return Ok(());
        }
        state.chores.push_back(Box::new(chore));
        if state.thread.is_none() && self.threading() > Threading::Forbidden {
            let endpoint = self.own.upgrade().expect("an endpoint lives in an `Arc`");
            let builder = thread::Builder::new().name("gabion-helper".into());
            let started = builder.spawn(move || endpoint.run_helper());
            state.thread = Some(started.map_err(Error::no_thread)?);
        }
        self.helper.change.notify();
        Ok(())
    }

    pub(super) fn run_chores_without_helper(&self) {
        while self.threading() == Threading::Forbidden
            && let Some(chore) = self.next_chore()
        {
            self.run_chore(chore);
        }
    }

    /// Waits for the chores that have been deferred so far, and refuses any more.
    pub(crate) fn stop_helper(&self) {
        let mut state = self.helper.state.lock();
        state.is_stopped = true;
        let thread = state.thread.take();
        drop(state);
        self.helper.change.notify();
        // A panic there is our own bug, and has been printed.
        drop(thread.map(JoinHandle::join));
    }

    fn run_helper(&self) {
        super::enter_background();
        loop {
            let epoch = self.helper.change.epoch();
            let is_stopped = self.helper.state.lock().is_stopped;
            match self.next_chore() {
                Some(chore) => self.run_chore(chore),
                None if is_stopped => return,
                None => self.helper.change.sleep(epoch, None, || false),
            }
        }
    }

    fn next_chore(&self) -> Option<Chore> {
        self.helper.state.lock().chores.pop_front()
    }

    fn run_chore(&self, chore: Chore) {
        self.guard(|| chore(self));
        self.notify();
    }
}
