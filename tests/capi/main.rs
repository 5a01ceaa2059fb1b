//! The C interface and the HDF5 driver, as `cargo xtask install` leaves them. The modules that are
//! named after MPI need the `mpi` feature, and the other needs its absence.

mod mpi;
mod mpi_hdf5;
mod threads;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use gabion_tests::{cargo, peers, workspace};

const STRIPED_OUTPUT: &str = "rank 0 squared is 0\nrank 1 squared is 1\nrank 2 squared is 4\n";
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
        command.arg(&prefix).arg("--built");
        command.arg(std::env::current_exe().unwrap().parent().unwrap());
        match has_mpi {
            true => command.env("HDF5_DIR", peers("io")),
            false => command.env_remove("HDF5_DIR").arg("--no-mpi"),
        };
        succeed(&mut command);
        Self(prefix)
    }

    /// Builds a source of the workspace into the program `name`, with pkg-config's flags for `package`.
    fn build(&self, name: &str, source: &str, package: &str, compiler: &mut Command) -> PathBuf {
        let mut query = Command::new("pkg-config");
        query
            .env("PKG_CONFIG_PATH", self.0.join("lib/pkgconfig"))
            .args(["--cflags", "--libs", package]);
        let flags = if package.is_empty() { String::new() } else { succeed(&mut query) };
        compiler.args(["-Wall", "-Werror", "-Wl,--no-as-needed", "-o"]).arg(self.0.join(name));
        succeed(compiler.arg(workspace().join(source)).args(flags.split_whitespace()));
        self.0.join(name)
    }

    /// Builds the examples with CMake, and returns their folder.
    fn examples(&self) -> PathBuf {
        let (build, mut configure) = (self.0.join("examples"), Command::new("cmake"));
        configure.env("CMAKE_PREFIX_PATH", &self.0).arg("-B").arg(&build);
        succeed(configure.arg("-S").arg(workspace().join("hosted/capi/examples")));
        succeed(Command::new("cmake").arg("--build").arg(&build));
        build
    }

    /// Builds each release's example `source` with that release's header, and today's library.
    fn released(&self, source: &str, compiler: &str) -> Vec<PathBuf> {
        let build = |(index, release): (usize, &PathBuf)| {
            let mut command = Command::new(compiler);
            // This comes before the folder that pkg-config names.
            command.arg("-I").arg(release.join("hosted/capi/include"));
            let path = release.join("hosted/capi/examples").join(source);
            self.build(&format!("{source}-{index}"), path.to_str().unwrap(), "gabion", &mut command)
        };
        gabion_tests::releases().iter().enumerate().map(build).collect()
    }
}

/// Returns its stdout. Cargo's library path would hide a wrong one in what is installed.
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
