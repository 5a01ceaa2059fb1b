//! What a service saves its clients: bytes on the link, processor time, and waiting.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gabion::io::ServiceStatus;
use gabion_tests::{Hosts, Service, mix};
use serde_json::Value;

use super::{GABION, GIB, Options, Series, figure, print_head, repeat, warm_pages};
use crate::shell;

const RATE: &str = "400mbit";
/// Some processors copy slowly to a buffer that is not aligned, which would hide other costs.
const LARGE: &str = "--request-size 16MiB --requests 8 --aligned";
const FLIP_COUNT: u64 = 1000;

struct Bench<'a> {
    options: &'a Options,
    folder: &'a Path,
    gabion: PathBuf,
    /// The length of the volume.
    bytes: u64,
    /// The flags that say what the volume holds.
    raw: String,
}

/// What a whole process took.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    report: Value,
}

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let size = u64::from(options.size);
    let bytes = 2 * size.pow(3);
    let raw = format!("--shape {size},{size},{size} --dtype uint16");
    let bench = Bench { options, folder, gabion: std::path::absolute(GABION)?, bytes, raw };
    // Noise of all 16 bits gives the longest histograms.
    let words = (0..bytes / 8).flat_map(|index| mix(index).to_le_bytes());
    std::fs::write(folder.join("volume.raw"), Vec::from_iter(words))?;
    let mut serve = bench.command("serve service --root . --log error");
    let _service = Service::start(&mut serve, &folder.join("service"));
    print_head("Work | Without | With | With over without");
    bench.stats()?;
    bench.verify_and_fuse()?;
    bench.checksums()?;
    bench.lent_buffers()?;
    bench.latency()?;
    bench.small_writes()?;
    bench.flipped_bits()?;
    bench.slow_link()
}

/// Returns the processor time of all children that have ended.
fn children_cpu_seconds() -> f64 {
    // SAFETY: The record is plain integers, and the call only fills it.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|own| own.tv_sec as f64 + own.tv_usec as f64 / 1e6)
        .sum()
}

fn cost_of(command: &mut Command) -> Result<Cost> {
    let started = Instant::now();
    let cpu_before = children_cpu_seconds();
    let report = serde_json::from_str(&shell::read(command)?).unwrap_or_default();
    let seconds = started.elapsed().as_secs_f64();
    let cpu_seconds = children_cpu_seconds() - cpu_before;
    Ok(Cost { seconds, cpu_seconds, report })
}

/// What a row is printed in.
#[derive(Clone, Copy)]
struct Unit {
    name: &'static str,
    /// The number of these in a second or a byte.
    factor: f64,
}

const MS: Unit = Unit { name: "ms", factor: 1e3 };
const MICROSECONDS: Unit = Unit { name: "µs", factor: 1e6 };
const KIB: Unit = Unit { name: "KiB", factor: 1.0 / 1024.0 };

fn print_row(work: &str, [without, with]: [&Series; 2], Unit { name, factor }: Unit) {
    let ratio = with / without;
    println!("| {work} | {} {name} | {} {name} | {ratio} |", without * factor, with * factor);
}

impl Bench<'_> {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.gabion);
        command.current_dir(self.folder).args(line.split_whitespace());
        command
    }

    fn cost(&self, line: &str) -> Result<Cost> {
        cost_of(self.command(line).arg("--json"))
    }

    /// Returns the cost of `line` with the service, and the bytes of data and results that pass.
    fn offloaded(&self, line: &str) -> Result<(Cost, f64)> {
        let passed_bytes = || {
            let traffic = ServiceStatus::of(self.folder.join("service"))?.traffic;
            anyhow::Ok(traffic.sent_bytes + traffic.received_bytes)
        };
        let before = passed_bytes()?;
        let cost = self.cost(&format!("{line} --offload service"))?;
        Ok((cost, (passed_bytes()? - before) as f64))
    }

    /// Returns the times of `bench io` with each of two sets of `flags`, and the client's CPU
    /// times.
    fn compare(&self, flags: [&str; 2]) -> Result<[[Series; 2]; 2]> {
        let measure = |flags| {
            warm_pages(GIB);
            let report = self.cost(&format!("bench io {flags}"))?.report;
            anyhow::Ok([figure(&report, "seconds")?, figure(&report, "cpu_seconds")?])
        };
        let [without, cpu_without, with, cpu_with] = repeat(self.options, || {
            let [without, cpu_without] = measure(flags[0])?;
            let [with, cpu_with] = measure(flags[1])?;
            Ok([without, cpu_without, with, cpu_with])
        })?;
        Ok([[without, with], [cpu_without, cpu_with]])
    }

    fn stats(&self) -> Result<()> {
        let line = format!("stats volume.raw {}", self.raw);
        let [own_cpu, cpu, own_seconds, seconds, all_bytes, bytes] = repeat(self.options, || {
            let mut own = self.cost(&line)?;
            let (mut cost, bytes) = self.offloaded(&line)?;
            (own.report["run"], cost.report["run"]) = (Value::Null, Value::Null);
            ensure!(own.report == cost.report, "the service's figures differ");
            Ok([
                own.cpu_seconds,
                cost.cpu_seconds,
                own.seconds,
                cost.seconds,
                self.bytes as f64,
                bytes,
            ])
        })?;
        print_row("`stats`: bytes that reach the client", [&all_bytes, &bytes], KIB);
        print_row("`stats`: the client's CPU time", [&own_cpu, &cpu], MS);
        print_row("`stats`: time", [&own_seconds, &seconds], MS);
        Ok(())
    }

    fn verify_and_fuse(&self) -> Result<()> {
        self.cost("split volume.raw set --subfiles 4 --checksums")?;
        let mut read = Command::new("dd");
        read.current_dir(self.folder).args([
            "if=volume.raw",
            "of=/dev/null",
            "bs=256K",
            "status=none",
        ]);
        let [read_seconds, seconds, all_bytes, verify_bytes, fuse_bytes] =
            repeat(self.options, || {
                let plain = cost_of(&mut read)?;
                let (cost, verify_bytes) = self.offloaded("verify set")?;
                let (_, fuse_bytes) = self.offloaded("fuse set -o fused.raw")?;
                Ok([plain.seconds, cost.seconds, self.bytes as f64, verify_bytes, fuse_bytes])
            })?;
        shell::read(
            Command::new("cmp").current_dir(self.folder).args(["volume.raw", "fused.raw"]),
        )?;
        print_row("`verify`: bytes that cross", [&all_bytes, &verify_bytes], KIB);
        print_row("`fuse`: bytes that cross", [&all_bytes, &fuse_bytes], KIB);
        print_row("`verify` beside one plain read", [&read_seconds, &seconds], MS);
        Ok(())
    }

    fn checksums(&self) -> Result<()> {
        for (place, flag) in [
            ("own concentrator", ""),
            ("service", "--offload service"),
            ("lent buffer", "--offload service --lent"),
        ] {
            for op in ["write", "read"] {
                let plain = format!("{LARGE} --op {op} {flag}");
                let [seconds, cpu] = self.compare([&plain, &format!("{plain} --checksums")])?;
                let work = format!("Checksums: 16 MiB {op}s, {place}");
                print_row(&work, seconds.each_ref(), MS);
                print_row(&format!("{work}: the client's CPU time"), cpu.each_ref(), MS);
            }
        }
        Ok(())
    }

    fn lent_buffers(&self) -> Result<()> {
        for op in ["write", "read"] {
            let own = format!("{LARGE} --op {op}");
            let [_, cpu] = self.compare([&own, &format!("{own} --offload service --lent")])?;
            let work = format!("Lent buffers: the client's CPU time, 16 MiB {op}s");
            print_row(&work, cpu.each_ref(), MS);
        }
        Ok(())
    }

    fn latency(&self) -> Result<()> {
        // Scanning these holes takes minutes, so one scan outlasts the requests.
        std::fs::File::create(self.folder.join("long.raw"))?.set_len(1 << 40)?;
        let scan = "stats long.raw --shape 8192,8192,8192 --dtype uint16 --quiet --offload service";
        let scanned_bytes =
            || anyhow::Ok(ServiceStatus::of(self.folder.join("service"))?.traffic.scanned_bytes);
        for op in ["write", "read"] {
            let line = format!(
                "bench io --op {op} --requests 20000 --pattern random --latency --offload service"
            );
            let p99 = || figure(&self.cost(&line)?.report, "p99_seconds");
            let seconds = repeat(self.options, || {
                let quiet = p99()?;
                let mut scanner = self.command(scan).stdout(Stdio::null()).spawn()?;
                std::thread::sleep(Duration::from_millis(300));
                let before = scanned_bytes()?;
                let busy = p99();
                let after = scanned_bytes()?;
                let has_scanned = scanner.try_wait()?.is_none() && after > before;
                scanner.kill().and_then(|()| scanner.wait())?;
                // The commands that it has left in the queue still run.
                std::thread::sleep(Duration::from_millis(500));
                ensure!(has_scanned, "the scan did not run beside the requests");
                Ok([quiet, busy?])
            })?;
            let work = format!("A long scan: 99th percentile of 4 KiB {op}s");
            print_row(&work, seconds.each_ref(), MICROSECONDS);
        }
        Ok(())
    }

    fn small_writes(&self) -> Result<()> {
        for pattern in ["contiguous", "random"] {
            let own = format!("--requests 65536 --depth 256 --pattern {pattern}");
            let offloaded = format!("{own} --offload service");
            let [seconds, cpu] = self.compare([&own, &offloaded])?;
            let work = format!("65,536 {pattern} writes of 4 KiB");
            print_row(&format!("{work}: time"), seconds.each_ref(), MS);
            print_row(&format!("{work}: the client's CPU time"), cpu.each_ref(), MS);
        }
        Ok(())
    }

    fn flipped_bits(&self) -> Result<()> {
        use std::os::unix::fs::FileExt;
        let volume = std::fs::read(self.folder.join("volume.raw"))?;
        std::fs::write(self.folder.join("small.raw"), &volume[..volume.len().min(999_999)])?;
        self.cost("split small.raw small --subfiles 3 --stripe-size 10000 --checksums")?;
        let config = self.cost("inspect small")?.report["config"].take();
        for seed in 0..FLIP_COUNT {
            let suffix = format!("_{}_of_3", 1 + seed % 3);
            let path = config.as_str().unwrap_or_default().replace(".config", &suffix);
            let subfile = std::fs::File::options().read(true).write(true).open(&path)?;
            let offset = mix(seed) % subfile.metadata()?.len();
            let mut byte = [0];
            subfile.read_exact_at(&mut byte, offset)?;
            subfile.write_all_at(&[byte[0] ^ 1 << (mix(!seed) % 8)], offset)?;
            let output = self.command("verify small --json --offload service").output()?;
            let damage = serde_json::from_slice::<Value>(&output.stdout)?["damage"].take();
            let start = offset - offset % 4096;
            let expected = serde_json::json!([{"file": path, "offset": start, "bytes": 4096}]);
            ensure!(damage == expected && !output.status.success(), "flip {seed}: {damage}");
            subfile.write_all_at(&byte, offset)?;
        }
        self.cost("verify small")?;
        println!("| Flipped bits whose piece `verify` names | {FLIP_COUNT} | All | |");
        Ok(())
    }

    /// Times work over a slow link. The service is on another host, which alone has the volume.
    fn slow_link(&self) -> Result<()> {
        let hosts = Hosts::new(2, RATE);
        let volume = hosts.local_folder().join("volume.raw");
        let measure = |line: String| {
            let before = hosts.last_hosts_traffic_bytes();
            let mut command =
                hosts.with_service(&self.gabion, line.split_whitespace(), self.folder);
            let report = cost_of(&mut command)?.report;
            let bytes = hosts.last_hosts_traffic_bytes() - before;
            anyhow::Ok([figure(&report["run"], "seconds")?, bytes as f64])
        };
        let line = format!("stats {} {} --json", volume.display(), self.raw);
        let [across, read_bytes, near, bytes] = repeat(self.options, || {
            // The service counts only whole arrays, so a crop has the voxels read.
            let [across, read_bytes] =
                measure(format!("{line} --crop 0:{},:,:", self.options.size))?;
            ensure!(read_bytes > self.bytes as f64, "the voxels were not read across");
            let [near, bytes] = measure(line.clone())?;
            Ok([across, read_bytes, near, bytes])
        })?;
        let work = format!("`stats` behind {RATE}/s");
        print_row(&format!("{work}: bytes on the link"), [&read_bytes, &bytes], KIB);
        print_row(&format!("{work}: time"), [&across, &near], MS);
        Ok(())
    }
}
