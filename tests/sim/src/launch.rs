//! The group processes of one rank: its member of the job and, on a node's first rank, the daemon.

use std::time::Duration;

use gabion_core::Rank;
use gabion_core::group::{Name, Process, Transmit};

use crate::plan::{JOB, Plan};
use crate::stage::{Event, Packet, Stage};

pub(crate) struct Launch {
    rank: Rank,
    pub(crate) member: Process,
    daemon: Option<Process>,
    alarm: Option<Duration>,
}

/// The member of `rank`, and its daemon.
pub(crate) fn names_at(plan: &Plan, rank: Rank) -> (Name, Option<Name>) {
    let node = plan.topology.node_of(rank);
    (
        JOB.process(rank.0),
        (plan.topology.daemon_rank(node) == rank).then(|| plan.roster.daemon(node)),
    )
}

pub(crate) fn rank_of(plan: &Plan, name: Name) -> Rank {
    name.daemon().map_or(Rank(name.vpid), |node| plan.topology.daemon_rank(node))
}

impl Launch {
    pub(crate) fn new(rank: Rank, Stage { plan, dice, .. }: &mut Stage<'_>) -> Self {
        let mut start = |name| {
            let mut process = Process::new(name, plan.roster.clone(), plan.mode.into())
                .expect("it is on the roster");
            process.set_compression(dice.one_in(2));
            process
        };
        let (member, daemon) = names_at(plan, rank);
        Self { rank, member: start(member), daemon: daemon.map(start), alarm: None }
    }

    fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        [&mut self.member].into_iter().chain(&mut self.daemon)
    }

    pub(crate) fn handle_packet(&mut self, from: Name, Transmit { to, head, body, .. }: Transmit) {
        self.processes()
            .find(|own| own.name() == to)
            .expect("it is here")
            .handle_packet(from, head, body);
    }

    pub(crate) fn handle_death(&mut self, plan: &Plan, dead: Rank) {
        let (member, daemon) = names_at(plan, dead);
        for name in daemon.into_iter().chain([member]) {
            self.processes().for_each(|process| process.handle_loss(name));
        }
    }

    /// Sends what its processes have to say, and sets their alarm.
    pub(crate) fn flush(&mut self, stage: &mut Stage<'_>) {
        let rank = self.rank;
        for process in self.processes() {
            while let Some(transmit) = process.poll_transmit() {
                stage.send(
                    rank,
                    rank_of(stage.plan, transmit.to),
                    Packet::Group(process.name(), transmit),
                );
            }
        }
        let alarm = self.member.poll_deadline();
        if let Some(time) = alarm.filter(|_| alarm != self.alarm) {
            stage.at(time.as_micros() as u64, Event::Alarm(rank));
        }
        self.alarm = alarm;
    }

    pub(crate) fn check(&mut self, stage: &Stage<'_>) {
        let is_head_dead = stage.dead.contains(&Rank::HEAD);
        for process in self.processes() {
            assert_eq!(
                process.check().is_err(),
                is_head_dead,
                "{}: {:?}",
                process.name(),
                process.check()
            );
        }
    }
}
