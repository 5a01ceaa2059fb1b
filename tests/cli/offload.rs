//! `--offload`, against `gabion serve` and against the firmware.

use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use gabion_tests::Service;

use crate::Desk;

/// Starts a service with its memory at `memory`, and its root at the desk.
type Start = fn(&Desk) -> Service;

fn serve(desk: &Desk) -> Service {
    Service::start(&mut desk.command("serve memory --root ."), &desk.path("memory"))
}

pub(crate) fn firmware(desk: &Desk) -> Service {
    Service::firmware(&desk.path("memory"), desk.0.path(), &[])
}

fn serve_on_arm(desk: &Desk) -> Service {
    let program =
        gabion_tests::workspace().join("target/aarch64-unknown-linux-gnu/debug/examples/serve");
    let mut command = Command::new("qemu-aarch64");
    command.args(["-L", "/usr/aarch64-linux-gnu"]).arg(program).current_dir(desk.0.path());
    Service::start(command.args(["memory", "."]), &desk.path("memory"))
}

#[track_caller]
fn assert_fails(child: Child, text: &str) {
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() > Some(0) && message.contains(text), "{message:?} lacks {text:?}");
}

fn spawn(desk: &Desk, line: &str) -> Child {
    desk.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn word(desk: &Desk, offset: u64) -> u32 {
    let mut bytes = [0; 4];
    std::fs::File::open(desk.path("memory")).unwrap().read_exact_at(&mut bytes, offset).unwrap();
    u32::from_le_bytes(bytes)
}

fn await_word(desk: &Desk, offset: u64, is_reached: impl Fn(u32) -> bool) {
    let started = Instant::now();
    while !is_reached(word(desk, offset)) {
        assert!(started.elapsed() < Duration::from_secs(60), "the word at {offset} stays");
        std::thread::sleep(Duration::from_millis(1));
    }
}

const FIRST_SESSION_EPOCH: u64 = 388;
const FIRST_COMMAND_TAIL: u64 = 8192 + 128;

/// A client on the first queue pair that is in the middle of its requests, and has many left.
fn busy_client(desk: &Desk) -> Child {
    let before = word(desk, FIRST_COMMAND_TAIL);
    let child = spawn(desk, "bench io --offload memory --request-size 1 --requests 4000000");
    await_word(desk, FIRST_COMMAND_TAIL, |tail| tail > 100 && tail != before);
    child
}

fn gives_the_same_bytes(start: Start) {
    let desk = Desk::with_brain();
    let _service = start(&desk);
    let expected = desk.result("smooth in.npy out.npy --sigma 2");
    desk.json("smooth in.npy set.npy --sigma 2 --subfiles 4 --stripe-size 100k --ranks 3 --offload memory");
    assert!(word(&desk, FIRST_COMMAND_TAIL) > 20, "the requests went through the rings");
    for line in [
        "fuse set.npy -o out.npy",
        "fuse set.npy -o out.npy --offload memory",
        "smooth in.npy out.npy --sigma 2 --sync --offload memory",
    ] {
        std::fs::remove_file(desk.path("out.npy")).unwrap();
        assert!(desk.result(line).1 == expected.1, "{line}");
    }
    desk.json("split out.npy again.npy --subfiles 3 --stripe-size 999 --offload memory");
    assert_eq!(desk.figures("stats again.npy --offload memory"), desk.figures("stats out.npy"));
    desk.json("bench io --offload memory --depth 256 --pattern random --ranks 2");
    assert!(desk.names().iter().all(|name| !name.starts_with('.')), "{:?}", desk.names());
}

fn outages_are_named(start: Start) {
    let desk = Desk::with_brain();
    let service = start(&desk);
    let mut client = busy_client(&desk);
    client.kill().and_then(|()| client.wait()).unwrap();
    await_word(&desk, FIRST_SESSION_EPOCH, |epoch| epoch == 0);

    let client = busy_client(&desk);
    service.signal("STOP");
    assert_fails(client, "the offload service at \"memory\" has stalled for 5 seconds");
    service.signal("CONT");

    let client = busy_client(&desk);
    drop(service);
    assert_fails(client, "is not running");
    assert_fails(spawn(&desk, "stats in.npy --offload memory"), "is not running");

    let service = start(&desk);
    let client = busy_client(&desk);
    let signal =
        |name| Command::new("sh").args(["-c", &format!("kill -{name} {}", client.id())]).status();
    signal("STOP").unwrap();
    drop(service);
    let _service = start(&desk);
    desk.json("stats in.npy --offload memory");
    signal("CONT").unwrap();
    assert_fails(client, "has restarted");
    assert_eq!(desk.names(), ["in.npy", "memory"]);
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
    let desk = Desk::with_brain();
    // This machine lacks the registers of the interrupt controller that the firmware writes.
    let mut service =
        Service::firmware(&desk.path("memory"), desk.0.path(), &["-M", "gic-version=3"]);
    assert_fails(spawn(&desk, "stats in.npy --offload memory"), "has crashed: CPU exception 0x");
    service.expect_log("for address 0x8010004");
}

#[test]
#[ignore = "needs QEMU"]
fn a_core_of_the_firmware_keeps_several_storage_requests_in_flight() {
    let desk = Desk::new();
    let mut service = firmware(&desk);
    desk.json("bench io --offload memory --depth 256 --pattern random");
    service.expect_log("has 4 storage requests in flight");
}

#[test]
#[ignore = "needs QEMU, and root to mount a small disk"]
fn a_full_disk_reaches_the_caller() {
    for start in [serve, firmware] {
        let desk = Desk::with_brain();
        let (small, run) = (desk.path("small"), |line: &str| {
            assert!(
                Command::new("sh")
                    .args(["-c", line])
                    .current_dir(desk.0.path())
                    .status()
                    .unwrap()
                    .success()
            );
        });
        run("mkdir small && mount -t tmpfs -o size=1m none small");
        let _service = start(&desk);
        let line = "smooth in.npy small/out.npy --sigma 1 --subfiles 2 --offload memory";
        let output = desk.command(line).output().unwrap();
        let left_count = small.read_dir().unwrap().count();
        run("umount --lazy small");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains("No space left on device") && left_count == 0, "{message}");
    }
}

#[test]
fn wrong_paths_are_refused_by_name() {
    let (desk, other) = (Desk::with_brain(), Desk::with_brain());
    let fails = |line: &str, text| assert_fails(spawn(&desk, line), text);
    fails("stats in.npy --offload memory", "the offload service at \"memory\" is not running");
    fails("stats in.npy --offload in.npy", "is not the shared memory of a service");
    fails("serve in.npy --root .", "it is some other file, which would be overwritten");
    fails("serve memory --root in.npy", "Not a directory");
    let _service = serve(&desk);
    fails("serve memory --root .", "another service is running there");

    let outside = other.0.path().display();
    std::os::unix::fs::symlink(other.0.path(), desk.path("link")).unwrap();
    for line in [
        format!("smooth in.npy {outside}/out.npy --sigma 1"),
        "split in.npy link/set".into(),
        "stats link/in.npy".into(),
    ] {
        fails(&format!("{line} --offload memory"), "the root of the offload service");
    }
    assert_eq!(other.names(), ["in.npy"]);
    desk.json(&format!("label {outside}/in.npy out.npy --threshold 200 --offload memory"));

    let memory = std::fs::File::options().write(true).open(desk.path("memory")).unwrap();
    memory.write_all_at(&[7], 8).unwrap();
    fails("stats in.npy --offload memory", "has layout version 7, and this Gabion has 1");
}

#[test]
fn serve_sleeps_when_idle() {
    let desk = Desk::with_brain();
    let service = serve(&desk);
    desk.json("stats in.npy --offload memory");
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
