//! `gabion bench io` beside ADIOS2's BP5, from open to close, because BP5 buffers what it is given.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gabion_tests::{mpirun, peers};
use serde_json::Value;

use super::{GABION, GIB, Options, figure, print_head, repeat, warm_pages};
use crate::shell;

const RANK_COUNT: u32 = 2;
/// The bytes of a request, and the requests of each rank.
const WORKS: [(u64, u64); 2] = [(4096, 32_768), (16 << 20, 16)];

fn seconds(command: &mut Command, keys: &[&str]) -> Result<f64> {
    warm_pages(2 * GIB);
    let report: Value = serde_json::from_str(&shell::read(command)?)?;
    keys.iter().map(|key| figure(&report, key)).sum()
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let adios = peers("adios");
    let plain_peer = peers("io").join("bin/io_peer");
    print_head("Bytes | Gabion, s | Speed-up | With an IOC on each rank | Of plain calls");
    for (bytes, count) in WORKS {
        let bench = |program: &Path, mode: &str, ioc_count: u32| {
            let mut command = mpirun(RANK_COUNT, program);
            let flags = format!("bench {mode} --request-size {bytes} --requests {count} --dir");
            command.args(flags.split(' ')).arg(folder);
            command.env("H5FD_SUBFILING_IOC_PER_NODE", ioc_count.to_string());
            seconds(&mut command, &["open_seconds", "seconds", "close_seconds"])
        };
        let [theirs, ours, spread, plain] = repeat(options, || {
            let mut peer = Command::new(adios.join("adios/bin/mpiexec"));
            peer.args(["-n", &RANK_COUNT.to_string()])
                .arg(adios.join("bin/adios_peer"))
                .arg(folder);
            Ok([
                seconds(peer.args([bytes, count].map(|number| number.to_string())), &["seconds"])?,
                bench(GABION.as_ref(), "io", 1)?,
                bench(GABION.as_ref(), "io", RANK_COUNT)?,
                bench(&plain_peer, "--backend posix", 1)?,
            ])
        })?;
        let [speed_up, spread, plain] = [&ours, &spread, &plain].map(|seconds| &theirs / seconds);
        println!("| {bytes} | {ours} | {speed_up} | {spread} | {plain} |");
    }
    Ok(())
}
