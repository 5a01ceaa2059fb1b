//! The part of `cargo xtask` that users run. It depends on nothing of Gabion's, so it builds in
//! seconds.

mod fortran;
mod hdf5;
pub mod install;
mod prefix;
pub mod shell;

use std::path::Path;

pub use fortran::fortran_sources;

/// Returns the root of the checkout.
fn workspace() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(3).expect("the package lies in tests/xtask")
}
