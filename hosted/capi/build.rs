//! Names the shared library as it is installed.

fn main() {
    // MPI and HDF5 keep callbacks into the library, so a `dlclose` must not unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgabion.so.0,-z,nodelete");
}
