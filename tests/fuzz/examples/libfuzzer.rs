//! Runs the target that `GABION_FUZZ_TARGET` names under libFuzzer. Its samples first go into the
//! current folder, which is the corpus. If that names none, the targets are listed.

#![no_main]

use std::sync::LazyLock;

use gabion_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("GABION_FUZZ_TARGET").unwrap_or_default();
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit((!name.is_empty()).into());
    };
    for (index, sample) in (target.samples)().iter().enumerate() {
        std::fs::write(format!("sample-{index}"), sample).expect("the corpus can be written");
    }
    target
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&TARGET); }, |input: &[u8]| {
    (TARGET.run)(input);
});
