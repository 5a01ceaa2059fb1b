//! What each core runs: a few *lanes*, each of which takes one step of the service after another.
//! While one lane waits for a copy or for the storage, the others go on.

use core::cell::Cell;
use core::pin::pin;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::task::{Context, Waker};

use gabion_accel::service::Workspace;

use super::{HAS_CRASHED, MAX_CORE_COUNT, STACK_PAGES, WORKER, clock, dma, until};

const LANE_COUNT: usize = 4;
/// The size of a lane's buffer. It must also hold the status of all clients.
const BUFFER_BYTES: usize = 20 << 10;

/// The calls of a lane take less of the stack than this. The largest are those of a scan.
const MAX_FRAME_BYTES: usize = 32 << 10;
const PAGE_BYTES: usize = 4096;

/// An idle core looks this often before its first nap. The naps then grow by doubling.
const SPIN_COUNT: u32 = 32;
const FIRST_NAP_US: u64 = 16;
const NAPS_PER_DOUBLING: u32 = 4;
const MAX_DOUBLING_COUNT: u32 = 16;
const MAX_IDLE_NAP_US: u64 = 2000;
const MAX_BUSY_NAP_US: u64 = 50;

static mut BUFFERS: [[[u8; BUFFER_BYTES]; LANE_COUNT]; MAX_CORE_COUNT] = [[[0; _]; _]; _];
static mut WORKSPACE: Workspace = Workspace::new();

/// What the lanes of one core are doing.
#[derive(Default)]
struct Activity {
    /// The lanes that are within a step.
    busy_count: Cell<usize>,
    /// Whether a step has ended since the last look.
    has_worked: Cell<bool>,
}

impl Activity {
    /// Takes one `step` after another, and lets the other lanes run in between.
    async fn repeat(&self, mut step: impl AsyncFnMut() -> bool) -> ! {
        loop {
            self.busy_count.update(|count| count + 1);
            if step().await {
                self.has_worked.set(true);
            }
            self.busy_count.update(|count| count - 1);
            let mut has_waited = false;
            until(|| {
                let is_resumed = has_waited;
                has_waited = true;
                is_resumed.then_some(())
            })
            .await;
        }
    }
}

/// Serves until some core crashes. The one core that `does_long_work` has a further lane for that.
///
/// # Safety
/// Each core may call it once, and only one may do long work.
pub(super) unsafe fn serve(core: usize, does_long_work: bool) {
    let worker = WORKER.wait();
    let activity = &Activity::default();
    // SAFETY: The caller's promise.
    let buffers = unsafe { &mut BUFFERS[core] };
    let lane = |buffer: &'static mut [u8; _]| activity.repeat(async || worker.step(buffer).await);
    let [first, second, third, fourth] = buffers;
    let mut lanes = [pin!(lane(first)), pin!(lane(second)), pin!(lane(third)), pin!(lane(fourth))];
    let mut long_lane = pin!(activity.repeat(async || {
        let workspace = &raw mut WORKSPACE;
        // SAFETY: Only one core ever polls this lane.
        worker.step_long(unsafe { &mut *workspace }).await
    }));
    let futures_bytes = LANE_COUNT * size_of_val(&*lanes[0]) + size_of_val(&*long_lane);
    assert!(futures_bytes + MAX_FRAME_BYTES <= STACK_PAGES * PAGE_BYTES, "the stack is too small");
    let mut context = Context::from_waker(Waker::noop());
    let (mut idle_count, mut most_busy_count) = (0u32, 0);
    while !HAS_CRASHED.load(SeqCst) {
        let busy_before = activity.busy_count.get();
        for lane in &mut lanes {
            let _ = lane.as_mut().poll(&mut context);
        }
        if does_long_work {
            let _ = long_lane.as_mut().poll(&mut context);
        }
        if core == 0 {
            dma::registers().heartbeat.fetch_add(1, Relaxed);
        }
        let busy_count = activity.busy_count.get();
        if busy_count > most_busy_count {
            most_busy_count = busy_count;
            defmt::info!("core {} has {} steps in flight", core, busy_count);
        }
        let has_moved = activity.has_worked.take() || busy_count != busy_before;
        idle_count = if has_moved { 0 } else { idle_count.saturating_add(1) };
        if let Some(nap_count) = idle_count.checked_sub(SPIN_COUNT) {
            let limit_us = if busy_count > 0 { MAX_BUSY_NAP_US } else { MAX_IDLE_NAP_US };
            clock::nap(
                limit_us
                    .min(FIRST_NAP_US << (nap_count / NAPS_PER_DOUBLING).min(MAX_DOUBLING_COUNT)),
            );
        }
    }
}
