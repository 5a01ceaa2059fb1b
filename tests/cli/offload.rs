//! `--offload`, against `gabion serve` and against the firmware.

use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use gabion::io::ServiceStatus;
use gabion_tests::Service;
use serde_json::json;

use crate::Sandbox;
use crate::checksums::{SPLIT, overwrite};

/// Starts a service with its memory at `memory`, and its root at the sandbox.
type Start = fn(&Sandbox) -> Service;

fn serve(sandbox: &Sandbox) -> Service {
    Service::start(
        sandbox.command("serve memory --root .").stderr(Stdio::null()),
        &sandbox.path("memory"),
    )
}

pub(crate) fn firmware(sandbox: &Sandbox) -> Service {
    Service::firmware(&sandbox.path("memory"), sandbox.0.path(), &[])
}

fn serve_on_arm(sandbox: &Sandbox) -> Service {
    let program =
        gabion_tests::workspace().join("target/aarch64-unknown-linux-gnu/debug/examples/serve");
    let mut command = Command::new("qemu-aarch64");
    command.args(["-L", "/usr/aarch64-linux-gnu"]).arg(program).current_dir(sandbox.0.path());
    Service::start(command.args(["memory", "."]), &sandbox.path("memory"))
}

#[track_caller]
fn assert_fails(child: Child, text: &str) {
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() > Some(0) && message.contains(text), "{message:?} lacks {text:?}");
}

fn spawn(sandbox: &Sandbox, line: &str) -> Child {
    sandbox.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn status(sandbox: &Sandbox) -> ServiceStatus {
    ServiceStatus::of(sandbox.path("memory")).unwrap()
}

fn await_status(sandbox: &Sandbox, is_reached: impl Fn(ServiceStatus) -> bool) {
    let started = Instant::now();
    while !is_reached(status(sandbox)) {
        assert!(started.elapsed() < Duration::from_secs(60), "{:?} stays", status(sandbox));
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Waits until the service has answered many commands of `child`.
fn await_work(sandbox: &Sandbox, child: &Child) {
    let is_busy = |own: &gabion::io::ClientStatus| own.traffic.command_count > 100;
    await_status(sandbox, |now| {
        now.clients.iter().any(|own| own.process_id == child.id() && is_busy(own))
    });
}

/// Returns a client that is in the middle of its requests, has many left, and waits a second for a
/// service that has gone.
fn busy_client(sandbox: &Sandbox) -> Child {
    let mut command =
        sandbox.command("bench io --offload memory --request-size 1 --requests 4000000");
    command.env("GABION_RESTART_SECONDS", "1").stdout(Stdio::null()).stderr(Stdio::piped());
    let child = command.spawn().unwrap();
    await_work(sandbox, &child);
    child
}

/// Returns the bytes that pass between `line` and the service, and its report.
fn traffic_of(sandbox: &Sandbox, line: &str) -> (u64, serde_json::Value) {
    let passed_bytes = |now: ServiceStatus| now.traffic.sent_bytes + now.traffic.received_bytes;
    let before = passed_bytes(status(sandbox));
    let report = sandbox.figures(&format!("{line} --offload memory"));
    (passed_bytes(status(sandbox)) - before, report)
}

fn gives_the_same_bytes(start: Start) {
    let sandbox = Sandbox::with_brain();
    let _service = start(&sandbox);
    let expected = sandbox.result("smooth in.npy out.npy --sigma 2");
    sandbox.json(
        "smooth in.npy set.npy --sigma 2 --subfiles 4 --stripe-size 100k --ranks 3 \
        --offload memory",
    );
    assert!(status(&sandbox).traffic.received_bytes > 2_000_000, "the voxels went to the service");
    for line in [
        "fuse set.npy -o out.npy",
        "fuse set.npy -o out.npy --offload memory",
        "smooth in.npy out.npy --sigma 2 --sync --offload memory",
    ] {
        std::fs::remove_file(sandbox.path("out.npy")).unwrap();
        assert!(sandbox.result(line).1 == expected.1, "{line}");
    }
    sandbox.json("split out.npy again.npy --subfiles 3 --stripe-size 999 --offload memory");
    assert_eq!(
        sandbox.figures("stats again.npy --offload memory"),
        sandbox.figures("stats out.npy")
    );
    for line in [SPLIT, "verify set", "cp set copy", "fuse copy -o back.npy", "verify copy --renew"]
    {
        assert!(traffic_of(&sandbox, line).0 < 10_000, "{line}");
    }
    assert!(sandbox.read("back.npy") == sandbox.read("in.npy"));
    let config = sandbox.json("inspect set")["config"].as_str().unwrap().to_owned();
    overwrite(config.replace(".config", "_3_of_3").as_ref(), 4095, b"oops");
    let damage =
        ["", "--offload memory"].map(|flag| sandbox.bad_news(&format!("verify set {flag}")));
    assert_eq!(damage[0], damage[1]);
    sandbox.json("bench io --offload memory --depth 256 --pattern random --ranks 2");
    assert!(sandbox.names().iter().all(|name| !name.starts_with('.')), "{:?}", sandbox.names());
}

fn outages_are_named(start: Start) {
    let sandbox = Sandbox::with_brain();
    let service = start(&sandbox);
    let mut client = busy_client(&sandbox);
    client.kill().and_then(|()| client.wait()).unwrap();
    await_status(&sandbox, |now| now.clients.iter().all(|own| own.process_id != client.id()));

    let client = busy_client(&sandbox);
    service.signal("STOP");
    assert_fails(client, "the offload service at \"memory\" has stalled for 5 seconds");
    service.signal("CONT");

    let client = busy_client(&sandbox);
    drop(service);
    assert_fails(client, "is not running");
    assert_fails(spawn(&sandbox, "stats in.npy --offload memory"), "is not running");

    assert_eq!(sandbox.names(), ["in.npy", "memory", "memory.socket"]);
}

/// The client reads back and compares all that it has written.
fn a_job_outlives_restarts(start: Start, request_count: u32) {
    let sandbox = Sandbox::new();
    let mut service = start(&sandbox);
    let flags = "--request-size 3000 --depth 40 --pattern random --subfiles 3 --stripe-size 64k";
    let line =
        format!("bench io --offload memory --checksums --lent --requests {request_count} {flags}");
    let mut command = sandbox.command(&line);
    // Cargo takes long to start the firmware on a busy machine.
    command.env("GABION_RESTART_SECONDS", "120").stdout(Stdio::null()).stderr(Stdio::piped());
    let mut client = command.spawn().unwrap();
    for _ in 0..2 {
        await_work(&sandbox, &client);
        drop(service);
        assert!(client.try_wait().unwrap().is_none(), "the job was too short");
        service = start(&sandbox);
    }
    let output = client.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(sandbox.names(), ["memory", "memory.socket"]);
}

#[test]
fn a_job_outlives_restarts_of_serve() {
    a_job_outlives_restarts(serve, 60_000);
}

#[test]
#[ignore = "needs QEMU"]
fn a_job_outlives_restarts_of_the_firmware() {
    a_job_outlives_restarts(firmware, 1500);
}

/// Each type, byte order and order of axes, with values that are not finite, in stripes that cut
/// values.
fn stats_are_exact_in_the_service(start: Start) {
    const SHAPE: [usize; 4] = [2, 20, 100, 100];
    let sandbox = Sandbox::new();
    let _service = start(&sandbox);
    let noise = crate::noise(5, SHAPE.iter().product());
    let bytes =
        |encode: &dyn Fn(f64) -> Vec<u8>| Vec::from_iter(noise.iter().flat_map(|&own| encode(own)));
    let real = |own: f64| {
        [f64::NAN, f64::INFINITY, -0.0]
            .get((own * 500.0) as usize)
            .map_or((own - 0.3).powi(5), |&odd| odd)
    };
    for (code, is_fortran, voxels) in [
        ("|i1", false, bytes(&|own| vec![(own * 256.0) as u8])),
        (">u2", true, bytes(&|own| ((own * 4096.0) as u16).to_be_bytes().into())),
        ("<i8", false, bytes(&|own| ((own * 2e18) as i64 - (1 << 60)).to_le_bytes().into())),
        ("<f4", false, bytes(&|own| (real(own) as f32).to_le_bytes().into())),
        (">f8", false, bytes(&|own| (1e9 + own).to_be_bytes().into())),
    ] {
        sandbox.write("in.npy", crate::npy(1, &crate::header(code, is_fortran, &SHAPE), &voxels));
        sandbox.json("split in.npy set --subfiles 2 --stripe-size 300001");
        let flags = if is_fortran { "" } else { "--axes tzyx" };
        for name in ["in.npy", "set"] {
            let line = format!("stats {name} --bins 7 --quantiles 0,0.4 --ranks 2 {flags}");
            let before = status(&sandbox).traffic.scanned_bytes;
            let (passed_bytes, figures) = traffic_of(&sandbox, &line);
            assert_eq!(figures, sandbox.figures(&line), "{code}");
            assert!(
                status(&sandbox).traffic.scanned_bytes - before >= voxels.len() as u64,
                "{code}"
            );
            assert!(code != ">u2" || passed_bytes < voxels.len() as u64 / 2, "{passed_bytes}");
        }
    }
}

#[test]
fn serve_computes_exact_stats() {
    stats_are_exact_in_the_service(serve);
}

#[test]
#[ignore = "needs QEMU"]
fn the_firmware_computes_exact_stats() {
    stats_are_exact_in_the_service(firmware);
}

#[test]
fn the_status_and_the_log_show_clients_and_errors() {
    let sandbox = Sandbox::with_brain();
    let log = std::fs::File::create(sandbox.path("log")).unwrap();
    let _service = Service::start(
        sandbox.command("serve memory --root .").stderr(log),
        &sandbox.path("memory"),
    );
    sandbox.json(SPLIT);
    overwrite(&sandbox.find("", "_1_of_3"), 150_000, b"oops");
    assert_fails(spawn(&sandbox, "stats set --offload memory"), "do not match their checksum");
    let mut client = busy_client(&sandbox);
    let report = sandbox.json("status memory --interval 200ms");
    let print = |line| String::from_utf8(sandbox.command(line).output().unwrap().stdout).unwrap();
    let (text, metrics) =
        (print("status memory --interval 1ms"), print("status memory --prometheus"));
    client.kill().and_then(|()| client.wait()).unwrap();

    let processes = report["clients"].as_array().unwrap().iter().map(|own| &own["process_id"]);
    assert!(
        processes.clone().any(|id| *id == client.id()) && report["error_count"] == json!(1),
        "{report}"
    );
    assert!(report["rates"]["commands_per_second"].as_f64() > Some(10.0), "{report}");
    assert!(report["p99_latency_seconds"].as_f64() > Some(0.0) && text.contains("errors      1\n"));
    let value = |name: &str| {
        let line = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        line.expect(name).parse::<u64>().unwrap()
    };
    assert_eq!(value("gabion_errors_total"), 1);
    assert_eq!(value("gabion_latency_seconds_bucket{le=\"+Inf\"}"), value("gabion_commands_total"));
    assert!(metrics.contains(&format!("pid=\"{}\"}}", client.id())));
    let log = String::from_utf8(sandbox.read("log")).unwrap();
    assert!(
        log.contains(&format!("process={}", client.id())) && log.contains("operation=Scan"),
        "{log}"
    );
}

#[test]
fn serve_gives_the_same_bytes() {
    gives_the_same_bytes(serve);
}

#[test]
#[ignore = "needs QEMU"]
fn the_firmware_gives_the_same_bytes() {
    gives_the_same_bytes(firmware);
}

#[test]
#[ignore = "needs QEMU, and the Arm build that `cargo xtask ci` makes"]
fn serve_on_arm_gives_the_same_bytes() {
    gives_the_same_bytes(serve_on_arm);
}

#[test]
fn each_outage_of_serve_is_named() {
    outages_are_named(serve);
}

#[test]
#[ignore = "needs QEMU"]
fn each_outage_of_the_firmware_is_named() {
    outages_are_named(firmware);
}

#[test]
#[ignore = "needs QEMU"]
fn a_cpu_exception_is_logged_and_reaches_the_host() {
    let sandbox = Sandbox::with_brain();
    // This machine lacks the registers of the interrupt controller that the firmware writes.
    let mut service =
        Service::firmware(&sandbox.path("memory"), sandbox.0.path(), &["-M", "gic-version=3"]);
    assert_fails(spawn(&sandbox, "stats in.npy --offload memory"), "has crashed: CPU exception 0x");
    service.expect_log("for address 0x8010004");
}

#[test]
#[ignore = "needs QEMU"]
fn a_core_of_the_firmware_keeps_several_storage_requests_in_flight() {
    let sandbox = Sandbox::new();
    let mut service = firmware(&sandbox);
    sandbox.json("bench io --offload memory --depth 256 --pattern random");
    service.expect_log("has 4 steps in flight");
}

#[test]
#[ignore = "needs QEMU, and root to mount a small disk"]
fn a_full_disk_reaches_the_caller() {
    for start in [serve, firmware] {
        let sandbox = Sandbox::with_brain();
        let (small, run) = (sandbox.path("small"), |line: &str| {
            assert!(
                Command::new("sh")
                    .args(["-c", line])
                    .current_dir(sandbox.0.path())
                    .status()
                    .unwrap()
                    .success()
            );
        });
        run("mkdir small && mount -t tmpfs -o size=1m none small");
        let _service = start(&sandbox);
        let line = "smooth in.npy small/out.npy --sigma 1 --subfiles 2 --offload memory";
        let output = sandbox.command(line).output().unwrap();
        let left_count = small.read_dir().unwrap().count();
        run("umount --lazy small");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains("No space left on device") && left_count == 0, "{message}");
    }
}

#[test]
fn wrong_paths_are_refused_by_name() {
    let (sandbox, other) = (Sandbox::with_brain(), Sandbox::with_brain());
    let fails = |line: &str, text| assert_fails(spawn(&sandbox, line), text);
    fails("stats in.npy --offload memory", "the offload service at \"memory\" is not running");
    fails("stats in.npy --offload in.npy", "is not the shared memory of a service");
    fails("serve in.npy --root .", "it is some other file, which would be overwritten");
    fails("serve memory --root in.npy", "Not a directory");
    let _service = serve(&sandbox);
    fails("serve memory --root .", "another service is running there");

    let outside = other.0.path().display();
    std::os::unix::fs::symlink(other.0.path(), sandbox.path("link")).unwrap();
    for line in [
        format!("smooth in.npy {outside}/out.npy --sigma 1"),
        "split in.npy link/set".into(),
        "stats link/in.npy".into(),
    ] {
        fails(&format!("{line} --offload memory"), "the root of the offload service");
    }
    assert_eq!(other.names(), ["in.npy"]);
    sandbox.json(&format!("label {outside}/in.npy out.npy --threshold 200 --offload memory"));

    let memory = std::fs::File::options().write(true).open(sandbox.path("memory")).unwrap();
    memory.write_all_at(&[7], 8).unwrap();
    fails("stats in.npy --offload memory", "has layout version 7, and this Gabion has 2");
}

#[test]
fn serve_sleeps_when_idle() {
    let sandbox = Sandbox::with_brain();
    let service = serve(&sandbox);
    sandbox.json("stats in.npy --offload memory");
    let run_ns = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", service.id())).unwrap();
        let counts =
            threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("schedstat")));
        counts
            .map(|line| line.unwrap().split(' ').next().unwrap().parse::<u64>().unwrap())
            .sum::<u64>()
    };
    let before_ns = run_ns();
    std::thread::sleep(Duration::from_secs(1));
    assert!(run_ns() - before_ns < 20_000_000, "it ran for {} ns", run_ns() - before_ns);
}
