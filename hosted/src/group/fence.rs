//! Groups of processes, and the fences in which they meet.

use std::time::Duration;

use gabion_core::driver::group::{FenceId, Frames, GroupId, Scope};
use gabion_core::group::{Contributions, FenceKind, Name};

use super::Process;
use crate::{Error, Result};

/// An ordered group of processes, as one of them sees it.
///
/// Each of them must enter the same fences in the same order, and gets the same outcome. Fences of
/// different groups never mix, and may overlap in any way. Two handles on the same processes in
/// the same [context](Self::context) are the same group.
#[derive(Clone, Debug)]
pub struct Group<'a> {
    process: &'a Process,
    scope: Scope,
    context: u32,
    id: GroupId,
    size: u32,
}

impl<'a> Group<'a> {
    pub(super) fn new(process: &'a Process, scope: Scope, context: u32) -> Result<Self> {
        let id = process.act(|own| own.group(scope.clone(), context))?;
        let size = scope.len(&process.overlay.directory.roster);
        Ok(Self { process, scope, context, id, size })
    }

    /// Returns the processes, in order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = Name> {
        (0..self.size).map(|index| self.scope.name(index))
    }

    /// Returns a separate group of the same processes, for a thread or a library whose fences have
    /// no fixed order among the others. A group starts in context 0.
    pub fn context(&self, context: u32) -> Result<Self> {
        Self::new(self.process, self.scope.clone(), context)
    }

    /// Returns the group of the processes that pass the same `color`, in this group's order. It
    /// takes one fence.
    pub fn split(&self, color: u32) -> Result<Self> {
        let own = color.to_le_bytes();
        let all = self.allgather(color.to_le_bytes())?;
        let names = self.names().zip(all.iter()).filter(|(_, color)| *color == own);
        Self::new(self.process, Scope::list(names.map(|(name, _)| name)), self.context)
    }

    /// Returns once every process has entered.
    pub fn barrier(&self) -> Result<()> {
        self.fence().wait().map(drop)
    }

    /// Gives every process every process's `bytes`, which may be empty.
    pub fn allgather(&self, bytes: impl AsRef<[u8]>) -> Result<Contributions> {
        self.fence().allgather(bytes.as_ref()).wait()
    }

    /// Stores every process's staged attributes in every process.
    pub fn modex(&self) -> Result<()> {
        self.fence().modex().wait().map(drop)
    }

    /// Starts to describe a fence, which is a barrier unless it is told otherwise.
    pub fn fence(&self) -> Fence<'a, 'static> {
        let Self { process, id: group, size, .. } = *self;
        Fence { process, group, size, kind: FenceKind::Barrier, bytes: &[], timeout: None }
    }
}

/// The description of a fence.
#[derive(Clone, Copy, Debug)]
#[must_use = "a fence is entered by `wait` or `start`"]
pub struct Fence<'a, 'b> {
    process: &'a Process,
    group: GroupId,
    size: u32,
    kind: FenceKind,
    bytes: &'b [u8],
    timeout: Option<Duration>,
}

impl<'a> Fence<'a, '_> {
    /// Makes the fence an allgather of `bytes`.
    pub fn allgather<'b>(self, bytes: &'b [u8]) -> Fence<'a, 'b> {
        let Self { process, group, size, timeout, .. } = self;
        Fence { process, group, size, kind: FenceKind::Allgather, bytes, timeout }
    }

    /// Makes the fence a modex.
    pub fn modex(self) -> Self {
        Self { kind: FenceKind::Modex, ..self }
    }

    /// Fails the fence, for all its participants, if it has not ended this long after entering.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Enters, and waits for the end. There are contributions only for an allgather.
    ///
    /// # Errors
    /// On every participant alike, if one is gone or in another kind of fence, or a deadline
    /// passed.
    pub fn wait(self) -> Result<Contributions> {
        self.start()?.wait()
    }

    /// Enters without waiting. Its deadline is acted on while the process waits for anything.
    ///
    /// # Errors
    /// If the process has ended, or the group has 1,024 fences open.
    pub fn start(self) -> Result<PendingFence<'a>> {
        let Self { process, group, size, kind, bytes, timeout } = self;
        let deadline = process.overlay.deadline(timeout);
        let fence = process.act(|own| own.enter(group, kind.into(), bytes, deadline))?;
        let size = if kind == FenceKind::Allgather { size } else { 0 };
        Ok(PendingFence { process, size, state: Some(State::Open(fence)) })
    }
}

#[derive(Debug)]
enum State {
    Open(FenceId),
    Ended(Result<Frames>),
}

/// A fence that this process has entered. If it is dropped, the fence goes on for the others.
#[derive(Debug)]
#[must_use = "only `wait` tells how the fence ended"]
pub struct PendingFence<'a> {
    process: &'a Process,
    size: u32,
    /// The state of the fence, until its outcome has been taken.
    state: Option<State>,
}

impl PendingFence<'_> {
    /// Returns whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&mut self) -> bool {
        if let Some(State::Open(fence)) = self.state {
            let polled = self.process.wait(Duration::ZERO, |own| own.poll_fence(fence));
            let Some(outcome) = polled.transpose() else { return false };
            self.state = Some(State::Ended(outcome.and_then(|end| end.map_err(Error::from))));
        }
        true
    }

    /// Waits for the end, as [`Fence::wait`] does.
    pub fn wait(mut self) -> Result<Contributions> {
        let frames = match self.state.take().expect("only this takes the state") {
            State::Open(fence) => self.process.wait_for(|own| own.poll_fence(fence))??,
            State::Ended(outcome) => outcome?,
        };
        super::sorted(frames, self.size)
    }
}

impl Drop for PendingFence<'_> {
    fn drop(&mut self) {
        if let Some(State::Open(fence)) = self.state {
            self.process.act(|own| own.forget(fence));
        }
    }
}
