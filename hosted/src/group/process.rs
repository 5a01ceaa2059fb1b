//! A program's handle on one process: broadcasts, attributes, and news of the others.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use gabion_core::Rank;
use gabion_core::driver::group::Scope;
use gabion_core::group::{self as core, Delivery, Event, JobId, Mode, Name, Tag};

use super::directory::{DAEMONS, Role};
use super::overlay::Overlay;
use super::{Group, ProcessBuilder};
use crate::{Result, World};

/// One rank's member of a job, its tool, or the daemon that it hosts. Any thread may use it.
///
/// A call fails with [`Error::Group`](crate::Error::Group) if it needs a process that is gone, or
/// this process has ended because its daemon or the head is lost. The world stands all the same.
///
/// Dropping it, or closing its world, [flushes](Self::flush) and leaves in good order. A drop
/// during a panic [crashes](Self::crash). A daemon that has left relays until the world closes.
pub struct Process {
    daemon: Option<Box<Process>>,
    pub(super) overlay: Arc<Overlay>,
    name: Name,
    world: World,
}

impl Process {
    /// Starts to describe this rank's process in a new launch on `world`.
    pub fn builder(world: &World) -> ProcessBuilder {
        ProcessBuilder::new(world)
    }

    pub(super) fn new(
        world: &World,
        overlay: &Arc<Overlay>,
        role: Role,
        daemon: Option<Self>,
    ) -> Option<Self> {
        let name = overlay.directory.name_at(world.rank(), role)?;
        let daemon = daemon.map(Box::new);
        let overlay = overlay.clone();
        let world = world.clone();
        Some(Self { daemon, overlay, name, world })
    }

    /// Returns the name of this process.
    pub fn name(&self) -> Name {
        self.name
    }

    /// Returns the daemon of this node, on the node's lowest rank.
    pub fn daemon(&self) -> Option<&Self> {
        self.daemon.as_deref()
    }

    /// Returns the job of the daemons.
    pub fn daemons(&self) -> JobId {
        DAEMONS
    }

    /// Returns the other jobs, in ascending order.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.overlay.directory.roster.jobs()
    }

    /// Returns the number of processes that `job` began with, if there is such a job.
    pub fn job_size(&self, job: JobId) -> Option<u32> {
        self.overlay.directory.roster.job_size(job)
    }

    /// Returns the daemon on the node of `name`.
    pub fn daemon_of(&self, name: Name) -> Option<Name> {
        let roster = &self.overlay.directory.roster;
        roster.node_of(name).map(|node| roster.daemon(node))
    }

    /// Returns the rank that hosts `name`.
    pub fn rank_of(&self, name: Name) -> Option<Rank> {
        self.overlay.directory.rank_of(name)
    }

    /// Returns the tree's shape now.
    pub fn mode(&self) -> Mode {
        self.act(|own| own.mode())
    }

    /// Broadcasts `bytes` to every live process of `job`, this one too if it is of that job. All
    /// receivers get all broadcasts in the same order. The bytes are shared, not copied.
    ///
    /// The call waits only while 8 MiB or 1,024 fragments of this process's broadcasts have not
    /// reached everybody.
    pub fn xcast(&self, job: JobId, tag: Tag, bytes: impl Into<Bytes>) -> Result<()> {
        self.world.endpoint().check_despite_losses()?;
        let bytes = bytes.into();
        if self.act(|own| own.xcast(job, tag, bytes).map(|()| own.is_sent()))? {
            return Ok(());
        }
        self.overlay.wait_until(self.world.endpoint(), Role::of(self.name), core::Process::is_sent)
    }

    /// Waits until every live process has acknowledged all of this one's broadcasts.
    pub fn flush(&self) -> Result<()> {
        self.overlay.flush(self.world.endpoint(), Role::of(self.name))
    }

    /// Waits for the next broadcast on `tag` from a sender that matches `from`, which may be
    /// [`Name::ANY`]. Broadcasts queue up without limit until they are received.
    ///
    /// # Errors
    /// If none is queued and a sender that matches is gone. With a wildcard each loss is reported
    /// once, so the caller may wait again for the others.
    pub fn receive(&self, from: Name, tag: Tag) -> Result<Delivery> {
        Ok(self.wait_for(|own| own.poll_message(from, tag).transpose())??)
    }

    /// Waits for a broadcast as [`receive`](Self::receive) does, but gives up after `timeout`,
    /// which may be zero.
    pub fn receive_within(
        &self,
        from: Name,
        tag: Tag,
        timeout: Duration,
    ) -> Result<Option<Delivery>> {
        Ok(self.wait(timeout, |own| own.poll_message(from, tag).transpose())?.transpose()?)
    }

    /// Returns the next departure of another process, if there is one within `timeout`.
    pub fn event_within(&self, timeout: Duration) -> Result<Option<Event>> {
        let poll =
            |own: &mut core::Process| own.poll_event().map(Ok).or(own.check().err().map(Err));
        Ok(self.wait(timeout, poll)?.transpose()?)
    }

    /// Returns the group of this process's job.
    pub fn job(&self) -> Result<Group<'_>> {
        Group::new(self, Scope::job(self.name.job), 0)
    }

    /// Returns the group of the processes that are named, in that order. They may be of several
    /// jobs, and each of them must give the same list. Nobody else is involved, and no message is
    /// sent.
    pub fn group(&self, names: impl IntoIterator<Item = Name>) -> Result<Group<'_>> {
        Group::new(self, Scope::list(names), 0)
    }

    /// Stages a copy of `value` for later modexes and commits, in place of any under `key`.
    pub fn set_attribute(&self, key: &str, value: impl AsRef<[u8]>) {
        self.act(|own| own.set_attribute(key, value.as_ref()));
    }

    /// Returns the value that a modex or a fetch stored for `name` under `key`. It sends nothing.
    pub fn attribute(&self, name: Name, key: &str) -> Option<Bytes> {
        self.act(|own| own.attribute(name, key))
    }

    /// Hands the staged attributes to this node's daemon, for others to [fetch](Self::fetch).
    pub fn commit(&self) -> Result<()> {
        Ok(self.act(core::Process::commit)?)
    }

    /// Returns an attribute by direct modex. If none is stored, it waits at most `timeout` for
    /// `name` to [commit](Self::commit), and stores all that was committed.
    pub fn fetch(&self, name: Name, key: &str, timeout: Duration) -> Result<Option<Bytes>> {
        if let Some(value) = self.attribute(name, key) {
            return Ok(Some(value));
        }
        let deadline = self.overlay.deadline(Some(timeout));
        let fetch = self.act(|own| own.fetch(name, deadline))?;
        self.wait_for(|own| own.poll_fetch(fetch))??;
        Ok(self.attribute(name, key))
    }

    /// Drops all staged and stored attributes, and takes back what was committed.
    pub fn purge(&self) {
        self.act(core::Process::purge);
    }

    /// Begins an abort: every fence fails, and broadcasts go directly from the head to each
    /// process, so that last messages get past a stuck relay.
    pub fn abort(&self) {
        self.act(core::Process::abort);
    }

    /// Stops this process dead, as if it had been killed: for a program that cannot go on, and for
    /// testing what the others then do. A daemon takes the members of its node with it.
    pub fn crash(&self) {
        self.act(core::Process::halt);
    }

    pub(super) fn act<T>(&self, step: impl FnOnce(&mut core::Process) -> T) -> T {
        self.overlay.act(self.world.endpoint(), Role::of(self.name), step)
    }

    pub(super) fn wait<T>(
        &self,
        timeout: Duration,
        poll: impl FnMut(&mut core::Process) -> Option<T>,
    ) -> Result<Option<T>> {
        self.overlay.wait(self.world.endpoint(), Role::of(self.name), Some(timeout), poll)
    }

    pub(super) fn wait_for<T>(
        &self,
        poll: impl FnMut(&mut core::Process) -> Option<T>,
    ) -> Result<T> {
        self.overlay.wait_for(self.world.endpoint(), Role::of(self.name), poll)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.crash();
        }
        self.overlay.leave(self.world.endpoint(), Role::of(self.name));
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Process({})", self.name)
    }
}
