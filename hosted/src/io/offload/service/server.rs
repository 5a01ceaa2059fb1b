//! The host's side of starting a service.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gabion_accel::rings::Region;
use gabion_core::io::offload::Outage;

use super::listener::Listener;
use super::workers::{self, CLIENT_COUNT};
use crate::io::Options;
use crate::io::offload::control::{Header, Memory, SERVICE_LOCK};
use crate::io::offload::job;
use crate::io::storage::path::require_regular;
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(250);

/// An offload service on this host, which clients name in [`Options::offload`].
#[derive(Debug)]
pub struct Server {
    memory: Memory,
    path: PathBuf,
    root: PathBuf,
}

impl Server {
    /// Makes the file `path`, or takes over that of a service that has ended, to serve the files
    /// below `root`. Whoever may read and write it can use the service; a new one is the owner's
    /// alone.
    ///
    /// # Errors
    /// If `root` is no folder, or `path` is in use or is some other file.
    pub fn bind(path: impl AsRef<Path>, root: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let root = real_root(root.as_ref())?;
        let memory = claim(&path).map_err(|cause| Error::file("serve at", &path, cause))?;
        memory.region().prepare(root.as_os_str().as_encoded_bytes());
        Ok(Self { memory, path, root })
    }

    /// Serves in this process until `is_over`, which is asked at least four times a second. It has
    /// the [workers](Options::workers) of `options`, and a socket beside its file.
    ///
    /// # Errors
    /// If the root cannot be opened, the socket cannot be made, or a thread cannot start or panics.
    pub fn serve(self, options: &Options, mut is_over: impl FnMut() -> bool) -> Result<()> {
        let worker_count = options.chosen_worker_count()?;
        let (path, root) = (self.path.clone(), self.root.clone());
        let failure = |cause| Error::file("serve at", &path, cause);
        let listener = self.listen(CLIENT_COUNT)?;
        listener.announce().map_err(failure)?;
        tracing::info!(?path, ?root, worker_count, "serving");
        let started = Instant::now();
        let outcome = workers::run(&listener, &root, worker_count, || {
            listener.beat(started.elapsed().as_millis() as u32);
            listener.poll_clients(TICK);
            Ok(!is_over())
        });
        if let Err(crash @ Error::Panicked(_)) = &outcome {
            listener.mark_crash(&crash.to_string()).map_err(failure)?;
        }
        outcome
    }

    /// Serves the other ranks of this MPI job, as in `mpirun -n 8 app : -n 1 gabion serve --root
    /// DIR`, until all of them have finalized MPI. Each of their files below `root` then goes
    /// through this process, and they need not see it. Several ranks may serve one shared root.
    ///
    /// # Errors
    /// If there is no such job, it has no version in common with this build, `root` is no folder,
    /// or `is_over` says so, which is asked at least four times a second.
    pub fn serve_job(
        root: impl AsRef<Path>,
        options: &Options,
        is_over: impl FnMut() -> bool,
    ) -> Result<()> {
        let root = root.as_ref();
        job::serve(
            [real_root(root)?, std::path::absolute(root)?],
            options.chosen_worker_count()?,
            is_over,
        )
    }

    /// Leaves the serving to a device of version 1, which shares the file as memory. Until
    /// `is_over`, which is asked four times a second, it shows clients that the device is there,
    /// and frees the queues of dead ones.
    ///
    /// # Errors
    /// If the file's locks cannot be read.
    pub fn watch(self, mut is_over: impl FnMut() -> bool) -> Result<()> {
        while !is_over() {
            self.memory.sweep().map_err(|cause| Error::file("serve at", &self.path, cause))?;
            std::thread::sleep(TICK);
        }
        Ok(())
    }

    /// Leaves the serving to the caller, who gets the windows of up to `client_count` clients. It
    /// is no part of the API.
    #[doc(hidden)]
    pub fn listen(self, client_count: usize) -> Result<Listener> {
        let Self { memory, path, root } = self;
        let listener = Listener::new(memory, &path, root, client_count);
        listener.map_err(|cause| Error::file("serve at", &path, cause))
    }
}

fn real_root(root: &Path) -> Result<PathBuf> {
    root.join("").canonicalize().map_err(|cause| Error::file("serve", root, cause))
}

fn claim(path: &Path) -> io::Result<Memory> {
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
    let bytes = require_regular(file.metadata()?)?.len();
    if matches!(Header::read(&file), Err(Outage::Foreign)) {
        return Err(io::Error::other("it is some other file, which would be overwritten"));
    }
    let memory = Memory::map(file)?;
    if !memory.try_lock(SERVICE_LOCK)? {
        return Err(io::Error::other("another service is running there"));
    }
    // With the signature first, the next service knows the file whenever this one is killed. The
    // zeros after it say that the service is starting.
    memory.file.write_all_at(&[&Region::SIGNATURE[..], &[0; 4]].concat(), 0)?;
    memory.file.set_len(bytes.max(Region::BYTES as u64))?;
    memory.reserve(0..Region::pair_range(0).start).map(|()| memory)
}
