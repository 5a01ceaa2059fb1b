"""Gabion's recipe for Spack 1.0 and later."""

from pathlib import Path

from spack.package import (
    EnvironmentModifications,
    Executable,
    Prefix,
    Spec,
    depends_on,
    license,
    variant,
    version,
    when,
)
from spack_repo.builtin.build_systems.generic import Package

# The recipe lies this many folders below the root of the checkout that it builds.
CHECKOUT = Path(__file__).resolve().parents[7]


class Gabion(Package):
    """Block-parallel computing, striped parallel I/O and group communication, for C, C++, Fortran
    and HDF5 programs."""

    git = CHECKOUT.as_uri()

    license("MIT OR Apache-2.0")

    version("main", branch="main")

    variant("mpi", default=True, description="Ranks as MPI processes")
    variant("fortran", default=True, description="The Fortran module")
    variant("hdf5", default=True, when="+mpi", description="The HDF5 driver")

    depends_on("c", type="build")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("rust@1.95:", type="build")
    depends_on("hdf5@1.14.6: +mpi +shared", when="+hdf5")

    with when("+mpi"):
        depends_on("mpi")
        # The Rust bindings of MPI are made with libclang.
        depends_on("llvm +clang", type="build")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("CARGO_HOME", str(Path(self.stage.path) / "cargo"))
        env.unset("HDF5_DIR")
        if self.spec.satisfies("+mpi"):
            env.set("MPICC", self.spec["mpi"].mpicc)
            env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)
        if self.spec.satisfies("+mpi +fortran"):
            env.set("MPIFC", self.spec["mpi"].mpifc)

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        if self.spec.satisfies("+hdf5"):
            env.prepend_path("HDF5_PLUGIN_PATH", self.prefix.lib.hdf5.plugin)

    def install(self, spec: Spec, prefix: Prefix) -> None:
        arguments = ["xtask", "install", "--prefix", str(prefix)]
        if spec.satisfies("~mpi"):
            arguments.append("--no-mpi")
        if spec.satisfies("~fortran"):
            arguments.append("--no-fortran")
        if spec.satisfies("+hdf5"):
            arguments += ["--hdf5-dir", str(spec["hdf5"].prefix)]
        Executable("cargo")(*arguments)
