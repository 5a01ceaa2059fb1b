//! Runs of the library that something else gets in the way of, at a known moment.

use std::path::Path;

use gabion::{World, io};
use gabion_volume::{Convert, Input, Runtime};
use parking_lot::Mutex;

/// Converts `input` to `output`, as a set if `subfile_count` is given. Once the first voxels have
/// been copied, and before the last are, it waits for `meddle`.
pub(crate) fn convert_while(
    input: &Path,
    output: &Path,
    subfile_count: Option<u32>,
    meddle: impl FnOnce() + Send + 'static,
) -> Result<(), String> {
    let meddle = std::sync::Arc::new(Mutex::new(Some(meddle)));
    let waiting = meddle.clone();
    let convert = |world: &World| {
        let report = move |_| {
            if let Some(meddle) = waiting.lock().take() {
                meddle();
            }
        };
        let mut runtime = Runtime::new(world).threads(1).progress(report);
        if let Some(count) = subfile_count {
            runtime = runtime.striped(io::Options::new().subfiles(count).stripe_bytes(4096));
        }
        Convert::new().run(&runtime, &Input::new(input), output)
    };
    let outcome = World::builder().local().build().unwrap().run(convert);
    assert!(meddle.lock().is_none(), "the run ended too early: {outcome:?}");
    outcome.map(drop).map_err(|error| error.to_string())
}

impl crate::Sandbox {
    /// Saves a volume that takes several steps to copy. All its voxels are `value`.
    pub(crate) fn save_filled(&self, name: &str, value: u8) {
        self.write(
            name,
            crate::npy(1, &crate::header("|u1", false, &[70, 128, 256]), &filled(value)),
        );
    }

    /// Returns the voxels of a volume of any format.
    pub(crate) fn content(&self, name: &str) -> Vec<u8> {
        let scratch = Self::new();
        crate::json_of(scratch.command("convert --json").arg(self.path(name)).arg("all.raw"));
        scratch.read("all.raw")
    }
}

/// Returns the voxels of [`Sandbox::save_filled`](crate::Sandbox::save_filled).
pub(crate) fn filled(value: u8) -> Vec<u8> {
    vec![value; 70 * 128 * 256]
}
