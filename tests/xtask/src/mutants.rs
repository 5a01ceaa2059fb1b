//! Runs cargo-mutants on the core, and compares the survivors with those that `tests/mutants.txt`
//! explains. A mutant whose tests never end counts as caught.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

const EXPLAINED: &str = "tests/mutants.txt";
const PROTOCOL: &str = "core/src/group/protocol/**";
const SIMULATOR: &str = "--test-package gabion-sim --cargo-arg --test=sim --baseline skip";
/// Most mutants fall to the quick tests, so only the others get these.
const SLOW: &str = "--skip in_every_tree --skip may_die --skip whole_jobs --skip arbitrary";

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    // The tests look for `shared` beside the copies that cargo-mutants makes.
    let scratch = tempfile::tempdir()?;
    std::os::unix::fs::symlink(gabion_tests::shared(""), scratch.path().join("shared"))?;
    let pass = |name: &str, options: &str, tests: &str| {
        let output = Path::new("target/mutation").join(name);
        std::fs::create_dir_all(&output)?;
        let mut command = cargo("mutants -p gabion-core --profile mutants --cap-lints true -j 2");
        command.args(options.split(' ')).arg("--output").arg(&output).args(arguments);
        command.args("-- -- -Zunstable-options --fail-fast --test-threads 1".split(' '));
        command.args(tests.split(' ')).env("TMPDIR", scratch.path());
        command.env("RUSTC_BOOTSTRAP", "1").env("PROPTEST_MAX_SHRINK_ITERS", "0");
        // These statuses say that some mutants survived, or that their tests never ended.
        ensure!(matches!(command.status()?.code(), Some(0 | 2 | 3)), "{command:?} failed");
        let list = |kind: &str| output.join(format!("mutants.out/{kind}.txt"));
        // The next pass would else wait for each of these again.
        let caught = [std::fs::read(list("caught"))?, std::fs::read(list("timeout"))?].concat();
        std::fs::write(list("caught"), caught)?;
        Ok(std::fs::read_to_string(list("missed"))?)
    };
    let others = format!("-e {PROTOCOL}");
    let protocol = format!("-f {PROTOCOL} {SIMULATOR}");
    pass("others", &format!("{others} --cargo-arg --test=core -t 10"), "--include-ignored")?;
    let again = format!("{others} --cargo-arg --lib --cargo-arg --test=core -t 10 --iterate");
    let mut survivors = pass("others", &again, "--include-ignored")?;
    // The baseline of cargo-mutants cannot run another package's tests.
    shell::run(&mut cargo("test --locked -p gabion-sim --test sim"))?;
    pass("protocol", &format!("{protocol} -t 10"), &format!("group {SLOW}"))?;
    survivors += &pass("protocol", &format!("{protocol} -t 200 --iterate"), "--skip offload")?;
    judge(&survivors, &std::fs::read_to_string(EXPLAINED)?)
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
