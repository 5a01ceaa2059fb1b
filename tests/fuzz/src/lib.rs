//! A fuzz target for each parser. Whatever its input, a target must not panic, take long, or insist
//! on much memory. `cargo test` damages each target's samples in seeded ways, and `cargo xtask
//! fuzz` lets libFuzzer do it.

mod commands;
mod hdf5_checksums;
mod stored;
mod volumes;
mod wire;

use std::alloc::{GlobalAlloc, Layout, System};

pub use hdf5_checksums::Hdf5Checksums;

/// One parser.
#[derive(Debug)]
pub struct Target {
    /// What it reads.
    pub name: &'static str,
    /// Makes inputs that it accepts.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Feeds it an input, and says whether it accepted that.
    pub run: fn(&[u8]) -> bool,
}

/// All of them.
pub const TARGETS: [Target; 19] = [
    Target { name: "group-packets", samples: wire::group_samples, run: wire::group },
    Target { name: "block-packets", samples: wire::block_samples, run: wire::blocks },
    Target { name: "io-packets", samples: wire::io_samples, run: wire::io },
    Target { name: "rings", samples: || vec![vec![0; 20]], run: wire::rings },
    Target { name: "commands", samples: commands::command_samples, run: commands::commands },
    Target { name: "arguments", samples: commands::argument_samples, run: commands::arguments },
    Target { name: "config", samples: stored::config_samples, run: stored::config },
    Target { name: "superblock", samples: stored::hdf5_samples, run: stored::superblock },
    Target { name: "journal", samples: stored::journal_samples, run: stored::journal },
    Target {
        name: "checkpoint",
        samples: || vec![stored::data("checkpoint_v1"), stored::data("checkpoint_v2")],
        run: stored::checkpoint,
    },
    Target { name: "npy", samples: || volumes::samples(&["npy", "npy.gz"]), run: volumes::file },
    Target { name: "nifti", samples: || volumes::samples(&["nii"]), run: volumes::file },
    Target { name: "mrc", samples: volumes::mrc_samples, run: volumes::file },
    Target { name: "tiff", samples: volumes::tiff_samples, run: volumes::file },
    Target { name: "nrrd", samples: volumes::nrrd_samples, run: volumes::file },
    Target { name: "hdf5", samples: volumes::hdf5_samples, run: volumes::hdf5 },
    Target { name: "zarr", samples: volumes::zarr_samples, run: volumes::zarr },
    Target { name: "ome-zarr", samples: volumes::image_samples, run: volumes::image },
    Target { name: "options", samples: volumes::option_samples, run: volumes::options },
];

/// Returns whether an input was accepted. Gabion turns a panic into an error, which is no way to
/// refuse an input.
fn accepts<T>(outcome: gabion::Result<T>) -> bool {
    outcome.inspect_err(|error| assert!(!error.to_string().contains("panicked"), "{error}")).is_ok()
}

fn folder() -> tempfile::TempDir {
    tempfile::tempdir().expect("there is a temporary folder")
}

fn write(path: std::path::PathBuf, bytes: &[u8]) -> std::path::PathBuf {
    std::fs::write(&path, bytes).expect("the temporary folder has room");
    path
}

/// Refuses a large block. That aborts a caller who has believed a length without checking it.
struct Frugal;

/// The largest allocation that is granted. The limits of all parsers keep theirs below it.
const MAX_BLOCK_BYTES: usize = 256 << 20;

#[global_allocator]
static ALLOCATOR: Frugal = Frugal;

// SAFETY: It passes each call on to the system's allocator, or fails it.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_BLOCK_BYTES {
            return std::ptr::null_mut();
        }
        // SAFETY: The caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_BLOCK_BYTES {
            return std::ptr::null_mut();
        }
        // SAFETY: The caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn every_parser_accepts_its_samples_and_survives_their_damage() {
    use gabion_tests::mix;
    for Target { name, samples, run } in TARGETS {
        let samples = samples();
        assert!(samples.iter().all(|sample| run(sample)), "{name} refuses a sample");
        for seed in 0..200 {
            println!("{name}, seed {seed}");
            let mut input = samples[seed as usize % samples.len()].clone();
            let checksums = Hdf5Checksums::find(&input);
            for bits in (0..=seed % 4).map(|edit| mix(seed << 8 | edit)) {
                // Headers are at the front.
                let at = (bits >> 32) as usize % input.len().min(64 << (bits % 8));
                input[at] =
                    [0, 0xff, b'9', input[at] ^ 1, (bits >> 16) as u8][(bits >> 8) as usize % 5];
            }
            checksums.renew(&mut input);
            input.truncate(if seed % 16 == 0 {
                mix(seed) as usize % input.len()
            } else {
                usize::MAX
            });
            run(&input);
        }
    }
}
