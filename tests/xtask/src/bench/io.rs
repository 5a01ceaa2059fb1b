//! `gabion bench io` beside HDF5's Subfiling driver, and beside each rank's own system calls.

use std::path::Path;

use anyhow::Result;
use gabion_tests::{mpirun, peers};
use serde_json::Value;

use super::{GABION, GIB, Options, Series, print_head, repeat, warm_pages};
use crate::shell;

/// The name and the flags of each kind of work.
const WORKS: [(&str, &str); 3] = [
    ("4 KiB", "--requests 4096"),
    ("4 KiB, 256 in flight", "--requests 4096 --depth 256"),
    ("16 MiB", "--requests 8 --request-size 16777216"),
];
const PATTERNS: [&str; 3] = ["contiguous", "interleaved", "random"];
const RANK_COUNTS: [u32; 2] = [2, 4];
/// How long `gabion bench io --idle` and the peer's `idle` wait. Each program fixes this itself.
const IDLE_SECONDS: f64 = 2.0;

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let peer = peers("io").join("bin/io_peer");
    let figure = |rank_count, program: &Path, flags: &str, key: &str| {
        warm_pages(GIB);
        let mut command = mpirun(rank_count, program);
        let json: Value = serde_json::from_str(&shell::read(
            command.args(flags.split(' ')).arg("--dir").arg(folder),
        )?)?;
        super::figure(&json, key)
    };
    print_head("Requests | Op | Ranks | Times the driver's rate | Times the plain rate");
    for ((name, flags), op) in WORKS.into_iter().flat_map(|work| [(work, "write"), (work, "read")])
    {
        for rank_count in RANK_COUNTS {
            let mut over_driver = Vec::new();
            let mut over_plain = Vec::new();
            for pattern in PATTERNS {
                let rate = |program, mode| {
                    let line = format!("bench {mode} {flags} --op {op} --pattern {pattern}");
                    figure(rank_count, program, &line, "bytes_per_second")
                };
                let [driver, plain, ours] = repeat(options, || {
                    Ok([
                        rate(&peer, "--backend subfiling")?,
                        rate(&peer, "--backend posix")?,
                        rate(Path::new(GABION), "io")?,
                    ])
                })?;
                over_driver.push(&ours / &driver);
                over_plain.push(&ours / &plain);
            }
            let [over_driver, over_plain] = [over_driver, over_plain].map(Series::joined);
            println!("| {name} | {op} | {rank_count} | {over_driver} | {over_plain} |");
        }
    }

    print_head("Idle ranks | The driver, % of a core | Gabion");
    for rank_count in RANK_COUNTS {
        let load = |program, flags| {
            let cpu_seconds = figure(rank_count, program, flags, "cpu_seconds")?;
            anyhow::Ok(100.0 * cpu_seconds / IDLE_SECONDS)
        };
        let [driver, ours] = repeat(options, || {
            Ok([load(&peer, "idle")?, load(Path::new(GABION), "bench io --idle")?])
        })?;
        println!("| {rank_count} | {driver} | {ours} |");
    }
    Ok(())
}
