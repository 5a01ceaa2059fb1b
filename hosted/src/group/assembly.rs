//! All ranks in one series of fences: what the world's collectives, blocks and I/O run on.
//! Any failure here ends the world.

use std::sync::Arc;

use bytes::Bytes;
use gabion_core::Rank;
use gabion_core::group::{
    Contributions, FenceId, FenceKind, Frames, GroupError, GroupId, Mode, Name, Scope, Tag,
    Topology,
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
    /// Opens it on `channel`, or else on the next free one.
    pub(crate) fn open(
        endpoint: &Endpoint,
        channel: Option<Channel>,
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
        let overlay = Overlay::open(endpoint, channel, directory, shape)?;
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

    /// As [`Self::share`], without waiting.
    pub(crate) fn start_share(
        &self,
        endpoint: &Endpoint,
        call: Call,
        object: u32,
        contribution: &[u8],
    ) -> Result<FenceId> {
        self.enter(endpoint, (FenceKind::Allgather, call, object), contribution)
    }

    pub(crate) fn poll_share(&self, fence: FenceId) -> Option<Result<Frames>> {
        let outcome = self.overlay.poll(Role::of(self.own().0), |own| own.poll_fence(fence));
        outcome.map(|outcome| outcome.map_err(explain))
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
            let overlap = || Error::usage("a rank is in two collective calls at once");
            let _turn = self.turn.try_lock().ok_or_else(overlap)?;
            steps()
        };
        catch(collective).inspect_err(|error| endpoint.fail(error))
    }

    fn fence(
        &self,
        endpoint: &Endpoint,
        purpose: (FenceKind, Call, u32),
        contribution: &[u8],
    ) -> Result<Frames> {
        let (fence, role) = (self.enter(endpoint, purpose, contribution)?, Role::of(self.own().0));
        self.overlay.wait_for(endpoint, role, |own| own.poll_fence(fence))?.map_err(explain)
    }

    fn enter(
        &self,
        endpoint: &Endpoint,
        (kind, call, object): (FenceKind, Call, u32),
        contribution: &[u8],
    ) -> Result<FenceId> {
        let ((name, group), purpose) = (self.own(), call.purpose(kind, object));
        Ok(self
            .overlay
            .act(endpoint, Role::of(name), |own| own.enter(group, purpose, contribution, None))?)
    }
}

fn explain(error: GroupError) -> Error {
    let GroupError::Mismatch { names, purposes } = error else { return error.into() };
    let [first, second] =
        [0, 1].map(|i| format!("rank {} is {}", names[i].vpid, Call::describe(purposes[i])));
    Error::Usage(format!("the ranks disagree: {second}, while {first}"))
}
