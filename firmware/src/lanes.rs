//! Keeps several calls to the storage in flight on one core.

use core::pin::pin;
use core::task::{Context, Poll, Waker};

use lock_api::RawMutex;

use crate::{Platform, Storage, Worker};

impl<R: RawMutex, S: Storage, P: Platform> Worker<'_, R, S, P> {
    /// Runs four [steps](Self::step) side by side. After each look at them it calls `rest`, with
    /// whether one began or ended and how many wait for the storage, until that returns false.
    pub fn run(&self, mut rest: impl FnMut(bool, usize) -> bool) {
        let mut lanes = [pin!(None), pin!(None), pin!(None), pin!(None)];
        let mut context = Context::from_waker(Waker::noop());
        let mut may_start = true;
        loop {
            let (mut has_moved, mut may_find_work) = (false, may_start);
            for lane in &mut lanes {
                let is_new = lane.is_none() && may_find_work;
                if is_new {
                    lane.set(Some(self.step()));
                }
                match lane.as_mut().as_pin_mut().map(|step| step.poll(&mut context)) {
                    Some(Poll::Ready(has_worked)) => {
                        lane.set(None);
                        has_moved |= has_worked;
                        may_find_work &= has_worked;
                    }
                    _ => has_moved |= is_new,
                }
            }
            let waiting_count = lanes.iter().filter(|lane| lane.is_some()).count();
            may_start &= rest(has_moved, waiting_count);
            if !may_start && waiting_count == 0 {
                return;
            }
        }
    }
}
