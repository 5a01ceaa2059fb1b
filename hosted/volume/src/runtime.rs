//! The resources that an operation may use.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gabion::{Result, World, io};

use crate::VolumeError;

/// A world, and the options that all operations share. None of them changes a result.
#[derive(Clone)]
#[must_use]
pub struct Runtime {
    pub(crate) world: World,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) thread_count: Option<usize>,
    pub(crate) block_count: Option<u32>,
    pub(crate) spill_dir: Option<PathBuf>,
    pub(crate) is_synced: bool,
    pub(crate) stripes: Option<io::Options>,
    pub(crate) offload: Option<PathBuf>,
    cancellation: Option<Arc<AtomicBool>>,
    pub(crate) progress: Option<Arc<dyn Fn(f64) + Send + Sync>>,
    pub(crate) warnings: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Runtime {
    /// Creates a runtime with the default options on `world`.
    pub fn new(world: &World) -> Self {
        Self {
            world: world.clone(),
            memory_bytes: None,
            thread_count: None,
            block_count: None,
            spill_dir: None,
            is_synced: false,
            stripes: None,
            offload: None,
            cancellation: None,
            progress: None,
            warnings: Arc::new(print_warning),
        }
    }

    /// Sets the budget of this process, which its ranks share. By default the processes of a host
    /// share half of the memory that the machine, or its cgroup, allows. None takes more than half
    /// of its `ulimit`.
    pub fn memory_bytes(self, bytes: u64) -> Self {
        Self { memory_bytes: Some(bytes), ..self }
    }

    /// Sets the threads of each rank. The default is [`World::thread_share`].
    pub fn threads(self, thread_count: usize) -> Self {
        Self { thread_count: Some(thread_count), ..self }
    }

    /// Asks for this many blocks. There are more if the budget needs smaller ones or the shape does
    /// not divide so, and fewer if there is too little to share out.
    pub fn blocks(self, block_count: u32) -> Self {
        Self { block_count: Some(block_count), ..self }
    }

    /// Sets the folder for what does not fit. The default is the system's temporary folder.
    pub fn spill_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { spill_dir: Some(folder.into()), ..self }
    }

    /// Sets whether an output is flushed to the medium before the operation returns.
    pub fn sync(self, is_synced: bool) -> Self {
        Self { is_synced, ..self }
    }

    /// Writes each output as a striped set with these options.
    pub fn striped(self, options: io::Options) -> Self {
        Self { stripes: Some(options), ..self }
    }

    /// Reads and writes through the [offload service](io::Options::offload) at `path`.
    pub fn offload(self, path: impl Into<PathBuf>) -> Self {
        Self { offload: Some(path.into()), ..self }
    }

    /// Has an operation end with [`VolumeError::Cancelled`] soon after `flag` is raised. The world
    /// stands, and an older output is as it was.
    ///
    /// Raise it on every rank. One on which it is not raised first finishes its pass.
    pub fn cancel_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancellation: Some(flag), ..self }
    }

    /// Fails if the operation has been cancelled, or the world has ended.
    pub(crate) fn check(&self) -> Result<()> {
        if self.cancellation.as_ref().is_some_and(|flag| flag.load(Relaxed)) {
            return Err(VolumeError::Cancelled.into());
        }
        self.world.check()
    }

    /// Calls `report`, from any thread, with the part of this rank's work that is done: 0 to 1.
    pub fn progress(self, report: impl Fn(f64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Calls `report`, on rank 0, with each warning about an input that can be read, but perhaps
    /// not as its user expects. By default a warning is printed to stderr.
    pub fn warnings(self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warnings: Arc::new(report), ..self }
    }
}

fn print_warning(warning: &str) {
    // A closed stderr is no reason to stop the work.
    let _ = writeln!(std::io::stderr(), "gabion: warning: {warning}");
}

impl fmt::Debug for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Runtime").field("world", &self.world).finish_non_exhaustive()
    }
}
