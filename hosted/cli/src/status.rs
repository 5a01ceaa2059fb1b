//! `gabion status`: a service's counters, and the rates between two looks at them.

use std::io::{self, Write};

use gabion::Result;
use gabion::io::{ClientStatus, ServiceStatus, Traffic};
use indicatif::{BinaryBytes, HumanCount};
use serde::Serialize;

use crate::arguments::StatusArguments;

/// Picks one number of some traffic.
type Counter = fn(&Traffic) -> u64;

/// The name, the help text and the value of each counter of some traffic, for Prometheus.
const COUNTERS: [(&str, &str, Counter); 5] = [
    ("commands_total", "Commands that were answered", |own| own.command_count),
    ("errors_total", "Commands that failed", |own| own.error_count),
    ("sent_bytes_total", "Bytes of data and results sent to clients", |own| own.sent_bytes),
    ("received_bytes_total", "Bytes of data and arguments received", |own| own.received_bytes),
    ("scanned_bytes_total", "Bytes covered by work near storage", |own| own.scanned_bytes),
];

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: ServiceStatus,
    /// The time between the two looks.
    interval_seconds: f64,
    rates: Rates,
    /// The median latency since the start, rounded up to a power of two of microseconds.
    median_latency_seconds: Option<f64>,
    p99_latency_seconds: Option<f64>,
}

#[derive(Serialize)]
struct Rates {
    commands_per_second: f64,
    sent_bytes_per_second: f64,
    received_bytes_per_second: f64,
    scanned_bytes_per_second: f64,
}

pub(crate) fn run(arguments: &StatusArguments, out: &mut impl Write) -> Result<io::Result<()>> {
    let first = look(arguments)?;
    if arguments.prometheus {
        return Ok(print_metrics(out, &first));
    }
    std::thread::sleep(arguments.interval);
    let report = Report::between(&first, look(arguments)?);
    if arguments.json {
        return Ok(serde_json::to_writer(&mut *out, &report)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(out)));
    }
    Ok(report.print(out))
}

/// Returns the status, without the client that this process is.
fn look(arguments: &StatusArguments) -> Result<ServiceStatus> {
    let mut status = ServiceStatus::of(&arguments.path)?;
    status.clients.retain(|client| client.process_id != std::process::id());
    Ok(status)
}

impl Report {
    fn between(first: &ServiceStatus, status: ServiceStatus) -> Self {
        // A service that has restarted meanwhile counts from zero.
        let has_restarted = status.attach_count <= first.attach_count;
        let interval_seconds =
            status.uptime_seconds - if has_restarted { 0.0 } else { first.uptime_seconds };
        let rate = |count: Counter, own_count: u64| {
            let before = if has_restarted { 0 } else { count(&first.traffic) + own_count };
            count(&status.traffic).saturating_sub(before) as f64 / interval_seconds
        };
        // The first look is no client's work.
        let rates = Rates {
            commands_per_second: rate(|traffic| traffic.command_count, 1),
            sent_bytes_per_second: rate(|traffic| traffic.sent_bytes, 0),
            received_bytes_per_second: rate(|traffic| traffic.received_bytes, 0),
            scanned_bytes_per_second: rate(|traffic| traffic.scanned_bytes, 0),
        };
        let [median_latency_seconds, p99_latency_seconds] =
            [0.5, 0.99].map(|fraction| Some(status.latency_quantile(fraction)?.as_secs_f64()));
        Self { status, interval_seconds, rates, median_latency_seconds, p99_latency_seconds }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { status, rates, .. } = self;
        let traffic = status.traffic;
        let uptime = std::time::Duration::from_secs(status.uptime_seconds as u64);
        writeln!(out, "up          {}", humantime::format_duration(uptime))?;
        writeln!(out, "clients     {}", status.clients.len())?;
        writeln!(out, "queue       {} now, at most {}", status.queue_depth, status.longest_queue)?;
        let count = HumanCount(traffic.command_count);
        let rate = rates.commands_per_second;
        writeln!(out, "commands    {count}, {rate:.0}/s")?;
        writeln!(out, "errors      {}", HumanCount(traffic.error_count))?;
        for (name, bytes, rate) in [
            ("sent", traffic.sent_bytes, rates.sent_bytes_per_second),
            ("received", traffic.received_bytes, rates.received_bytes_per_second),
            ("scanned", traffic.scanned_bytes, rates.scanned_bytes_per_second),
        ] {
            writeln!(out, "{name:12}{}, {}/s", BinaryBytes(bytes), BinaryBytes(rate as u64))?;
        }
        if let [Some(median), Some(p99)] = [0.5, 0.99].map(|part| status.latency_quantile(part)) {
            writeln!(out, "latency     half within {median:?}, 99 % within {p99:?}")?;
        }
        if !status.clients.is_empty() {
            writeln!(
                out,
                "\n   process waiting   commands errors        sent    received     scanned"
            )?;
        }
        for ClientStatus { process_id, waiting_count, traffic, .. } in &status.clients {
            let Traffic { command_count, error_count, .. } = traffic;
            let [sent, received, scanned] =
                [traffic.sent_bytes, traffic.received_bytes, traffic.scanned_bytes]
                    .map(|bytes| BinaryBytes(bytes).to_string());
            write!(out, "{process_id:10}{waiting_count:8}{command_count:11}{error_count:7}")?;
            writeln!(out, "{sent:>12}{received:>12}{scanned:>12}")?;
        }
        Ok(())
    }
}

/// Prints `status` in Prometheus's text form.
fn print_metrics(out: &mut impl Write, status: &ServiceStatus) -> io::Result<()> {
    for (name, help, value) in [
        ("uptime_seconds", "Time since the service started", status.uptime_seconds),
        ("clients", "Clients that are attached", status.clients.len() as f64),
        ("queue_depth", "Commands that wait or run", status.queue_depth as f64),
    ] {
        describe(out, name, "gauge", help)?;
        writeln!(out, "gabion_{name} {value}")?;
    }
    for (name, help, count) in COUNTERS {
        describe(out, name, "counter", help)?;
        writeln!(out, "gabion_{name} {}", count(&status.traffic))?;
        describe(out, &format!("client_{name}"), "counter", &format!("{help}, by client"))?;
        for ClientStatus { serial, process_id, traffic, .. } in &status.clients {
            let labels = format!("client=\"{serial}\",pid=\"{process_id}\"");
            writeln!(out, "gabion_client_{name}{{{labels}}} {}", count(traffic))?;
        }
    }
    describe(out, "latency_seconds", "histogram", "Time from a command's arrival to its answer")?;
    let mut count = 0;
    for (bucket, own_count) in status.latency_counts.iter().enumerate() {
        count += own_count;
        let is_last = bucket + 1 == status.latency_counts.len();
        let bound =
            if is_last { "+Inf".into() } else { ((1u64 << bucket) as f64 / 1e6).to_string() };
        writeln!(out, "gabion_latency_seconds_bucket{{le=\"{bound}\"}} {count}")?;
    }
    writeln!(out, "gabion_latency_seconds_sum {}", status.traffic.latency_seconds)?;
    writeln!(out, "gabion_latency_seconds_count {count}")
}

fn describe(out: &mut impl Write, name: &str, kind: &str, help: &str) -> io::Result<()> {
    writeln!(out, "# HELP gabion_{name} {help}.\n# TYPE gabion_{name} {kind}")
}
