//! Runs cargo-mutants on the core, and compares the survivors with those that `tests/mutants.txt`
//! explains.
//!
//! A mutant whose tests never end counts as caught. The time limit is therefore a multiple of what
//! the same tests take without a mutant.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

const EXPLAINED: &str = "tests/mutants.txt";
const PROTOCOL: &str = "core/src/group/protocol/**";
/// With a mutant, the tests may take this many times as long as without one.
const TIME_FACTOR: f64 = 5.0;
/// They may always take this long, since two mutants share the machine.
const MIN_SECONDS: f64 = 10.0;

/// Some tests, which run on each mutant that no earlier pass has caught.
struct Pass {
    /// Cargo's options that choose the test programs and their features.
    cargo_options: &'static [&'static str],
    /// The options of those programs.
    filter: &'static str,
    /// The number of cases of each property test, if it is not the test's own.
    case_count: Option<u32>,
}

/// The passes on the group protocol, which only the simulator tests. Most mutants fall to the quick
/// tests of a first pass, so only the others wait for the second.
const PROTOCOL_PASSES: [Pass; 2] = [
    Pass {
        cargo_options: &["--test=sim"],
        filter: "group --skip in_every_tree --skip may_die --skip arbitrary",
        case_count: None,
    },
    Pass { cargo_options: &["--test=sim"], filter: "group:: job::", case_count: None },
];
/// The passes on the rest of the core.
const OTHER_PASSES: [Pass; 2] = [
    Pass {
        cargo_options: &["--test=core", "--features=serde"],
        filter: "--include-ignored",
        case_count: Some(8),
    },
    Pass {
        cargo_options: &["--lib", "--test=core", "--features=serde"],
        filter: "--include-ignored",
        case_count: None,
    },
];

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let mut survivors =
        find_survivors("gabion-core", ["--exclude", PROTOCOL], &OTHER_PASSES, arguments)?;
    survivors += &find_survivors("gabion-sim", ["--file", PROTOCOL], &PROTOCOL_PASSES, arguments)?;
    judge(&survivors, &std::fs::read_to_string(EXPLAINED)?)
}

/// Mutates the files of the core that the cargo-mutants option `file_filter` chooses. Returns the
/// mutants that outlive all `passes` of the tests of `package`, one on each line.
fn find_survivors(
    package: &str,
    file_filter: [&str; 2],
    passes: &[Pass],
    arguments: &[String],
) -> Result<String> {
    // The tests look for `shared` beside the copies that cargo-mutants makes.
    let scratch = tempfile::tempdir()?;
    std::os::unix::fs::symlink(gabion_tests::shared(""), scratch.path().join("shared"))?;
    let output = Path::new("target/mutation").join(package);
    std::fs::create_dir_all(&output)?;
    let list = |kind: &str| output.join(format!("mutants.out/{kind}.txt"));

    for (index, pass) in passes.iter().enumerate() {
        let seconds = pass.time_limit(package)?;
        // The baseline of cargo-mutants cannot run another package's tests.
        let mut command = cargo(&format!(
            "mutants -p gabion-core --test-package {package} --profile mutants --cap-lints true \
             -j 2 --baseline skip --timeout {seconds}"
        ));
        command.args(file_filter).arg("--output").arg(&output).args(arguments);
        if index > 0 {
            command.arg("--iterate");
        }
        for option in pass.cargo_options {
            command.args(["--cargo-arg", option]);
        }
        pass.add_test_options(command.arg("--").env("TMPDIR", scratch.path()));
        // These statuses say that some mutants survived, or that their tests never ended.
        ensure!(matches!(command.status()?.code(), Some(0 | 2 | 3)), "{command:?} failed");
        // The next pass would else wait for each of these again.
        let caught = [std::fs::read(list("caught"))?, std::fs::read(list("timeout"))?].concat();
        std::fs::write(list("caught"), caught)?;
    }
    Ok(std::fs::read_to_string(list("missed"))?)
}

impl Pass {
    /// Runs the tests without a mutant, and returns the seconds that they may take with one.
    fn time_limit(&self, package: &str) -> Result<f64> {
        let options = self.cargo_options.join(" ");
        let line = format!("test --quiet --locked --profile mutants -p {package} {options}");
        shell::run(cargo(&line).arg("--no-run").env("RUSTC_BOOTSTRAP", "1"))?;
        let mut command = cargo(&line);
        self.add_test_options(&mut command);
        let started = Instant::now();
        shell::run(&mut command)?;
        Ok((TIME_FACTOR * started.elapsed().as_secs_f64()).max(MIN_SECONDS).ceil())
    }

    /// Makes a `cargo test` run this pass, and stop at the first failure.
    fn add_test_options(&self, command: &mut Command) {
        command.args("-- -Zunstable-options --fail-fast --test-threads 1".split(' '));
        command.args(self.filter.split(' '));
        command.env("RUSTC_BOOTSTRAP", "1").env("PROPTEST_MAX_SHRINK_ITERS", "0");
        if let Some(case_count) = self.case_count {
            command.env("PROPTEST_CASES", case_count.to_string());
        }
    }
}

/// Fails if a mutant survived unexplained. A line of `explained` is a mutant's name without its
/// position, and stands for one mutant.
fn judge(survivors: &str, explained: &str) -> Result<()> {
    let mut explained = Vec::from_iter(explained.lines());
    let is_new = |survivor: &&str| {
        let parts = Vec::from_iter(survivor.trim_start_matches("core/src/").splitn(4, ':'));
        let name = format!("{}:{}", parts[0], parts[parts.len() - 1]);
        explained.iter().position(|line| *line == name).map(|at| explained.remove(at)).is_none()
    };
    let new = Vec::from_iter(survivors.lines().filter(is_new));
    ensure!(new.is_empty(), "add a test, or a reason in {EXPLAINED}, for:\n{}", new.join("\n"));
    Ok(())
}
