//! The checks that need more than Rust and a C compiler, and the lints.

use std::process::Command;

use anyhow::Result;
use gabion_tests::Mpi;

use crate::shell::{self, cargo};
use crate::toolchain::cross;
use crate::{api, chart, dpu, header, packages, releases, wheel};

const SEED_COUNT: u64 = 4000;
/// The tests with MPI are small, so the two largest crates need no optimizing for them.
const UNOPTIMIZED: &str = "--config profile.dev.package.gabion-volume.opt-level=0 \
    --config profile.dev.package.gabion-cli.opt-level=0";
/// Most of these tests start several processes, or take gigabytes, so they run one at a time. A test
/// has `mpi` in its name if it needs that feature, and `slow_` if CI has no time for it.
const IGNORED: &str = "--test core --test runtime --test cli --test capi \
    -- --ignored --test-threads 1 --skip slow_";
/// The test that runs all of `tests/formats`.
const FORMATS_TEST: &str = "each_format_agrees_with_its_python_library";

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
        lint_rust()
    })?;
    lint_python()?;
    lint_c()?;
    header::check()?;
    shell::run(&mut cargo("test --locked --profile xtask -p xtask"))?;
    api::check()?;
    chart::check()?;
    shell::run(&mut cargo(&format!("{} --no-verify --allow-dirty", packages::PACKAGE)))?;
    build_for_arm()?;

    std::thread::scope(|scope| {
        let background = scope.spawn(use_idle_cores);
        test_with_tools().and(background.join().expect("it returns its errors"))
    })?;
    test_under_mpi()?;
    test_python()
}

/// Does work that has build folders of its own, in the time that the tests leave.
fn use_idle_cores() -> Result<()> {
    // SAFETY: It only lowers the priority of this thread, and of the processes that it starts.
    unsafe { libc::nice(19) };
    releases::check()?;
    shell::run(&mut under_mpich("--no-run"))?;
    crate::simulate(0..SEED_COUNT)
}

fn test_with_tools() -> Result<()> {
    shell::run(&mut cargo(&format!("test --locked {IGNORED} --skip mpi --skip {FORMATS_TEST}")))?;
    // Each of these two keeps about one core busy.
    std::thread::scope(|scope| {
        let formats = scope
            .spawn(|| shell::run(&mut cargo(&format!("test --locked {IGNORED} {FORMATS_TEST}"))));
        test_on_mounts().and(formats.join().expect("it returns its errors"))
    })
}

/// Runs all tests with MPI under the system's. The others run those of the library, and Open MPI 5
/// also those of the command.
fn test_under_mpi() -> Result<()> {
    let with_mpi = format!("test --locked --features mpi {UNOPTIMIZED}");
    shell::run(&mut cargo(&format!("{with_mpi} --lib {IGNORED} mpi")))?;

    let shared = "-- --ignored --test-threads 1 --skip slow_ --skip hosts --skip deaths:: \
        --skip share_the_firmware mpi::";
    let mut command = cargo(&format!("{with_mpi} --test runtime --test cli {shared}"));
    Mpi::OpenMpi5.choose_for(&mut command);
    // This test counts the bytes that a process reads, and Open MPI 5 reads much as it starts.
    shell::run(command.args(["--skip", "its_own_part"]))?;

    shell::run(under_mpich(shared).args(["--skip", "share_"]))
}

/// The tests of the library, built for MPICH, with further `arguments` for Cargo.
fn under_mpich(arguments: &str) -> Command {
    let own_build = "test --locked -p gabion-tests --features mpi --target-dir target/mpich-build";
    let mut command = cargo(&format!("{own_build} --test runtime {arguments}"));
    Mpi::Mpich.choose_for(&mut command);
    unoptimized(&mut command);
    command
}

/// Tests a plain wheel and one with MPI. Both link what the tests above have built.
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
    for (folder, more) in [(mounts.host(0), ""), (mounts.renumbering(), needs_inodes)] {
        let mut command = cargo("test --locked --test core --test runtime --test cli --test capi");
        command.args(["--", "--include-ignored"]).args(chosen.split_whitespace());
        for name in skipped.split_whitespace().chain(more.split_whitespace()) {
            command.args(["--skip", name]);
        }
        shell::run(command.env("TMPDIR", folder))?;
    }
    Ok(())
}

fn lint_rust() -> Result<()> {
    shell::run(&mut cargo("fmt --all --check"))?;
    // These selections are those of other builds, whose build scripts and macros they reuse.
    let features = "--features mpi,gabion-fuzz/libfuzzer";
    let python = "-p gabion-python --features as-tested";
    let tools = "--profile xtask -p xtask -p gabion-firmware";
    ["", python, &format!("{python},mpi"), features, tools].iter().try_for_each(|selection| {
        let mut lint = cargo(&format!("clippy --locked --all-targets {selection} -- -D warnings"));
        // Nothing is linked, so libFuzzer need not be built.
        shell::run(lint.env("CUSTOM_LIBFUZZER_PATH", "./libunused.a"))
    })
}

fn lint_python() -> Result<()> {
    let tools = gabion_tests::python_tools();
    let sources = "hosted/python tests/formats tests/python docs/tutorial.ipynb";
    let mypy = "--cache-dir target/mypy --ignore-missing-imports --no-site-packages";
    for (tool, arguments) in [
        ("ruff", format!("check --no-cache {sources}")),
        ("ruff", format!("format --no-cache --check {sources}")),
        ("mypy", "--cache-dir target/mypy-package --strict hosted/python".into()),
        ("mypy", format!("{mypy} tests/formats")),
        ("mypy", format!("{mypy} --follow-imports skip tests/python/bench.py")),
    ] {
        shell::run(Command::new(tools.join(tool)).args(arguments.split(' ')))?;
    }
    Ok(())
}

fn lint_c() -> Result<()> {
    let mut sources = Vec::new();
    for folder in ["hosted/capi/examples", "hosted/capi/hdf5", "tests/capi"] {
        for entry in std::fs::read_dir(folder)? {
            sources.push(entry?.path());
        }
    }
    sources.retain(|path| {
        path.extension().is_some_and(|end| end == "c" || end == "cpp" || end == "h")
    });
    shell::run(Command::new("clang-format").args(["--dry-run", "-Werror"]).args(&sources))?;
    sources.retain(|path| path.extension().is_some_and(|end| end != "h"));
    let mut tidy = Command::new("clang-tidy");
    tidy.arg("--quiet").args(sources).args(["--", "-D_GNU_SOURCE", "-Ihosted/capi/include"]);
    tidy.args(shell::read(Command::new("mpicc").arg("--showme:compile"))?.split_whitespace());
    shell::run(tidy.arg("-isystem").arg(gabion_tests::peers("io").join("include")))
}

fn build_for_arm() -> Result<()> {
    // The firmware has the core without an allocator.
    let check = "check --locked -p gabion-core --features defmt";
    shell::run(unoptimized(&mut cross(check, dpu::TARGET, "core,alloc")?))?;
    let mut lint = cross("clippy --locked -p gabion-firmware", dpu::TARGET, "core")?;
    shell::run(unoptimized(&mut lint).args(["--", "-D", "warnings"]))?;
    dpu::build()?;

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
