//! Ranks as MPI processes.
//!
//! This module calls MPI through the `mpi` crate's bindings, and not through its wrappers: those
//! finalize during a panic, panic on a dropped request or a large count, and free a communicator
//! that they only borrowed.

mod communicator;
mod host;
mod link;
mod roll_call;
mod runtime;
mod traffic;
mod ulfm;

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Instant;

use gabion_core::Rank;
use mpi::ffi::{self, MPI_Comm};
use parking_lot::Mutex;

use self::communicator::{Communicator, napping};
use self::host::HostWindow;
pub(crate) use self::roll_call::join_as_service;
use self::runtime::Level;
pub(crate) use self::runtime::is_running;
use self::traffic::Traffic;
use super::{
    Activity, BufferFor, FAILED_CLOSE_TIMEOUT, Packet, Ring, Signal, Threading, Transport, Window,
};
use crate::{Error, Result};

struct Mpi {
    rank: Rank,
    rank_count: u32,
    threading: Threading,
    /// The only thread that may call MPI, at the levels that have one.
    funnel: Option<ThreadId>,
    signal: Arc<Signal>,
    window: Option<Arc<Window>>,
    /// The communicator and its packets, until the transport is closed.
    traffic: Mutex<Option<Traffic>>,
}

/// Joins all the processes that MPI knows of, but for offload services.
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
    runtime::level()?;
    // SAFETY: The bindings' constants are initialized before `main`, and a handle is plain bits.
    // Open MPI turns a number that it does not know into zero.
    if unsafe { [ffi::RSMPI_COMM_NULL, std::mem::zeroed()] }.contains(&original) {
        return Err(Error::usage("the communicator is null, or unknown to MPI"));
    }
    // SAFETY: As above.
    if original == unsafe { ffi::RSMPI_COMM_WORLD } {
        return connect(roll_call::program_communicator(None)?);
    }
    connect(Communicator::duplicate(original)?)
}

fn connect(communicator: Communicator) -> Result<Box<dyn Transport>> {
    let level = runtime::level()?;
    let (rank, rank_count) = communicator.place()?;
    let threading = match level {
        Level::Single => Threading::Forbidden,
        Level::Multiple => Threading::Background,
        // No call of the program's own can collide with ours in an MPI that we started.
        Level::Serialized if runtime::is_ours() => Threading::Background,
        Level::Funneled | Level::Serialized => Threading::InsideCalls,
    };
    let funnel = (level <= Level::Funneled).then(|| thread::current().id());
    let host = HostWindow::open(&communicator)?;
    let signal = Arc::default();
    let window = host.as_ref().map(|host| host.window.clone());
    let traffic = Mutex::new(Some(Traffic::new(communicator, host)));
    Ok(Box::new(Mpi { rank, rank_count, threading, funnel, signal, window, traffic }))
}

impl Mpi {
    fn may_call(&self) -> bool {
        let may_collide =
            self.threading < Threading::Background && super::WORKS_IN_BACKGROUND.get();
        !may_collide && self.funnel.is_none_or(|funnel| funnel == thread::current().id())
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
        let was_transferring = traffic.is_transferring();
        traffic.enqueue(to, packet);
        if self.may_call() {
            traffic.flush();
        }
        // A thread that naps must now poll, or poll more often.
        if !self.may_call() || (traffic.is_transferring() && !was_transferring) {
            self.signal.notify();
        }
    }

    #[inline]
    fn rings(&self, reader: Rank, writer: Rank) -> Option<&[Ring]> {
        self.window.as_ref().filter(|window| window.reaches(writer))?.rings(reader)
    }

    fn window(&self) -> Option<&Arc<Window>> {
        self.window.as_ref()
    }

    fn poll(
        &self,
        buffer_for: BufferFor<'_>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity> {
        match self.traffic.lock().as_mut() {
            Some(traffic) if self.may_call() => traffic.poll(buffer_for, arrived),
            _ => Ok(Activity::Signalled),
        }
    }

    fn poll_leave(&self, wants_successor: bool) -> Option<bool> {
        match self.traffic.lock().as_mut() {
            Some(traffic) if self.may_call() && is_running() => traffic.poll_leave(wants_successor),
            _ => Some(false),
        }
    }

    fn successor(&self) -> Result<Box<dyn Transport>> {
        let traffic = self.traffic.lock();
        connect(traffic.as_ref().expect("it is closed only afterwards").shrink()?)
    }

    fn close(&self, has_failed: bool) {
        let Some(traffic) = self.traffic.lock().take() else { return };
        let deadline = has_failed.then(|| Instant::now() + FAILED_CLOSE_TIMEOUT);
        let mut nap = napping();
        let mut keep_waiting = || nap().is_ok() && deadline.is_none_or(|at| Instant::now() < at);
        if self.may_call() && is_running() {
            // The world has ended, so nobody is left to hear of an error.
            let _ = traffic.close(&mut keep_waiting);
        }
    }
}
