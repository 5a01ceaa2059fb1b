//! Ranks as MPI processes.
//!
//! This module calls MPI through the `mpi` crate's bindings, and not through its wrappers: those
//! finalize during a panic, panic on a dropped request or a large count, and free a communicator
//! that they only borrowed.

mod communicator;
mod runtime;
mod traffic;

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use gabion_core::Rank;
use mpi::ffi::{self, MPI_Comm};
use parking_lot::Mutex;

use self::communicator::Communicator;
use self::runtime::Level;
pub(crate) use self::runtime::is_running;
use self::traffic::Traffic;
use super::signal::Patience;
use super::{Activity, Buffer, Channel, Packet, Signal, Threading, Transport};
use crate::{Error, Result};

/// How long a rank of a failed world waits for the others. One that is stuck outside Gabion must
/// not keep the error from the caller.
const FAILED_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_micros(200);

struct Mpi {
    rank: Rank,
    rank_count: u32,
    threading: Threading,
    /// The only thread that may call MPI, at the levels that have one.
    funnel: Option<ThreadId>,
    signal: Arc<Signal>,
    /// `None` once closed.
    traffic: Mutex<Option<Traffic>>,
}

/// Joins all the processes that MPI knows of.
pub(crate) fn launch() -> Result<Box<dyn Transport>> {
    runtime::start()?;
    // SAFETY: The bindings' constants are initialized before `main`, and never written.
    adopt(unsafe { ffi::RSMPI_COMM_WORLD })
}

/// # Safety
/// MPI must have given out `handle`.
pub(crate) unsafe fn adopt_fortran(handle: i32) -> Result<Box<dyn Transport>> {
    runtime::level()?;
    // SAFETY: MPI is running, and the rest is the caller's promise.
    adopt(unsafe { ffi::RSMPI_Comm_f2c(handle) })
}

pub(crate) fn adopt(original: MPI_Comm) -> Result<Box<dyn Transport>> {
    let level = runtime::level()?;
    // SAFETY: The bindings' constants are initialized before `main`, and a handle is plain bits.
    // Open MPI turns a number that it does not know into zero.
    if unsafe { [ffi::RSMPI_COMM_NULL, std::mem::zeroed()] }.contains(&original) {
        return Err(Error::usage("the communicator is null, or unknown to MPI"));
    }
    let communicator = Communicator::duplicate(original)?;
    let (rank, rank_count) = communicator.place()?;
    let threading = match level {
        Level::Single => Threading::Forbidden,
        Level::Multiple => Threading::Background,
        // No call of the program's own can collide with ours in an MPI that we started.
        Level::Serialized if runtime::is_ours() => Threading::Background,
        Level::Funneled | Level::Serialized => Threading::InsideCalls,
    };
    let funnel = (level <= Level::Funneled).then(|| thread::current().id());
    let traffic = Mutex::new(Some(Traffic::new(communicator)?));
    Ok(Box::new(Mpi { rank, rank_count, threading, funnel, signal: Arc::default(), traffic }))
}

impl Mpi {
    fn may_call(&self) -> bool {
        self.funnel.is_none_or(|funnel| funnel == thread::current().id())
    }
}

impl Transport for Mpi {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn rank_count(&self) -> u32 {
        self.rank_count
    }

    fn process_rank_count(&self) -> u32 {
        1
    }

    fn threading(&self) -> Threading {
        self.threading
    }

    fn signal(&self) -> &Arc<Signal> {
        &self.signal
    }

    fn send(&self, to: Rank, packet: Packet) {
        let mut traffic = self.traffic.lock();
        let Some(traffic) = traffic.as_mut() else { return };
        traffic.enqueue(to, packet);
        if self.may_call() {
            traffic.flush();
        } else {
            self.signal.notify();
        }
    }

    fn poll(
        &self,
        buffer_for: &dyn Fn(Channel, usize) -> Buffer,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity> {
        match self.traffic.lock().as_mut() {
            Some(traffic) if self.may_call() => traffic.poll(buffer_for, arrived),
            _ => Ok(Activity::Signalled),
        }
    }

    fn close(&self, has_failed: bool) {
        let Some(traffic) = self.traffic.lock().take() else { return };
        let deadline = has_failed.then(|| Instant::now() + FAILED_CLOSE_TIMEOUT);
        let mut patience = Patience::default();
        let mut keep_waiting = || {
            patience.spin().inspect(|_| thread::sleep(NAP));
            deadline.is_none_or(|deadline| Instant::now() < deadline)
        };
        if self.may_call() && is_running() {
            // The world has ended, so nobody is left to hear of an error.
            let _ = traffic.close(&mut keep_waiting);
        }
    }
}
