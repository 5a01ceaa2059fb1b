//! Small writes through `gabion serve`, beside a concentrator in the client's own process.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gabion_tests::Service;
use serde_json::Value;

use super::{GABION, Options, mark, medians};
use crate::shell;

const REQUEST_COUNT: f64 = 65_536.0;

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let (memory, mut serve) = (folder.join("memory"), Command::new(GABION));
    let _service =
        Service::start(serve.arg("serve").arg(&memory).arg("--root").arg(folder), &memory);
    println!(
        "| Pattern | Hosted, requests/s | Offloaded | Ratio | Client's CPU, µs: hosted | Offloaded | Ratio |"
    );
    println!("|---|---|---|---|---|---|---|");
    for pattern in ["contiguous", "random"] {
        let measure = |is_offloaded: bool| {
            let flags = format!(
                "bench io --requests {REQUEST_COUNT} --depth 256 --pattern {pattern} --dir"
            );
            let mut command = Command::new(GABION);
            command.args(flags.split(' ')).arg(folder);
            is_offloaded.then(|| command.arg("--offload").arg(&memory));
            let json: Value = serde_json::from_str(&shell::read(&mut command)?)?;
            let figure = |key| super::figure(&json, key);
            anyhow::Ok((figure("ops_per_second")?, figure("cpu_seconds")? / REQUEST_COUNT * 1e6))
        };
        let [hosted, offloaded, hosted_us, offloaded_us] = medians(options, || {
            let (hosted, offloaded) = (measure(false)?, measure(true)?);
            Ok([hosted.0, offloaded.0, hosted.1, offloaded.1])
        })?;
        println!(
            "| {pattern} | {hosted:.0} | {offloaded:.0} | {:.2}{} | {hosted_us:.2} | {offloaded_us:.2} | {:.2}{} |",
            offloaded / hosted,
            mark(offloaded >= hosted),
            offloaded_us / hosted_us,
            mark(3.0 * offloaded_us <= hosted_us),
        );
    }
    Ok(())
}
