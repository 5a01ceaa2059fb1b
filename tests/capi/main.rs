//! The interfaces for C, C++ and Fortran and the HDF5 driver, as `cargo xtask install` leaves them.
//! The modules that are named after MPI need the `mpi` feature, and the other needs its absence.

mod mpi;
mod mpi_hdf5;
mod mpi_stand_in;
mod threads;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use gabion_tests::{Mpi, cargo, workspace};

const STRIPED_OUTPUT: &str = "rank 0 squared is 0\nrank 1 squared is 1\nrank 2 squared is 4\n";
/// A histogram cuts at the edges of its bins, so the blocks are not quite even.
const PARTICLES_OUTPUT: &str = "8000 particles, at most 1004 in a block\n";
const HEAT_OUTPUT: &str = "a heat of 8 has spread over 48 cells\n";

/// An installation of the libraries that Cargo has built for these tests.
struct Prefix(PathBuf);

impl Prefix {
    fn install(has_mpi: bool) -> Self {
        assert_eq!(
            has_mpi,
            cfg!(feature = "mpi"),
            "the `mpi` feature is not as this test needs it"
        );
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("prefix");
        if prefix.exists() {
            std::fs::remove_dir_all(&prefix).unwrap();
        }
        let mut command = cargo("xtask install --prefix");
        // The flags are for the tests, and would only make Cargo build the installer again.
        command.env_remove("RUSTFLAGS").arg(&prefix).arg("--built");
        command.arg(std::env::current_exe().unwrap().parent().unwrap());
        if has_mpi {
            command.env("HDF5_DIR", Mpi::chosen().hdf5())
        } else {
            command.env_remove("HDF5_DIR").arg("--no-mpi")
        };
        if Mpi::chosen() == Mpi::Mpich {
            // Its Fortran modules are for conda-forge's own compiler.
            command.arg("--no-fortran");
        }
        succeed(&mut command);
        Self(prefix)
    }

    /// Builds a source of the workspace into the program `name`, with pkg-config's flags for
    /// `package`.
    fn build(&self, name: &str, source: &str, package: &str, compiler: &mut Command) -> PathBuf {
        let mut query = Command::new("pkg-config");
        query
            .env("PKG_CONFIG_PATH", self.0.join("lib/pkgconfig"))
            .args(["--cflags", "--libs", package]);
        let flags = if package.is_empty() { String::new() } else { succeed(&mut query) };
        compiler.args(["-Wall", "-Werror", "-Wl,--no-as-needed", "-o"]).arg(self.0.join(name));
        compiler.arg(workspace().join(source)).args(flags.split_whitespace());
        // A Fortran compiler leaves module files in its current folder.
        succeed(compiler.current_dir(&self.0));
        self.0.join(name)
    }

    /// Builds the examples with CMake, and returns their folder.
    fn examples(&self) -> PathBuf {
        let (build, mut configure) = (self.0.join("examples"), Command::new("cmake"));
        configure.env("CMAKE_PREFIX_PATH", &self.0).arg("-B").arg(&build);
        succeed(configure.arg("-S").arg(workspace().join("hosted/capi/examples")));
        succeed(Command::new("cmake").args(["--build", ".", "--parallel"]).current_dir(&build));
        build
    }

    /// Builds a test of HDF5 with the chosen MPI's, and with pkg-config's flags for `package`.
    fn build_with_hdf5(&self, name: &str, source: &str, package: &str, flag: &str) -> PathBuf {
        let (hdf5, mut compiler) = (Mpi::chosen().hdf5(), Mpi::chosen().mpicc());
        compiler.arg("-I").arg(hdf5.join("include")).arg("-L").arg(hdf5.join("lib"));
        compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(hdf5.join("lib"));
        self.build(name, source, package, compiler.args(["-Wl,--no-as-needed", "-lhdf5", flag]))
    }

    /// Builds the tests of the whole runtime in C and C++. Returns each with its arguments.
    fn runtime_tests(&self) -> [(PathBuf, Vec<PathBuf>); 2] {
        let c = self.build("runtime", "tests/capi/runtime.c", "gabion", &mut Command::new("cc"));
        let cxx = self.build("owners", "tests/capi/owners.cpp", "gabion", &mut cxx_compiler());
        [(c, Vec::new()), (cxx, vec![workspace().join("tests/data/cxx_checkpoint_v1")])]
    }

    /// Builds each release's example `source` with that release's header, and today's library.
    fn released(&self, source: &str, compiler: impl Fn() -> Command) -> Vec<PathBuf> {
        let build = |(index, release): (usize, &PathBuf)| {
            let mut command = compiler();
            // This comes before the folder that pkg-config names.
            command.arg("-I").arg(release.join("hosted/capi/include"));
            let path = release.join("hosted/capi/examples").join(source);
            self.build(&format!("{source}-{index}"), path.to_str().unwrap(), "gabion", &mut command)
        };
        gabion_tests::releases().iter().enumerate().map(build).collect()
    }
}

fn cxx_compiler() -> Command {
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-Wextra", "-Wpedantic", "-Wshadow"]);
    compiler
}

/// Runs a program, and returns its stdout. Cargo's library path would hide a wrong one in what is
/// installed.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.env_remove("LD_LIBRARY_PATH").output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// As [`succeed`], in a new folder.
#[track_caller]
fn succeed_apart(command: &mut Command) -> String {
    let folder = tempfile::tempdir().unwrap();
    succeed(command.current_dir(folder.path()))
}
