//! A communicator and its packets over their whole life: how they outlive a death, and how they
//! end.

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use gabion_core::Rank;

use super::communicator::{Agreement, Communicator};
use super::host::HostWindow;
use super::link::Link;
use super::ulfm::Ulfm;
use crate::Result;
use crate::transport::{Activity, Buffer, BufferFor, Packet};

/// The flags of the agreement with which ranks that outlive each other leave a world.
const WANTS_SUCCESSOR: c_int = 1;
const KNOWS_NO_DEATH: c_int = 2;

pub(super) struct Traffic {
    /// The link. MPI may write to its buffers until a close has succeeded, so nothing else frees
    /// it.
    link: ManuallyDrop<Link>,
    communicator: Communicator,
    host: Option<HostWindow>,
    leave: Leave,
}

enum Leave {
    NotStarted,
    Started(Agreement),
    Agreed(c_int),
}

impl Traffic {
    pub(super) fn new(communicator: Communicator, host: Option<HostWindow>) -> Self {
        let link = ManuallyDrop::new(Link::new(host.as_ref().map(|host| host.window.clone())));
        Self { link, communicator, host, leave: Leave::NotStarted }
    }

    /// Queues a packet without calling MPI.
    pub(super) fn enqueue(&mut self, to: Rank, packet: Packet) {
        self.link.enqueue(to, packet);
    }

    pub(super) fn flush(&mut self) {
        self.link.flush(&self.communicator);
    }

    pub(super) fn is_transferring(&self) -> bool {
        self.link.is_transferring()
    }

    pub(super) fn poll(
        &mut self,
        buffer_for: BufferFor<'_>,
        arrived: &mut Vec<(Rank, Packet)>,
    ) -> Result<Activity> {
        let outcome = self.link.poll(&self.communicator, buffer_for, arrived);
        if outcome.is_err()
            && let Some(ulfm) = Ulfm::get()
            && self.link.forget_dead(ulfm.acknowledge_deaths(self.communicator.handle())?, arrived)
        {
            return Ok(Activity::Moved);
        }
        outcome
    }

    /// Agrees with the ranks that live on leaving, as
    /// [`Transport::poll_leave`](crate::transport::Transport::poll_leave) describes.
    pub(super) fn poll_leave(&mut self, wants_successor: bool) -> Option<bool> {
        let Some(ulfm) = Ulfm::get() else { return Some(false) };
        if let Leave::NotStarted = self.leave {
            let wish = if wants_successor { WANTS_SUCCESSOR } else { 0 };
            let flags = wish | if self.link.knows_a_death() { 0 } else { KNOWS_NO_DEATH };
            let Ok(agreement) = self.communicator.start_agreement(ulfm, flags) else {
                return Some(false);
            };
            self.leave = Leave::Started(agreement);
        }
        if let Leave::Started(agreement) = &mut self.leave {
            self.leave = Leave::Agreed(agreement.poll()?);
        }
        Some(matches!(self.leave, Leave::Agreed(flags) if flags & WANTS_SUCCESSOR != 0))
    }

    /// Returns a new communicator of the ranks that live. *Collective* among those.
    pub(super) fn shrink(&self) -> Result<Communicator> {
        let ulfm = Ulfm::get().expect("no other MPI agrees on a successor");
        Communicator::own(ulfm.shrink(self.communicator.handle())?)
    }

    /// Receives and drops packets until none is in flight anywhere, and frees the communicator. A
    /// stray message could otherwise reach the next communicator that gets the same context.
    pub(super) fn close(mut self, keep_waiting: &mut dyn FnMut() -> bool) -> Result<()> {
        // After a death the packets in flight cannot be counted, and the communicator stays.
        let may_drain = match self.leave {
            Leave::NotStarted => true,
            Leave::Started(_) => false,
            Leave::Agreed(flags) => flags & KNOWS_NO_DEATH != 0,
        };
        if may_drain && self.drain(keep_waiting)? {
            self.link.stop_listening()?;
            self.communicator.free()?;
            drop(ManuallyDrop::into_inner(self.link));
        }
        Ok(())
    }

    /// Receives and drops packets until none is in flight. Returns false if `keep_waiting` gave up.
    fn drain(&mut self, keep_waiting: &mut dyn FnMut() -> bool) -> Result<bool> {
        self.flush();
        let Self { link, communicator, .. } = self;
        let mut step = |link: &mut Link| {
            link.poll(
                communicator,
                &|_, bytes| Some(Buffer::with_capacity(bytes)),
                &mut Vec::new(),
            )?;
            Ok(keep_waiting())
        };
        loop {
            match communicator.sum(link.balance(), || step(link))? {
                Some(0) => break,
                Some(_) if step(link)? => {}
                _ => return Ok(false),
            }
        }
        while link.is_transferring() {
            if !step(link)? {
                return Ok(false);
            }
        }
        HostWindow::close(self.host.take(), communicator, || step(link))
    }
}

#[cfg(test)]
mod tests {
    use super::super::communicator::Tag;
    use super::*;

    #[test]
    #[ignore = "needs the `mpi` feature"]
    fn mpi_never_writes_to_the_freed_memory_of_traffic_that_was_not_closed() {
        super::super::runtime::start().unwrap();
        // SAFETY: The bindings' constants are initialized before `main`, and never written.
        let own = Communicator::duplicate(unsafe { mpi::ffi::RSMPI_COMM_WORLD }).unwrap();
        // SAFETY: A communicator is a handle, and this test frees neither copy.
        let copy = unsafe { std::ptr::read(&own) };
        {
            let mut traffic = Traffic::new(own, None);
            traffic.poll(&|_, _| None, &mut Vec::new()).unwrap();
        }
        // The allocator gives out what has just been freed.
        let successors = [(); 8].map(|()| vec![0u8; super::super::link::MAX_HEADER_MESSAGE_BYTES]);
        let header = [7; 256];
        // SAFETY: The bytes outlive the loop.
        let mut request = unsafe { copy.send(Rank(0), Tag::HEADER, &header) }.unwrap();
        while request.test().unwrap().is_none() {}
        assert!(std::hint::black_box(successors).iter().flatten().all(|&byte| byte == 0));
    }
}
