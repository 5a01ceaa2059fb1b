//! The MPIs that the tests run under.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

/// Names the MPI of [`mpirun`], unless that is the system's.
const CHOICE: &str = "GABION_TEST_MPI";
/// A job that hangs is killed after this many seconds.
const TIMEOUT_SECONDS: &str = "300";

/// An MPI and its launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    /// The system's, which is Open MPI 4.
    System,
    /// conda-forge's. It runs programs that were built with the system's.
    OpenMpi5,
    /// The same, where ranks outlive each other.
    OpenMpi5WithUlfm,
    /// conda-forge's, with the oldest HDF5 that the driver serves. Programs must be
    /// [built](Self::choose_for) with it.
    Mpich,
}

impl Mpi {
    /// Returns the MPI that this test run is for.
    pub fn chosen() -> Self {
        match std::env::var(CHOICE).as_deref() {
            Ok("OpenMpi5") => Self::OpenMpi5,
            Ok("Mpich") => Self::Mpich,
            Ok(other) => panic!("{CHOICE} is OpenMpi5 or Mpich, not {other:?}"),
            Err(_) => Self::System,
        }
    }

    /// Has the tests that `cargo` builds and runs use this one.
    pub fn choose_for(self, cargo: &mut Command) {
        cargo.env(CHOICE, format!("{self:?}"));
        if self == Self::Mpich {
            cargo.env("MPICC", self.home().join("bin/mpicc")).env("MPICH_CC", "cc");
            let libraries = self.home().join("lib");
            cargo.env("RUSTFLAGS", format!("-C link-arg=-Wl,-rpath,{}", libraries.display()));
        }
    }

    /// Returns where this MPI is installed. It is fetched on first use.
    ///
    /// # Panics
    /// If there is no `micromamba`, or it fails.
    pub fn home(self) -> PathBuf {
        match self {
            Self::System => "/usr".into(),
            Self::Mpich => crate::conda_environment("mpich-hdf5", "hdf5=1.14.6=mpi_mpich*"),
            _ => crate::conda_environment("openmpi5", "openmpi=5"),
        }
    }

    /// Returns the prefix of a parallel HDF5 for it: 1.14.6 with MPICH, and else 2.3 with the
    /// Subfiling driver.
    pub fn hdf5(self) -> PathBuf {
        if self == Self::Mpich { self.home() } else { crate::peers("io") }
    }

    /// Returns this MPI's C compiler.
    pub fn mpicc(self) -> Command {
        if self != Self::Mpich {
            return Command::new("/usr/bin/mpicc");
        }
        let mut compiler = Command::new(self.home().join("bin/mpicc"));
        compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(self.home().join("lib"));
        compiler
    }

    /// Returns a command that starts `program` as `rank_count` ranks, however few cores there are.
    pub fn launch(self, rank_count: u32, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.launcher();
        command.args(["-n", &rank_count.to_string()]).arg(program);
        command
    }

    /// Returns this MPI's `mpirun` with the options that the tests need, and without a program.
    pub fn launcher(self) -> Command {
        let mut command = match self {
            Self::System => Command::new("mpirun"),
            _ => Command::new(self.home().join("bin/mpirun")),
        };
        if self == Self::Mpich {
            command.env("MPIEXEC_TIMEOUT", TIMEOUT_SECONDS);
        } else {
            command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
            command.args(["--timeout", TIMEOUT_SECONDS, "--mca", "mpi_yield_when_idle", "1"]);
            if self != Self::System {
                // Its parts for networks print errors on a machine that has none.
                command.args(["--mca", "osc", "^ucx", "--mca", "btl", "self,sm"]);
                let libraries = self.home().join("lib");
                command.arg("-x").arg(format!("LD_LIBRARY_PATH={}", libraries.display()));
            }
        }
        if self == Self::OpenMpi5WithUlfm {
            command.args(["--with-ft", "ulfm"]);
        }
        command
    }
}

/// As [`Mpi::launch`], for the [chosen](Mpi::chosen) one.
pub fn mpirun(rank_count: u32, program: impl AsRef<OsStr>) -> Command {
    Mpi::chosen().launch(rank_count, program)
}
