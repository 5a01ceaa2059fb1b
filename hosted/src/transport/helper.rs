//! The thread that does the slow part of a handler's work, such as spilling or opening a file.
//!
//! The thread starts with the first deferred task, and does the tasks in order. Where there may be
//! no threads, the thread that moved the packet does the task afterwards.

use std::collections::VecDeque;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::{Endpoint, Signal, Threading};
use crate::{Error, Result};

type DeferredTask = Box<dyn FnOnce(&Endpoint) -> Result<()> + Send>;

#[derive(Default)]
pub(super) struct Helper {
    state: Mutex<State>,
    change: Signal,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<DeferredTask>,
    thread: Option<JoinHandle<()>>,
    is_stopped: bool,
}

impl Endpoint {
    /// Has `task` done soon, while packets keep moving. Its error ends the world.
    pub(crate) fn defer(
        &self,
        task: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut state = self.helper.state.lock();
        if state.is_stopped {
            return Ok(());
        }
        state.tasks.push_back(Box::new(task));
        if state.thread.is_none() && self.threading() > Threading::Forbidden {
            let endpoint = self.own.upgrade().expect("an endpoint lives in an `Arc`");
            let builder = thread::Builder::new().name("gabion-helper".into());
            let started = builder.spawn(move || endpoint.run_helper());
            state.thread = Some(started.map_err(Error::no_thread)?);
        }
        self.helper.change.notify();
        Ok(())
    }

    pub(super) fn run_tasks_without_helper(&self) {
        while self.threading() == Threading::Forbidden
            && let Some(task) = self.next_task()
        {
            self.run_task(task);
        }
    }

    /// Waits for the tasks that have been deferred so far, and refuses any more.
    pub(crate) fn stop_helper(&self) {
        let mut state = self.helper.state.lock();
        state.is_stopped = true;
        let thread = state.thread.take();
        drop(state);
        self.helper.change.notify();
        // A panic of the helper is our own bug, and has been printed.
        if let Some(thread) = thread {
            drop(thread.join());
        }
    }

    fn run_helper(&self) {
        super::enter_background();
        loop {
            let epoch = self.helper.change.epoch();
            let is_stopped = self.helper.state.lock().is_stopped;
            match self.next_task() {
                Some(task) => self.run_task(task),
                None if is_stopped => return,
                None => self.helper.change.sleep(epoch, None, || false),
            }
        }
    }

    fn next_task(&self) -> Option<DeferredTask> {
        self.helper.state.lock().tasks.pop_front()
    }

    fn run_task(&self, task: DeferredTask) {
        self.guard(|| task(self));
        self.notify();
    }
}
