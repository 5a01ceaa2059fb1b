//! All ranks in one series of fences: what the world's collectives, blocks and I/O run on.
//! Any failure here ends the world.

use std::sync::Arc;

use bytes::Bytes;
use gabion_core::Rank;
use gabion_core::group::{
    Contributions, FenceKind, Frames, GroupError, GroupId, Mode, Name, Scope, Tag, Topology,
};
use parking_lot::Mutex;

use super::Call;
use super::directory::{Directory, Role};
use super::overlay::Overlay;
use crate::error::catch;
use crate::transport::{Channel, Endpoint};
use crate::{Error, Result};

const VERDICT: Tag = Tag(2);

pub(crate) struct Assembly {
    overlay: Arc<Overlay>,
    /// A rank's vpid is its number. A rank that is outside has neither.
    own: Option<(Name, GroupId)>,
    rank_count: u32,
    /// Held for the whole of a collective.
    turn: Mutex<()>,
}

impl Assembly {
    pub(crate) fn open(
        endpoint: &Endpoint,
        channel: Channel,
        topology: Arc<Topology>,
        radix: u32,
    ) -> Result<Self> {
        let rank_count = topology.rank_count();
        // Where every rank is a node, the daemons are the ranks, and members would only add a hop.
        let (role, member_count) = match topology.node_count() == rank_count {
            true => (Role::Daemon, 0),
            false => (Role::Client, rank_count),
        };
        let directory = Directory::new(topology, (0..member_count).map(|_| Some(1)))?;
        let name = directory.name_at(endpoint.rank(), role);
        let shape = (Mode::Radix(radix).into(), false);
        let overlay = Overlay::open(endpoint, Some(channel), directory, shape)?;
        let join = |name: Name| {
            let group = overlay.act(endpoint, role, |own| own.group(Scope::job(name.job), 0));
            group.map(|group| (name, group))
        };
        let own = name.map(join).transpose()?;
        Ok(Self { overlay, own, rank_count, turn: Mutex::new(()) })
    }

    /// A barrier on behalf of `object`.
    pub(crate) fn meet(&self, endpoint: &Endpoint, call: Call, object: u32) -> Result<()> {
        self.in_turn(endpoint, || self.fence(endpoint, (FenceKind::Barrier, call, object), &[]))
            .map(drop)
    }

    /// Gives every rank every rank's `contribution`.
    pub(crate) fn share(
        &self,
        endpoint: &Endpoint,
        call: Call,
        object: u32,
        contribution: &[u8],
    ) -> Result<Contributions> {
        self.in_turn(endpoint, || {
            let all = self.fence(endpoint, (FenceKind::Allgather, call, object), contribution)?;
            super::sorted(all, self.rank_count)
        })
    }

    /// Gathers every rank's `contribution` at the head, which alone runs `verdict`, and gives all
    /// ranks what that returns.
    pub(crate) fn decide(
        &self,
        endpoint: &Endpoint,
        call: Call,
        object: u32,
        contribution: &[u8],
        verdict: impl FnOnce(Contributions) -> Result<Vec<u8>>,
    ) -> Result<Bytes> {
        self.in_turn(endpoint, || {
            let all = self.fence(endpoint, (FenceKind::Gather, call, object), contribution)?;
            let (name, _) = self.own();
            let (role, head) = (Role::of(name), name.job.process(0));
            if endpoint.rank() == Rank::HEAD {
                let verdict = verdict(super::sorted(all, self.rank_count)?)?.into();
                self.overlay.act(endpoint, role, |own| own.xcast(name.job, VERDICT, verdict))?;
            }
            let receive =
                |own: &mut gabion_core::group::Process| own.poll_message(head, VERDICT).transpose();
            Ok(self.overlay.wait_for(endpoint, role, receive)??.bytes)
        })
    }

    fn own(&self) -> (Name, GroupId) {
        self.own.expect("an I/O server makes no collective call")
    }

    fn in_turn<T>(&self, endpoint: &Endpoint, steps: impl FnOnce() -> Result<T>) -> Result<T> {
        let collective = || {
            endpoint.check()?;
            let turn = self.turn.try_lock();
            turn.map_or(Err(Error::usage("a rank is in two collective calls at once")), |_turn| {
                steps()
            })
        };
        catch(collective).inspect_err(|error| endpoint.fail(error))
    }

    fn fence(
        &self,
        endpoint: &Endpoint,
        (kind, call, object): (FenceKind, Call, u32),
        contribution: &[u8],
    ) -> Result<Frames> {
        let ((name, group), purpose) = (self.own(), call.purpose(kind, object));
        let role = Role::of(name);
        let fence = self
            .overlay
            .act(endpoint, role, |own| own.enter(group, purpose, contribution, None))?;
        let outcome = self.overlay.wait_for(endpoint, role, |own| own.poll_fence(fence))?;
        outcome.map_err(|error| match error {
            GroupError::Mismatch { names, purposes } => Error::Usage(format!(
                "the ranks disagree: rank {} is {}, while rank {} is {}",
                names[1].vpid,
                Call::describe(purposes[1]),
                names[0].vpid,
                Call::describe(purposes[0]),
            )),
            other => other.into(),
        })
    }
}
