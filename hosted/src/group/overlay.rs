//! Drives the core's processes of one rank, and carries their packets on one channel.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use gabion_core::Rank;
use gabion_core::driver::group::Transmit;
use gabion_core::group::{self, ModeRule};
use parking_lot::Mutex;

use super::directory::{Directory, Role};
use crate::transport::{Body, Buffer, Channel, Endpoint, Handler, Packet, Pool};
use crate::{Error, Result};

/// The two bits of a head that the core leaves to us.
const FROM_DAEMON: u64 = 1 << 63;
const TO_DAEMON: u64 = 1 << 62;
/// A pool keeps at most twice what was ever in use, so this limit is seldom reached.
const IDLE_POOL_BYTES: u64 = 256 << 20;
const MIN_POOLED_BYTES: usize = 1 << 10;

/// This rank's process of each role.
type Processes = [Option<group::Process>; 2];

pub(crate) struct Overlay {
    pub(super) directory: Directory,
    pub(super) pool: Arc<Pool>,
    channel: Channel,
    epoch: Instant,
    processes: Mutex<Processes>,
    /// A count of all steps so far, so that a waiter asks the processes only after a change.
    change_count: AtomicU64,
}

impl Overlay {
    pub(super) fn open(
        endpoint: &Endpoint,
        directory: Directory,
        rule: ModeRule,
        compresses: bool,
    ) -> Result<Arc<Self>> {
        let start = |role| {
            let Some(name) = directory.name_at(endpoint.rank(), role) else { return Ok(None) };
            let mut machine = group::Process::new(name, directory.roster.clone(), rule)?;
            machine.set_compression(compresses);
            Ok::<_, Error>(Some(machine))
        };
        let processes = Mutex::new([start(Role::Client)?, start(Role::Daemon)?]);
        let pool = Pool::new(IDLE_POOL_BYTES);
        let epoch = Instant::now();
        Ok(endpoint.open(None, |channel| {
            Arc::new(Self {
                directory,
                pool,
                channel,
                epoch,
                processes,
                change_count: AtomicU64::new(0),
            })
        }))
    }

    /// Returns the core's time at which `timeout` will have passed. One beyond all time never does.
    pub(super) fn deadline(&self, timeout: Option<Duration>) -> Option<Duration> {
        timeout.and_then(|timeout| self.epoch.elapsed().checked_add(timeout))
    }

    /// Runs `step` on a process of this rank, and sends what it has to say.
    pub(super) fn act<T>(
        &self,
        endpoint: &Endpoint,
        role: Role,
        step: impl FnOnce(&mut group::Process) -> T,
    ) -> T {
        let mut processes = self.processes.lock();
        let value = step(machine(&mut processes, role));
        self.transmit(endpoint, &mut processes);
        drop(processes);
        endpoint.notify();
        value
    }

    /// Asks a process of this rank for something that makes it send nothing.
    pub(super) fn poll<T>(&self, role: Role, poll: impl FnOnce(&mut group::Process) -> T) -> T {
        poll(machine(&mut self.processes.lock(), role))
    }

    /// Moves packets and minds the process's deadlines, until `poll` yields or `timeout` passes.
    pub(super) fn wait<T>(
        &self,
        endpoint: &Endpoint,
        role: Role,
        timeout: Option<Duration>,
        mut poll: impl FnMut(&mut group::Process) -> Option<T>,
    ) -> Result<Option<T>> {
        let limit = self.deadline(timeout);
        loop {
            let mut processes = self.processes.lock();
            if let Some(value) = poll(machine(&mut processes, role)) {
                return Ok(Some(value));
            }
            let alarm =
                machine(&mut processes, role).poll_deadline().into_iter().chain(limit).min();
            let mut seen = self.change_count.load(Acquire);
            drop(processes);
            let alarm = alarm.and_then(|alarm| self.epoch.checked_add(alarm));
            let value = endpoint.wait_while(Endpoint::check_despite_losses, alarm, || {
                let now = self.change_count.load(Acquire);
                if now == seen {
                    return None;
                }
                seen = now;
                self.poll(role, &mut poll)
            })?;
            if value.is_some() {
                return Ok(value);
            }
            let now = self.epoch.elapsed();
            self.act(endpoint, role, |machine| machine.handle_time(now));
            if limit.is_some_and(|limit| limit <= now) {
                endpoint.progress();
                return Ok(self.poll(role, poll));
            }
        }
    }

    /// Moves packets as [`Self::wait`] does, without a timeout.
    pub(super) fn wait_for<T>(
        &self,
        endpoint: &Endpoint,
        role: Role,
        poll: impl FnMut(&mut group::Process) -> Option<T>,
    ) -> Result<T> {
        Ok(self.wait(endpoint, role, None, poll)?.expect("only a timeout ends a wait in vain"))
    }

    /// Waits until `is_done` holds of a process of this rank, or that process ends.
    pub(super) fn wait_until(
        &self,
        endpoint: &Endpoint,
        role: Role,
        is_done: fn(&group::Process) -> bool,
    ) -> Result<()> {
        let poll =
            |own: &mut group::Process| own.check().map(|()| is_done(own).then_some(())).transpose();
        Ok(self.wait_for(endpoint, role, poll)??)
    }

    pub(super) fn flush(&self, endpoint: &Endpoint, role: Role) -> Result<()> {
        self.act(endpoint, role, group::Process::flush);
        self.wait_until(endpoint, role, group::Process::is_acknowledged)
    }

    /// Lets a process of this rank leave in good order, unless it has.
    pub(super) fn leave(&self, endpoint: &Endpoint, role: Role) {
        // If it fails, then the process or the world has ended, and the others know.
        let _ = self.flush(endpoint, role);
        self.act(endpoint, role, group::Process::leave);
    }

    pub(crate) fn leave_all(&self, endpoint: &Endpoint) {
        for role in self.roles(endpoint) {
            self.leave(endpoint, role);
        }
    }

    pub(super) fn halt_all(&self, endpoint: &Endpoint) {
        for role in self.roles(endpoint) {
            self.act(endpoint, role, group::Process::halt);
        }
    }

    /// Returns the roles of this rank's processes.
    fn roles(&self, endpoint: &Endpoint) -> impl Iterator<Item = Role> {
        let is_here = |&role: &Role| self.directory.name_at(endpoint.rank(), role).is_some();
        [Role::Client, Role::Daemon].into_iter().filter(is_here)
    }

    /// Empties the processes' queues.
    fn transmit(&self, endpoint: &Endpoint, processes: &mut Processes) {
        self.change_count.store(self.change_count.load(Acquire) + 1, Release);
        let mut role = Role::Client;
        // Each process gets a turn after the other's last packet.
        let mut idle_count = 0;
        while idle_count < 2 {
            let own = processes[role as usize].as_mut();
            let Some(Transmit { to, mut head, body, .. }) =
                own.and_then(group::Process::poll_transmit)
            else {
                role = if role == Role::Client { Role::Daemon } else { Role::Client };
                idle_count += 1;
                continue;
            };
            idle_count = 0;
            // A peer that names an unknown process gains nothing by it.
            let Some(rank) = self.directory.rank_of(to) else { continue };
            if rank == endpoint.rank() {
                let from = machine(processes, role).name();
                machine(processes, Role::of(to)).handle_packet(from, head, body);
                continue;
            }
            head[0] |= if role == Role::Daemon { FROM_DAEMON } else { 0 };
            head[0] |= if to.job.is_daemons() { TO_DAEMON } else { 0 };
            endpoint.send(rank, Packet { channel: self.channel, head, body: Body::Shared(body) });
        }
    }
}

fn machine(processes: &mut Processes, role: Role) -> &mut group::Process {
    processes[role as usize].as_mut().expect("a handle has its process")
}

impl Handler for Overlay {
    fn handle(&self, endpoint: &Endpoint, from: Rank, packet: Packet) -> Result<()> {
        let Packet { mut head, body, .. } = packet;
        let role = |bit| if head[0] & bit == 0 { Role::Client } else { Role::Daemon };
        let sender = self.directory.name_at(from, role(FROM_DAEMON));
        let role = role(TO_DAEMON);
        head[0] &= !(FROM_DAEMON | TO_DAEMON);
        let mut processes = self.processes.lock();
        let (Some(sender), Some(receiver)) = (sender, &mut processes[role as usize]) else {
            return Err(Error::transport(format!("rank {from} sent a packet for no process")));
        };
        receiver.handle_packet(sender, head, body.into());
        self.transmit(endpoint, &mut processes);
        Ok(())
    }

    fn handle_loss(&self, endpoint: &Endpoint, rank: Rank) {
        let mut processes = self.processes.lock();
        for role in [Role::Daemon, Role::Client] {
            let Some(lost) = self.directory.name_at(rank, role) else { continue };
            for process in processes.iter_mut().flatten() {
                process.handle_loss(lost);
            }
        }
        self.transmit(endpoint, &mut processes);
    }

    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        let is_short = bytes < MIN_POOLED_BYTES;
        Some(if is_short { Buffer::with_capacity(bytes) } else { self.pool.take(bytes) })
    }
}
