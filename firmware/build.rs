//! Links the image for bare metal.

fn main() {
    println!("cargo::rerun-if-changed=src/board/memory.ld");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "none") {
        let memory = concat!(env!("CARGO_MANIFEST_DIR"), "/src/board/memory.ld");
        for script in ["image.ld", memory, "defmt.x"] {
            println!("cargo::rustc-link-arg-bins=-T{script}");
        }
    }
}
