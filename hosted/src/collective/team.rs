//! A *team* is the ranks that make one series of collectives. Any failure in one of those ends the
//! world.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gabion_core::Rank;
use gabion_core::driver::group::{Edge, Hypercube, Intent, Move, Stamp};
use parking_lot::Mutex;

use super::Call;
use super::operation::{Operation, Progress};
use crate::error::catch;
use crate::transport::{Buffer, Channel, Endpoint, Handler, Packet, Pool};
use crate::{Error, Result};

const IDLE_POOL_BYTES: u64 = 4 << 20;
/// In place of a message's number, this marks a probe.
pub(super) const PROBE: u64 = 0;

pub(crate) struct Team {
    pub(super) channel: Channel,
    pub(super) cube: Hypercube,
    /// The rank at the far end of each edge.
    pub(super) partners: Vec<Option<Rank>>,
    /// The core's moves for one value, and for an allgather.
    pub(super) butterfly: Vec<Move>,
    pub(super) all_gather: Vec<Move>,
    pub(super) pool: Arc<Pool>,
    /// The packets that have come along each edge.
    pub(super) arrivals: Mutex<Vec<Arrivals>>,
    /// A count of all packets so far, so that a waiter takes the lock only after a change.
    pub(super) arrival_count: AtomicU64,
    /// What lasts from one collective to the next. A collective holds this lock from start to end.
    progress: Mutex<Progress>,
}

/// The packets that have come along one edge.
#[derive(Default)]
pub(super) struct Arrivals {
    pub(super) messages: VecDeque<Arrival>,
    /// The latest probe that has not been found harmless.
    pub(super) probe: Option<Stamp>,
}

pub(super) struct Arrival {
    /// The message's number on its edge. Messages count alike whether they come as packets or
    /// through a ring.
    pub(super) number: u64,
    pub(super) stamp: Stamp,
    pub(super) body: Buffer,
}

impl Team {
    /// Opens a team of the ranks below `rank_count`, on `channel` or else on the next free one.
    /// This rank must be among them.
    pub(crate) fn open(
        endpoint: &Endpoint,
        channel: Option<Channel>,
        rank_count: u32,
    ) -> Arc<Self> {
        let cube = Hypercube::new(endpoint.rank(), rank_count);
        let edges = (0..Hypercube::edge_count(rank_count)).map(|index| Edge(index as u8));
        endpoint.open(channel, |channel| {
            Arc::new(Self {
                channel,
                cube,
                partners: edges.clone().map(|edge| cube.partner(edge)).collect(),
                butterfly: cube.all_reduce(1).collect(),
                all_gather: cube.all_gather().collect(),
                pool: Pool::new(IDLE_POOL_BYTES),
                arrivals: Mutex::new(edges.clone().map(|_| Arrivals::default()).collect()),
                arrival_count: AtomicU64::new(0),
                progress: Mutex::new(Progress::new(edges.len())),
            })
        })
    }

    /// Runs a barrier on behalf of `call` and its `object`.
    pub(crate) fn meet(&self, endpoint: &Endpoint, call: Call, object: u32) -> Result<()> {
        self.run_operation(endpoint, call.about(object), Operation::barrier)
    }

    /// Runs the `steps` of one collective.
    #[inline]
    pub(super) fn run_operation<'a, T>(
        &'a self,
        endpoint: &'a Endpoint,
        intent: Intent,
        steps: impl FnOnce(&mut Operation<'a>) -> Result<T>,
    ) -> Result<T> {
        let outcome = catch(|| steps(&mut self.enter(endpoint, intent)?));
        if let Err(error) = &outcome {
            endpoint.fail(error);
        }
        outcome
    }

    #[inline]
    pub(super) fn enter<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        intent: Intent,
    ) -> Result<Operation<'a>> {
        endpoint.stand_in_for_listener();
        endpoint.check()?;
        let overlap = || Error::usage("a rank is in two collective calls at once");
        let progress = self.progress.try_lock().ok_or_else(overlap)?;
        Ok(Operation::new(endpoint, self, progress, intent))
    }
}

impl Handler for Team {
    fn handle(&self, _: &Endpoint, from: Rank, packet: Packet) -> Result<()> {
        let stranger = || Error::transport(format!("rank {from} is no partner in a collective"));
        let edge =
            self.partners.iter().position(|&rank| rank == Some(from)).ok_or_else(stranger)?;
        let [number, stamp @ ..] = packet.head;
        let stamp = Stamp::decode(stamp);
        let arrivals = &mut self.arrivals.lock()[edge];
        if number == PROBE {
            arrivals.probe = Some(stamp);
        } else {
            arrivals.messages.push_back(Arrival { number, stamp, body: packet.body.into_buffer() });
        }
        self.arrival_count.fetch_add(1, Ordering::Release);
        Ok(())
    }

    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        Some(self.pool.take(bytes))
    }
}
