//! Runs HDF5's own parallel tests and h5py's MPI tests on MPI-IO, and then under the preload
//! library.
//!
//! The tests are built from the caller's folders, into `target/conform`.

mod h5py;
mod testpar;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gabion_tests::mpirun;
use xtask_front::install;

/// The tests that pass on MPI-IO and cannot pass on sets. `docs/reference/hdf5.md` says why.
const EXCEPTIONS: &[&str] = &["testphdf5 bigdset"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("sources").required(true).multiple(true))]
pub(crate) struct Options {
    /// The prefix of a parallel HDF5, of the same series as the sources
    #[arg(long, value_name = "DIR", env = "HDF5_DIR", value_parser = existing)]
    hdf5_dir: PathBuf,
    /// HDF5's sources, with `src`, `test` and `testpar`
    #[arg(long, value_name = "DIR", group = "sources", value_parser = existing)]
    hdf5_source: Option<PathBuf>,
    /// h5py's sources
    #[arg(long, value_name = "DIR", group = "sources", value_parser = existing)]
    h5py_source: Option<PathBuf>,
    /// The number of ranks
    #[arg(long, value_name = "N", default_value_t = 4)]
    ranks: u32,
    /// Run only the tests whose name has this text
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
}

fn existing(text: &str) -> std::io::Result<PathBuf> {
    fs::canonicalize(text)
}

/// One test, which passes if its last command succeeds. Any before that only make its input.
struct Test {
    name: String,
    commands: Vec<Vec<OsString>>,
}

/// What the tests' files are written through.
struct Driver {
    name: &'static str,
    /// The configuration of Gabion's driver, or none for MPI-IO itself.
    config: Option<&'static str>,
}

const DRIVERS: [Driver; 3] = [
    Driver { name: "mpio", config: None },
    Driver { name: "plain", config: Some("layout=plain") },
    Driver { name: "set", config: Some("subfiles=3 stripe_bytes=65536") },
];

pub(crate) fn run(options: &Options) -> Result<()> {
    let home = gabion_tests::workspace().join("target/conform");
    install::run(&install::Options {
        prefix: home.join("gabion"),
        no_mpi: false,
        no_fortran: true,
        built: None,
        hdf5_dir: Some(options.hdf5_dir.clone()),
    })?;
    let mut tests = Vec::new();
    if let Some(source) = &options.hdf5_source {
        tests.extend(testpar::build(source, &options.hdf5_dir, &home.join("testpar"))?);
    }
    if let Some(source) = &options.h5py_source {
        tests.extend(h5py::build(source, &options.hdf5_dir, &home.join("h5py"))?);
    }
    tests.retain(|test| test.name.contains(&options.only));
    ensure!(!tests.is_empty(), "no test has such a name");
    for driver in &DRIVERS {
        let folder = home.join(driver.name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(folder)?;
    }
    compare(&tests, options.ranks, &home)
}

fn compare(tests: &[Test], rank_count: u32, home: &Path) -> Result<()> {
    println!("\n| Test | MPI-IO | `layout=plain` | Sets |\n|---|---|---|---|");
    let mut pass_counts = [0; DRIVERS.len()];
    let mut regressions = Vec::new();
    for test in tests {
        let mut passes = [false; DRIVERS.len()];
        for (index, driver) in DRIVERS.iter().enumerate() {
            passes[index] = driver.passes(test, rank_count, home)?;
            pass_counts[index] += u32::from(passes[index]);
        }
        let cells = passes.map(|has_passed| if has_passed { "passed" } else { "FAILED" });
        println!("| {} | {} |", test.name, cells.join(" | "));
        let [on_mpio, on_plain, on_sets] = passes;
        if on_mpio && !(on_plain && (on_sets || EXCEPTIONS.contains(&&*test.name))) {
            regressions.push(&test.name);
        }
    }
    println!("| Of {} | {} |", tests.len(), pass_counts.map(|count| count.to_string()).join(" | "));
    ensure!(regressions.is_empty(), "{regressions:?} pass only on MPI-IO; {home:?} has the logs");
    ensure!(pass_counts[0] > 0, "no test passes even on MPI-IO; {home:?} has the logs");
    Ok(())
}

impl Driver {
    fn passes(&self, test: &Test, rank_count: u32, home: &Path) -> Result<bool> {
        let folder = home.join(self.name);
        let log = fs::File::create(folder.join(format!("{}.log", test.name.replace('/', "-"))))?;
        let mut has_passed = false;
        for words in &test.commands {
            let mut command = mpirun(rank_count, "env");
            if let Some(config) = self.config {
                let mut preload = OsString::from("LD_PRELOAD=");
                preload.push(home.join("gabion/lib/libgabion_hdf5_preload.so"));
                command.arg(preload).arg(format!("HDF5_DRIVER_CONFIG={config}"));
            }
            command.args(words).current_dir(&folder).env_remove("LD_LIBRARY_PATH");
            has_passed =
                command.stdout(log.try_clone()?).stderr(log.try_clone()?).status()?.success();
        }
        Ok(has_passed)
    }
}
