//! A communicator of our own, and the few MPI calls that the transport makes on it.
//!
//! Every function needs MPI to be running, and a thread that its level allows to call it.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gabion_core::Rank;
use mpi::ffi::{self, MPI_Comm, MPI_Request, MPI_Status};

use super::runtime::{COMMUNICATOR_COUNT, call};
use super::ulfm::Ulfm;
use crate::transport::Channel;
use crate::transport::signal::Backoff;
use crate::{Error, Result};

/// MPI counts with an `int`, so a longer body travels in pieces of this size.
pub(super) const PIECE_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tag(c_int);

impl Tag {
    pub(super) const HEADER: Self = Self(0);
    /// Every MPI has at least this many tags above the header's.
    const BODY_COUNT: u32 = 32_767;

    pub(super) fn of_bodies(channel: Channel) -> Self {
        Self((1 + channel.0 % Self::BODY_COUNT) as c_int)
    }
}

/// A transfer that MPI has under way. Its memory must stay untouched until a test says it is done.
#[repr(transparent)]
pub(super) struct Request(MPI_Request);

// SAFETY: A handle only names an object inside MPI, and `call` serializes every use of it.
unsafe impl Send for Request {}

/// An agreement under way. Its flags are leaked unless it ends, as MPI may write to them later.
pub(super) struct Agreement {
    request: Request,
    flags: ManuallyDrop<Box<c_int>>,
}

impl Agreement {
    /// Yields the flags that all living ranks have set.
    pub(super) fn poll(&mut self) -> Option<c_int> {
        // The test reports a death that some rank had not known of as an error, but the agreement
        // ends all the same.
        let outcome = self.request.test();
        if self.request.is_done() {
            return Some(**self.flags);
        }
        outcome.is_err().then_some(0)
    }
}

pub(super) struct Communicator(MPI_Comm);

// SAFETY: As for `Request`.
unsafe impl Send for Communicator {}

fn null_request() -> MPI_Request {
    // SAFETY: The bindings' constants are initialized before `main`, and never written.
    unsafe { ffi::RSMPI_REQUEST_NULL }
}

fn start(function: impl FnOnce(&mut MPI_Request) -> c_int) -> Result<Request> {
    let mut request = null_request();
    call(|| function(&mut request)).map(|()| Request(request))
}

/// Passes the time between the tests of one wait, and never gives up.
pub(super) fn napping() -> impl FnMut() -> Result<bool> {
    const NAP: Duration = Duration::from_micros(200);
    let mut backoff = Backoff::default();
    move || {
        if backoff.spin().is_some() {
            std::thread::sleep(NAP);
        }
        Ok(true)
    }
}

fn count(bytes: usize) -> c_int {
    assert!(bytes <= PIECE_BYTES);
    bytes as c_int
}

impl Communicator {
    pub(super) fn duplicate(original: MPI_Comm) -> Result<Self> {
        let mut joins_two_groups = 0;
        // SAFETY: The caller's communicator is alive, and MPI only stores the answer.
        call(|| unsafe { ffi::MPI_Comm_test_inter(original, &mut joins_two_groups) })?;
        if joins_two_groups != 0 {
            return Err(Error::Usage("an intercommunicator cannot be a world".into()));
        }
        // A call that blocks would keep every other world from MPI, and so from serving the very
        // ranks that it waits for. The cell is leaked after an error, as MPI may write to it later.
        let cell = Box::into_raw(Box::new(original));
        // SAFETY: The caller's communicator is alive, and so is the cell until the request is done.
        let mut request = start(|request| unsafe { ffi::MPI_Comm_idup(original, cell, request) })?;
        let mut nap = napping();
        while request.test()?.is_none() {
            nap()?;
        }
        // SAFETY: MPI is done with the cell, which came from a box.
        Self::own(*unsafe { Box::from_raw(cell) })
    }

    /// Takes a communicator that MPI has just made for us.
    pub(super) fn own(own: MPI_Comm) -> Result<Self> {
        COMMUNICATOR_COUNT.fetch_add(1, SeqCst);
        // SAFETY: The communicator is ours, so the caller's error handler stays as it is.
        call(|| unsafe { ffi::MPI_Comm_set_errhandler(own, ffi::RSMPI_ERRORS_RETURN) })?;
        Ok(Self(own))
    }

    pub(super) fn handle(&self) -> MPI_Comm {
        self.0
    }

    /// Starts to agree on `flags` with all ranks that live.
    pub(super) fn start_agreement(&self, ulfm: &Ulfm, flags: c_int) -> Result<Agreement> {
        let mut flags = ManuallyDrop::new(Box::new(flags));
        // SAFETY: The communicator is alive, and the flags are never freed.
        let request = start(|request| unsafe { (ulfm.iagree)(self.0, &mut **flags, request) })?;
        Ok(Agreement { request, flags })
    }

    /// Returns this rank, and the number of ranks.
    pub(super) fn place(&self) -> Result<(Rank, u32)> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: The communicator is alive, and MPI only stores the answer.
        call(|| unsafe { ffi::MPI_Comm_rank(self.0, &mut rank) })?;
        // SAFETY: As above.
        call(|| unsafe { ffi::MPI_Comm_size(self.0, &mut size) })?;
        Ok((Rank(rank as u32), size as u32))
    }

    /// # Safety
    /// `bytes` must stay alive and unchanged until the request is done.
    pub(super) unsafe fn send(&self, to: Rank, tag: Tag, bytes: &[u8]) -> Result<Request> {
        let data = bytes.as_ptr().cast();
        let count = count(bytes.len());
        let to = to.0 as c_int;
        // SAFETY: The caller keeps the bytes, and `count` is their length.
        start(|request| unsafe {
            ffi::MPI_Isend(data, count, ffi::RSMPI_UINT8_T, to, tag.0, self.0, request)
        })
    }

    /// Receives from one rank, or from any.
    ///
    /// # Safety
    /// `bytes` must stay alive and unused until the request is done.
    pub(super) unsafe fn receive(
        &self,
        from: Option<Rank>,
        tag: Tag,
        bytes: &mut [u8],
    ) -> Result<Request> {
        let data = bytes.as_mut_ptr().cast();
        let count = count(bytes.len());
        // SAFETY: The caller keeps the bytes, and `count` is their length.
        start(|request| unsafe {
            let from = from.map_or(ffi::RSMPI_ANY_SOURCE, |rank| rank.0 as c_int);
            ffi::MPI_Irecv(data, count, ffi::RSMPI_UINT8_T, from, tag.0, self.0, request)
        })
    }

    /// Returns the source and the length of the next message with this `tag`, if one has come.
    pub(super) fn probe(&self, tag: Tag) -> Result<Option<(Rank, usize)>> {
        let mut has_come = 0;
        // SAFETY: A status is plain integers, for which zero is valid.
        let mut status = unsafe { std::mem::zeroed::<MPI_Status>() };
        // SAFETY: The communicator is alive, and MPI only stores the answers.
        call(|| unsafe {
            ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag.0, self.0, &mut has_come, &mut status)
        })?;
        if has_come == 0 {
            return Ok(None);
        }
        let mut len = 0;
        // SAFETY: The status is that of a probe, and MPI only stores the answer.
        call(|| unsafe { ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut len) })?;
        Ok(Some((Rank(status.MPI_SOURCE as u32), len as usize)))
    }

    /// Returns the `own` byte of each rank.
    pub(super) fn gather_byte(&self, own: u8) -> Result<Vec<u8>> {
        let rank_count = self.place()?.1 as usize;
        let mut bytes = self.complete(vec![own; rank_count + 1], |bytes, request| {
            let (own, all) = bytes.split_at_mut(1);
            // SAFETY: The bytes stay alive until the request is done, and `all` has one for each.
            unsafe {
                let kind = ffi::RSMPI_UINT8_T;
                let all = all.as_mut_ptr().cast();
                ffi::MPI_Iallgather(own.as_ptr().cast(), 1, kind, all, 1, kind, self.0, request)
            }
        })?;
        Ok(bytes.split_off(1))
    }

    /// Returns the `bytes` of `root`. All ranks give as many.
    pub(super) fn broadcast(&self, root: Rank, bytes: Vec<u8>) -> Result<Vec<u8>> {
        // SAFETY: The bytes stay alive until the request is done.
        self.complete(bytes, |bytes, request| unsafe {
            let data = bytes.as_mut_ptr().cast();
            let len = count(bytes.len());
            ffi::MPI_Ibcast(data, len, ffi::RSMPI_UINT8_T, root.0 as c_int, self.0, request)
        })
    }

    /// Has `function` start a collective on `bytes`, and waits for it.
    fn complete(
        &self,
        bytes: Vec<u8>,
        function: impl FnOnce(&mut [u8], &mut MPI_Request) -> c_int,
    ) -> Result<Vec<u8>> {
        // The bytes are leaked after an error, as MPI may write to them later.
        let mut bytes = ManuallyDrop::new(bytes);
        let mut request = start(|request| function(&mut bytes, request))?;
        let mut nap = napping();
        while request.test()?.is_none() {
            nap()?;
        }
        Ok(ManuallyDrop::into_inner(bytes))
    }

    pub(super) fn start_barrier(&self) -> Result<Request> {
        // SAFETY: The communicator is alive.
        start(|request| unsafe { ffi::MPI_Ibarrier(self.0, request) })
    }

    /// Returns the ranks that give the same `color`, in their order. All must be about to call it.
    pub(super) fn split(&self, color: c_int) -> Result<Self> {
        let mut part = self.0;
        // SAFETY: The communicator is alive, and MPI only stores the new one.
        call(|| unsafe { ffi::MPI_Comm_split(self.0, color, 0, &mut part) })?;
        Self::own(part)
    }

    /// Lets the communicator last until MPI ends, without counting as an open world.
    pub(super) fn into_lasting(self) -> Self {
        COMMUNICATOR_COUNT.fetch_sub(1, SeqCst);
        self
    }

    /// Sums `term` over all ranks. `None` if `keep_waiting`, which runs between tests, gives up.
    pub(super) fn sum(
        &self,
        term: i64,
        keep_waiting: impl FnMut() -> Result<bool>,
    ) -> Result<Option<i64>> {
        // SAFETY: The bindings' constants are initialized before `main`, and never written.
        self.reduce(term, unsafe { ffi::RSMPI_SUM }, keep_waiting)
    }

    /// Sums `term` over all ranks, however long that takes.
    pub(super) fn await_sum(&self, term: i64) -> Result<i64> {
        Ok(self.sum(term, napping())?.expect("it never gives up"))
    }

    /// Returns the least `term` of all ranks.
    pub(super) fn await_least(&self, term: i64) -> Result<i64> {
        // SAFETY: The bindings' constants are initialized before `main`, and never written.
        Ok(self.reduce(term, unsafe { ffi::RSMPI_MIN }, napping())?.expect("it never gives up"))
    }

    fn reduce(
        &self,
        term: i64,
        operation: ffi::MPI_Op,
        mut keep_waiting: impl FnMut() -> Result<bool>,
    ) -> Result<Option<i64>> {
        // The cells are leaked if we give up, because MPI may write to them later.
        let cells = Box::into_raw(Box::new([term, 0]));
        // SAFETY: Both cells stay alive until the request is done.
        let mut request = start(|request| unsafe {
            let term = cells.cast();
            let sum = cells.cast::<i64>().add(1).cast();
            ffi::MPI_Iallreduce(term, sum, 1, ffi::RSMPI_INT64_T, operation, self.0, request)
        })?;
        while request.test()?.is_none() {
            if !keep_waiting()? {
                return Ok(None);
            }
        }
        // SAFETY: MPI is done with the cells, which came from a box.
        Ok(Some(unsafe { Box::from_raw(cells) }[1]))
    }

    /// Frees the communicator, on which nothing may be under way.
    pub(super) fn free(&mut self) -> Result<()> {
        // SAFETY: The communicator is ours, and MPI sets the handle to null.
        call(|| unsafe { ffi::MPI_Comm_free(&mut self.0) })?;
        COMMUNICATOR_COUNT.fetch_sub(1, SeqCst);
        Ok(())
    }
}

impl Request {
    pub(super) fn none() -> Self {
        Self(null_request())
    }

    pub(super) fn is_done(&self) -> bool {
        self.0 == null_request()
    }

    /// Tests the request. If it is done, this returns the rank that a receive came from.
    pub(super) fn test(&mut self) -> Result<Option<Rank>> {
        let mut is_done = 0;
        // SAFETY: A status is plain integers, for which zero is valid.
        let mut status = unsafe { std::mem::zeroed::<MPI_Status>() };
        // SAFETY: The request is active or null, and MPI only stores the answers.
        call(|| unsafe { ffi::MPI_Test(&mut self.0, &mut is_done, &mut status) })?;
        Ok((is_done != 0).then_some(Rank(status.MPI_SOURCE as u32)))
    }

    /// Tests all `requests` in one call, and says whether any has just finished.
    pub(super) fn test_all(requests: &mut [Self], scratch: &mut Vec<c_int>) -> Result<bool> {
        let length = requests.len() as c_int;
        let mut done_count = 0;
        scratch.resize(requests.len(), 0);
        // SAFETY: A `Request` is an `MPI_Request`, and `scratch` has room for an index of each.
        call(|| unsafe {
            let handles = requests.as_mut_ptr().cast();
            let indices = scratch.as_mut_ptr();
            ffi::MPI_Testsome(length, handles, &mut done_count, indices, ffi::RSMPI_STATUSES_IGNORE)
        })?;
        Ok(done_count > 0)
    }

    /// Withdraws a receive that no message can match any more.
    pub(super) fn cancel(&mut self) -> Result<()> {
        // SAFETY: The request is an active receive.
        call(|| unsafe { ffi::MPI_Cancel(&mut self.0) })?;
        // SAFETY: Waiting for a cancelled receive returns at once.
        call(|| unsafe { ffi::MPI_Wait(&mut self.0, ffi::RSMPI_STATUS_IGNORE) })
    }
}
