//! The order of all checks that need more than Rust and a C compiler.

use std::process::Command;

use anyhow::Result;
use gabion_tests::Mpi;

use crate::shell::{self, cargo};
use crate::toolchain::cross;
use crate::{api, chart, dpu, header, lint, packages, releases, wheel};

const SEED_COUNT: u64 = 4000;
/// The tests with MPI are small, so the largest crate needs no optimizing for them.
const UNOPTIMIZED: &str = "--config profile.dev.package.gabion-volume.opt-level=0";
/// The test programs that have ignored tests for CI.
const PROGRAMS: &str = "--test core --test runtime --test cli --test capi";
/// Most ignored tests start several processes, or take gigabytes, so they run one at a time. A
/// test has `mpi` in its name if it needs that feature, and `slow_` if CI has no time for it.
const IGNORED: &str = "-- --ignored --test-threads 1 --skip slow_";
const UNDER_OTHER_MPIS: &str = "-- --ignored --test-threads 1 --skip slow_ --skip hosts \
    --skip deaths:: --skip share_the_firmware mpi::";
/// The test that runs all of `tests/formats`.
const FORMATS_TEST: &str = "each_format_agrees_with_its_python_library";
/// The test that runs the program which `build_for_arm` builds. It must wait for that build.
const ARM_TEST: &str = "serve_on_arm_gives_the_same_bytes";

pub(crate) fn run() -> Result<()> {
    // Fetching and configuring these would leave the cores idle.
    std::thread::scope(|scope| {
        scope.spawn(gabion_tests::python_tools);
        scope.spawn(|| {
            let programs = [gabion_tests::s3_server(), gabion_tests::oldest_python()];
            (programs, [Mpi::OpenMpi5, Mpi::Mpich].map(Mpi::home))
        });
        scope.spawn(|| gabion_tests::peers("io"));
        scope.spawn(|| gabion_tests::peers("blocks"));
        dpu::build()?;
        lint::rust()
    })?;
    side_by_side(use_idle_cores, || {
        // The tests of formats and those with tools each keep about one core busy.
        side_by_side(test_formats, test_with_tools)?;
        // This build keeps both cores busy, so the tests of Python wait for it.
        shell::run(&mut with_mpi(&format!("--lib {PROGRAMS} --no-run")))?;
        side_by_side(test_python, test_under_open_mpi)
    })?;
    shell::run(&mut with_mpi(&format!("--test cli -- --ignored {ARM_TEST}")))?;
    // MPICH's ranks spin while they wait, so they get the cores to themselves.
    test_under_mpich()
}

/// Runs `first` on a thread of its own and `second` on this one, and waits for both.
fn side_by_side(first: fn() -> Result<()>, second: fn() -> Result<()>) -> Result<()> {
    std::thread::scope(|scope| {
        let thread = scope.spawn(first);
        let second_result = second();
        let first_result = thread.join().expect("it returns its errors");
        second_result.and(first_result)
    })
}

/// Does work that no test waits for, in the time that the tests leave.
fn use_idle_cores() -> Result<()> {
    // SAFETY: It only lowers the priority of this thread, and of the processes that it starts.
    unsafe { libc::nice(19) };
    // The simulator must run before the build with MPI replaces what it was built with.
    crate::simulate(0..SEED_COUNT)?;
    lint::other_languages()?;
    header::check()?;
    shell::run(&mut cargo("test --locked --profile xtask -p xtask"))?;
    api::check()?;
    chart::check()?;
    shell::run(Command::new(gabion_tests::mdbook()).args(["build", "docs"]))?;
    shell::run(&mut cargo(&format!("{} --no-verify --allow-dirty", packages::PACKAGE)))?;
    build_for_arm()?;
    releases::check()?;
    shell::run(&mut under_mpich("--test runtime --test capi --no-run"))
}

fn test_formats() -> Result<()> {
    shell::run(&mut cargo(&format!("test --locked {PROGRAMS} {IGNORED} {FORMATS_TEST}")))
}

fn test_with_tools() -> Result<()> {
    let elsewhere = format!("--skip mpi --skip {FORMATS_TEST} --skip {ARM_TEST}");
    shell::run(&mut cargo(&format!("test --locked {PROGRAMS} {IGNORED} {elsewhere}")))?;
    test_on_mounts()
}

/// Runs all tests with MPI under the system's. Then runs those of the library and the command
/// under Open MPI 5.
fn test_under_open_mpi() -> Result<()> {
    // The peers' HDF5 has no tools.
    shell::run(&mut with_mpi(&format!("--lib {PROGRAMS} {IGNORED} --skip ph5diff mpi")))?;

    let mut command = with_mpi(&format!("--test runtime --test cli {UNDER_OTHER_MPIS}"));
    Mpi::OpenMpi5.choose_for(&mut command);
    // This test counts the bytes that a process reads, and Open MPI 5 reads much as it starts.
    command.args(["--skip", "its_own_part"]);
    // This test of each step on several ranks is too long to run under both MPIs.
    command.args(["--skip", "the_bytes_and_figures"]);
    shell::run(&mut command)
}

/// Returns a `cargo test` that builds for the system's MPI, with further `arguments`.
fn with_mpi(arguments: &str) -> Command {
    cargo(&format!("test --locked --features mpi {UNOPTIMIZED} {arguments}"))
}

/// Runs the tests of the library, and those of the C interface with HDF5 1.14.6.
fn test_under_mpich() -> Result<()> {
    shell::run(&mut under_mpich(&format!("--test runtime {UNDER_OTHER_MPIS} --skip share_")))?;
    // These need the Subfiling driver, Fortran modules for the system's compiler, or Open MPI.
    let skipped = "each_driver hdf5s_own fortran the_examples hosts";
    let mut command = under_mpich("--test capi -- --ignored --test-threads 1 mpi");
    for name in skipped.split(' ') {
        command.args(["--skip", name]);
    }
    shell::run(&mut command)
}

/// Returns a `cargo test` that builds for MPICH, with further `arguments`.
fn under_mpich(arguments: &str) -> Command {
    let own_build = "test --locked -p gabion-tests --features mpi --target-dir target/mpich-build";
    let mut command = cargo(&format!("{own_build} {arguments}"));
    Mpi::Mpich.choose_for(&mut command);
    unoptimized(&mut command);
    command
}

/// Tests a plain wheel and one with MPI. Both link what the tests of Rust have built.
fn test_python() -> Result<()> {
    let plain = wheel::build("target/wheels-plain", &["--features", "as-tested"])?;
    let others =
        ["--ignore", "tests/python/test_mpi.py", "--ignore", "tests/python/test_notebook.py"];
    wheel::test(&plain, &[&["tests/python"][..], &others].concat())?;
    let mut stubtest = Command::new(gabion_tests::python_tools().join("stubtest"));
    shell::run(stubtest.arg("gabion").current_dir("target"))?;
    wheel::run_notebook(&plain, &gabion_tests::oldest_python())?;

    // The wheel must use the system's MPI, and no copy of it.
    let with_mpi = format!("--features as-tested,mpi --auditwheel skip {UNOPTIMIZED}");
    let with_mpi = wheel::build("target/wheels-mpi", &Vec::from_iter(with_mpi.split_whitespace()))?;
    wheel::test(&with_mpi, &["tests/python/test_mpi.py"])
}

/// Runs the tests of outputs, sets and `bcast` again, on mounts that behave as a cluster's do.
fn test_on_mounts() -> Result<()> {
    let mounts = gabion_tests::Mounts::start();
    let chosen = "bcast:: changes:: convert:: errors:: kills:: manage:: sets:: stale:: \
        a_kill_at_any_moment checkpoint _file_ _set_ a_folder_appears every_placement";
    // These need holes that can be found, a lock that all hosts see, or their own tools or mounts.
    let skipped = "holes_stay on_a_local_disk version_1_of a_large_file spill_file \
        formats:: python_library hdf5:: shared:: without_times_of_birth offload mpi slow_";
    // These rename or link a file, and expect its inode number to tell.
    let needs_inodes = "paths_that_cannot_work stub_that_was_renamed stub_was_renamed";
    // These kill a command before each of its calls, which takes too long to do on both mounts.
    let longest = "kills::";
    for (folder, more) in [(mounts.host(0), longest), (mounts.renumbering(), needs_inodes)] {
        let mut command = cargo(&format!("test --locked {PROGRAMS}"));
        command.args(["--", "--include-ignored"]).args(chosen.split_whitespace());
        for name in skipped.split_whitespace().chain(more.split_whitespace()) {
            command.args(["--skip", name]);
        }
        shell::run(command.env("TMPDIR", folder))?;
    }
    Ok(())
}

fn build_for_arm() -> Result<()> {
    // The firmware has the core without an allocator.
    let check = "check --locked -p gabion-core --features defmt";
    shell::run(unoptimized(&mut cross(check, dpu::TARGET, "core,alloc")?))?;
    let mut lint = cross("clippy --locked -p gabion-firmware", dpu::TARGET, "core")?;
    shell::run(unoptimized(&mut lint).args(["--", "-D", "warnings"]))?;

    for arguments in [
        "test --locked -p gabion-accel --test kernels --test near --test spans --test steps",
        "build --locked -p gabion --example serve",
    ] {
        let mut command = cross(arguments, "aarch64-unknown-linux-gnu", "std")?;
        // Only the kernels are worth optimizing here.
        unoptimized(&mut command)
            .args(["--config", "profile.dev.package.gabion-accel.opt-level=2"]);
        command.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
        command.env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
            "qemu-aarch64 -L /usr/aarch64-linux-gnu",
        );
        shell::run(&mut command)?;
    }
    Ok(())
}

fn unoptimized(cargo: &mut Command) -> &mut Command {
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
}
