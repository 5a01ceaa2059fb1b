//! Runs the target that `GABION_FUZZ_TARGET` names under libFuzzer. Its samples first go into the
//! current folder, which is the corpus. If that names none, the targets are listed.

#![no_main]

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use gabion_fuzz::{Hdf5Checksums, TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("GABION_FUZZ_TARGET").unwrap_or_default();
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        for target in &TARGETS {
            println!("{}", target.name);
        }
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

libfuzzer_sys::fuzz_mutator!(|input: &mut [u8], len: usize, max_len: usize, _seed: u32| {
    let checksums = Hdf5Checksums::find(&input[..len]);
    let new_len = libfuzzer_sys::fuzzer_mutate(input, len, max_len);
    checksums.renew(&mut input[..new_len]);
    new_len
});

/// Takes the place of the C library's function. Gabion waits for a tick of the clock before it
/// reads a new file, and that would be most of the time that an input takes.
#[unsafe(no_mangle)]
extern "C" fn clock_nanosleep(_: c_int, _: c_int, _: *const c_void, _: *mut c_void) -> c_int {
    0
}
