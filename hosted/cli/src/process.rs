//! The settings that belong to a whole process, and so not to a library.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

/// Returns a flag that Ctrl-C or `kill` raises. A second signal ends the process at once.
pub(crate) fn catch_signals() -> std::io::Result<Arc<AtomicBool>> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, is_interrupted.clone())?;
        flag::register(signal, is_interrupted.clone())?;
    }
    // A write past `ulimit -f` then fails with an error, and does not kill the process.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(is_interrupted)
}

/// Raises the limit on open files as far as the process may.
pub(crate) fn allow_all_descriptors() -> std::io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

/// Makes the memory that a spill frees leave the process. By default glibc learns to keep freed
/// blocks of up to 32 MiB, apart for each thread, which can add up to several budgets. Where
/// the user has set one, the threads also share their small blocks.
pub(crate) fn return_freed_memory(has_budget: bool) {
    #[cfg(target_env = "gnu")]
    // SAFETY: This only sets tuning parameters, before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        // Each further arena reserves 64 MiB of addresses.
        if has_budget || getrlimit(Resource::As).current.is_some() {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}
