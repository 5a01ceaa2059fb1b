//! Drives the core's collectives over the transport. Blocks and I/O use this tree and no other.

mod call;
mod census;
mod collectives;

use std::sync::Arc;

pub(crate) use call::Call;
pub(crate) use census::take_census;
use gabion_core::Rank;
use gabion_core::group::{Collective, CollectiveError, Frames, Seat, Transmit};
use parking_lot::Mutex;

use crate::error::catch;
use crate::transport::{Buffer, Channel, Endpoint, Handler, Packet};
use crate::{Error, Result};

pub(crate) struct Group {
    channel: Channel,
    machine: Mutex<Collective>,
    /// Held for the whole of a collective.
    turn: Mutex<()>,
}

impl Group {
    pub(crate) fn open(endpoint: &Endpoint, seat: Seat) -> Arc<Self> {
        Self::open_on(endpoint, Channel::GROUP, seat)
    }

    fn open_on(endpoint: &Endpoint, channel: Channel, seat: Seat) -> Arc<Self> {
        let machine = Mutex::new(Collective::new(endpoint.rank(), seat));
        endpoint.open(Some(channel), |channel| {
            Arc::new(Self { channel, machine, turn: Mutex::new(()) })
        })
    }

    /// A barrier on behalf of `object`.
    pub(crate) fn meet(&self, endpoint: &Endpoint, call: Call, object: u32) -> Result<()> {
        self.decide(endpoint, call, object, &[], |_| Ok(Vec::new())).map(drop)
    }

    /// Gathers every rank's `contribution` at the head, which alone runs `verdict`, and gives all
    /// ranks what that returns. Any error ends the world.
    pub(crate) fn decide(
        &self,
        endpoint: &Endpoint,
        call: Call,
        object: u32,
        contribution: &[u8],
        verdict: impl FnOnce(Frames) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let collective = || {
            endpoint.check()?;
            let Some(_turn) = self.turn.try_lock() else {
                return Err(Error::Usage("a rank is in two collective calls at once".into()));
            };
            self.step(endpoint, |machine| machine.handle_entry(call.about(object), contribution))?;
            if endpoint.rank() == Rank::HEAD {
                let verdict = verdict(endpoint.wait_for(|| self.machine.lock().poll_gathered())?)?;
                self.step(endpoint, |machine| {
                    machine.handle_verdict(verdict);
                    Ok(())
                })?;
            }
            endpoint.wait_for(|| self.machine.lock().poll_outcome())
        };
        catch(collective).inspect_err(|error| endpoint.fail(error))
    }

    fn step(
        &self,
        endpoint: &Endpoint,
        step: impl FnOnce(&mut Collective) -> Result<(), CollectiveError>,
    ) -> Result<()> {
        let mut machine = self.machine.lock();
        step(&mut machine).map_err(|error| match error {
            CollectiveError::Mismatch { rank, theirs, ours } => Error::Usage(format!(
                "the ranks disagree: rank {rank} is {}, while rank {} is {}",
                Call::describe(theirs),
                endpoint.rank(),
                Call::describe(ours),
            )),
            other => Error::transport(other),
        })?;
        while let Some(Transmit { to, head, body }) = machine.poll_transmit() {
            endpoint.send(to, Packet { channel: self.channel, head, body: Buffer::from_vec(body) });
        }
        Ok(())
    }
}

impl Handler for Group {
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()> {
        self.step(endpoint, |machine| machine.handle_message(from, packet.head, &packet.body))
    }
}

/// Each rank's contribution, in rank order.
pub(crate) fn by_rank(frames: &Frames, rank_count: u32) -> Result<Vec<&[u8]>> {
    let contributions = frames.by_rank(rank_count);
    contributions.ok_or_else(|| Error::transport("a collective's contributions are damaged"))
}
