//! The firmware image. All that is particular to a machine is in `board`.

#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
mod board;

#[cfg(not(target_os = "none"))]
fn main() -> Result<(), &'static str> {
    Err("this image runs on bare metal: `cargo xtask dpu` builds and boots it")
}
