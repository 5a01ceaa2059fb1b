//! `gabion bench io` beside HDF5's Subfiling driver, and beside each rank's own system calls.

use std::path::Path;

use anyhow::Result;
use gabion_tests::{mpirun, peers};
use serde_json::Value;

use super::{GABION, Options, mark, medians};
use crate::shell;

/// A name, the flags, and the goal: a multiple of the driver's rate, or else of the plain one.
const WORKS: [(&str, &str, f64, f64); 3] = [
    ("4 KiB", "--requests 4096", 10.0, f64::INFINITY),
    ("4 KiB x 256", "--requests 4096 --depth 256", f64::INFINITY, 1.0),
    ("16 MiB", "--requests 8 --request-size 16777216", f64::INFINITY, 0.9),
];

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let peer = peers("io").join("bin/io_peer");
    let figure = |rank_count, program: &Path, flags: &str, key: &str| {
        let mut command = mpirun(rank_count, program);
        let json: Value = serde_json::from_str(&shell::read(
            command.args(flags.split(' ')).arg("--dir").arg(folder),
        )?)?;
        super::figure(&json, key)
    };
    println!(
        "| Request | Op | Ranks | Pattern | Driver, MB/s | Plain | Gabion | x driver | x plain |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    let patterns = ["contiguous", "interleaved", "random"];
    for ((name, flags, of_driver, of_plain), op) in
        WORKS.into_iter().flat_map(|work| [(work, "write"), (work, "read")])
    {
        for (rank_count, pattern) in
            [2, 4].into_iter().flat_map(|count| patterns.map(|pattern| (count, pattern)))
        {
            let flags = format!("{flags} --op {op} --pattern {pattern}");
            let rate = |program, mode| {
                figure(rank_count, program, &format!("bench {mode} {flags}"), "bytes_per_second")
                    .map(|rate| rate / 1e6)
            };
            let [driver, plain, ours] = medians(options, || {
                Ok([
                    rate(&peer, "--backend subfiling")?,
                    rate(&peer, "--backend posix")?,
                    rate(Path::new(GABION), "io")?,
                ])
            })?;
            let verdict = mark(ours >= of_driver * driver || ours >= of_plain * plain);
            println!(
                "| {name} | {op} | {rank_count} | {pattern} | {driver:.0} | {plain:.0} | \
                    {ours:.0} | {:.1} | {:.2}{verdict} |",
                ours / driver,
                ours / plain,
            );
        }
    }
    for rank_count in [2, 4] {
        let load = |program, flags| {
            figure(rank_count, program, flags, "cpu_seconds").map(|seconds| seconds / 2.0 * 100.0)
        };
        let [driver, ours] = medians(options, || {
            Ok([load(&peer, "idle")?, load(Path::new(GABION), "bench io --idle")?])
        })?;
        println!(
            "\nIdle on {rank_count} ranks: the driver {driver:.1} % of a core, Gabion \
                {ours:.2} %{}",
            mark(ours < 1.0)
        );
    }
    Ok(())
}
