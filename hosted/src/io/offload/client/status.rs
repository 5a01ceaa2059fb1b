//! Asks a service what it is doing.

use std::io;
use std::path::Path;
use std::time::Duration;

use gabion_core::driver::io::status::{self, BUCKET_COUNT, ClientRow, Summary};
use gabion_core::driver::io::{Fault, Target};
use gabion_core::io::Statistics;
use gabion_core::io::v2::{Command, Operation};
use serde::Serialize;

use super::Connection;
use crate::{Error, Result};

/// The report of a service with all its clients fits into this.
const REPORT_BYTES: u32 = 128 << 10;

/// The counters of an offload service. All but the queue's depth count from its start.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ServiceStatus {
    /// The time since the service started.
    pub uptime_seconds: f64,
    /// The commands that wait or run in the service's queue. A copy counts twice.
    pub queue_depth: u64,
    /// The greatest depth that the queue has had.
    pub longest_queue: u64,
    /// The clients that have ever come.
    pub attach_count: u64,
    /// The counters of all clients together.
    #[serde(flatten)]
    pub traffic: Traffic,
    /// Count `i` is that of the commands that took more than `2^(i-1)` and at most `2^i`
    /// microseconds. The first also has the quicker ones, and the last the slower ones.
    pub latency_counts: Vec<u64>,
    /// The clients that the service has now. The process that asks is among them.
    pub clients: Vec<ClientStatus>,
}

/// One client of an offload service.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClientStatus {
    /// The number of clients that attached before this one.
    pub serial: u64,
    /// The process id that the client has stated.
    pub process_id: u32,
    /// The commands that the client has sent, and that have no answer yet.
    pub waiting_count: u32,
    /// The counters of the client's commands.
    #[serde(flatten)]
    pub traffic: Traffic,
}

/// What an offload service has done for one client, or for all.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// The commands that the service has answered.
    pub command_count: u64,
    /// The commands that have failed.
    pub error_count: u64,
    /// The bytes of data and results that the service has sent.
    pub sent_bytes: u64,
    /// The bytes of data and arguments that the service has received.
    pub received_bytes: u64,
    /// The bytes that work near storage has covered.
    pub scanned_bytes: u64,
    /// The time from arrival to answer, summed over the commands.
    pub latency_seconds: f64,
}

impl Traffic {
    fn of(traffic: status::Traffic) -> Self {
        Self {
            command_count: traffic.command_count,
            error_count: traffic.error_count,
            sent_bytes: traffic.sent_bytes,
            received_bytes: traffic.received_bytes,
            scanned_bytes: traffic.scanned_bytes,
            latency_seconds: Duration::from_nanos(traffic.latency_ns).as_secs_f64(),
        }
    }
}

impl ServiceStatus {
    /// Asks the service at `path`, as [`Options::offload`](crate::io::Options::offload) names it.
    ///
    /// # Errors
    /// If the service is not there, or speaks only version 1.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let ask = || {
            let connection = Connection::to(path)?;
            let report = connection.report()?;
            let missing = if connection.link.version() == 1 {
                "it speaks version 1"
            } else {
                "its report is cut short"
            };
            Self::decode(&report).ok_or_else(|| io::Error::other(missing))
        };
        ask().map_err(|cause| Error::file("get the status of", path, cause))
    }

    /// Returns the latency that this `fraction` of the commands has stayed within, rounded up to a
    /// power of two of microseconds. `None` if there was no command.
    pub fn latency_quantile(&self, fraction: f64) -> Option<Duration> {
        let wanted_count = (fraction * self.latency_counts.iter().sum::<u64>() as f64).max(1.0);
        let mut count = 0;
        for (bucket, &own_count) in self.latency_counts.iter().enumerate().take(BUCKET_COUNT) {
            count += own_count;
            if count as f64 >= wanted_count {
                return Some(Duration::from_micros(1 << bucket));
            }
        }
        None
    }

    fn decode(report: &[u8]) -> Option<Self> {
        let (summary, rows) = Summary::decode(report)?;
        let client = |ClientRow { serial, process, waiting_count, traffic }| ClientStatus {
            serial,
            process_id: process,
            waiting_count,
            traffic: Traffic::of(traffic),
        };
        Some(Self {
            uptime_seconds: Duration::from_nanos(summary.uptime_ns).as_secs_f64(),
            queue_depth: summary.queue_depth,
            longest_queue: summary.statistics.longest_queue().into(),
            attach_count: summary.attach_count,
            traffic: Traffic::of(summary.traffic),
            latency_counts: summary.latency_counts.into(),
            clients: rows.map(client).collect(),
        })
    }
}

impl Connection {
    /// Returns the counters of the service's queue.
    pub(super) fn statistics(&self) -> io::Result<Statistics> {
        let report = self.report()?;
        let statistics = match self.link.version() {
            1 => report.first_chunk().map(Statistics::from_bytes),
            _ => Summary::decode(&report).map(|(summary, _)| summary.statistics),
        };
        statistics.ok_or_else(|| self.cause(Fault::Unknown))
    }

    fn report(&self) -> io::Result<Vec<u8>> {
        let mut command = Command::new(Operation::Status, Target::default(), 0, 0);
        command.data.bytes = REPORT_BYTES;
        let answer = self.call(command, [&[], &[]]);
        answer.map(|(_, report)| report).map_err(|fault| self.cause(fault))
    }
}
