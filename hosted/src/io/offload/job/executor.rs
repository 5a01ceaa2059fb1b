//! Carries out the ranks' calls in the service's process, which sees the storage. Each has a world
//! of one rank, and runs the same code as on any host.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::Serialize;

use super::call::{Call, Ending, FuseResult, Opened, Opening, Request, SplitResult};
use crate::error::{RemoteError, catch};
use crate::io::file::description::Description;
use crate::io::file::direct::Located;
use crate::io::offload::client::name_below;
use crate::io::offload::{ListedSubfile, Listing};
use crate::io::storage::path::resolve;
use crate::io::{Collector, Copier, File, Options, Placement, Verifier, inspect, relink, remove};
use crate::{Error, Result, World, codec};

const SERVICE: &str = "the job's offload service";

pub(super) struct Executor {
    root: PathBuf,
    token_count: AtomicU64,
    /// The files that ranks have open, by token. What is left at the end is discarded.
    files: Mutex<HashMap<u64, File>>,
}

/// Returns the result of a call that has succeeded, as it travels.
fn success(value: impl Serialize) -> Result<Vec<u8>> {
    codec::encode(&Ok::<_, RemoteError>(value))
}

impl Executor {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { root, token_count: AtomicU64::new(0), files: Mutex::default() }
    }

    /// Carries out an encoded request, and returns its encoded result.
    pub(super) fn run(&self, request: &[u8]) -> Vec<u8> {
        catch(|| self.try_run(codec::decode(request)?)).unwrap_or_else(|error| {
            tracing::info!(%error, "a call has failed");
            codec::encode(&Err::<(), _>(RemoteError::of(&error))).expect("an error has an encoding")
        })
    }

    fn try_run(&self, request: Request) -> Result<Vec<u8>> {
        let options = options_of(&request);
        let call = request.call;
        let path = Path::new(request.paths.first().ok_or(Error::transport("a call has no path"))?);
        if !matches!(call, Call::End { .. } | Call::Check { .. }) {
            let folders = request.subfile_dir.iter().chain(&request.config_dir);
            for path in request.paths.iter().chain(folders) {
                self.require_inside(path.as_ref())?;
            }
        }
        let output = request.paths.get(1).map(Path::new);
        let required_output = || output.ok_or(Error::transport("a call has no output"));
        let world = || World::builder().local().build();
        let copier = |is_synced| {
            Ok::<_, Error>(Copier::new(&world()?).options(options.clone()).sync(is_synced))
        };
        match call {
            Call::Open(opening) => success(self.open(&world()?, opening, options, path)?),
            Call::End { token, ending } => {
                let file = self.files.lock().remove(&token).ok_or_else(unknown_token)?;
                success(match ending {
                    Ending::Keep => file.close(),
                    Ending::Sync => file.close_synced(),
                    Ending::Discard => file.discard(),
                }?)
            }
            Call::Check { token } => success(
                self.files.lock().get(&token).ok_or_else(unknown_token)?.require_unchanged()?,
            ),
            Call::Inspect => success(inspect(path, &options)?),
            Call::Relink => success(relink(path, &options)?),
            Call::Remove => success(remove(path, &options)?),
            Call::Collect { removes, dead_after } => {
                let mut collector = Collector::new().remove(removes);
                if let Some(idle) = dead_after {
                    collector = collector.dead_after(idle);
                }
                success(collector.run(path)?)
            }
            Call::Verify { renews } => {
                success(Verifier::new(&world()?).options(options).renew(renews).run(path)?)
            }
            Call::Split { is_synced } => {
                let (layout, bytes) = copier(is_synced)?.split(path, required_output()?)?;
                success(SplitResult {
                    stripe_bytes: layout.stripe_bytes(),
                    subfile_count: layout.subfile_count(),
                    bytes,
                })
            }
            Call::Fuse { is_synced, removes } => {
                let fuse = if removes { Copier::fuse_and_remove } else { Copier::fuse };
                let (output, bytes) = fuse(&copier(is_synced)?, path, output)?;
                success(FuseResult { output: output.into(), bytes })
            }
            Call::Copy { is_synced } => {
                success(OsString::from(copier(is_synced)?.copy(path, required_output()?)?))
            }
            Call::Rename { is_synced } => {
                success(OsString::from(copier(is_synced)?.rename(path, required_output()?)?))
            }
        }
    }

    /// Opens a file here, so that this process does the head's part, and lists its subfiles for the
    /// ranks' commands.
    fn open(
        &self,
        world: &World,
        opening: Opening,
        options: Options,
        path: &Path,
    ) -> Result<Opened> {
        // With this placement, even the draft of a plain file has a name.
        let options = options.placement(Placement::Direct);
        let file = match opening {
            Opening::Open => options.open(world, path),
            Opening::Create => options.create(world, path),
            Opening::CreateSet => options.create_set(world, path),
        }?;
        let list = |Located { paths, inode, .. }: &Located| {
            let paths = paths.try_map(|path| name_below(&self.root, path, SERVICE))?;
            Ok(ListedSubfile { paths, identity: *inode })
        };
        let located = file.route.direct.iter().flat_map(|direct| &direct.subfiles);
        let subfiles = located.map(list).collect::<io::Result<_>>();
        let listing = Listing {
            service: None,
            subfiles: subfiles.map_err(|cause| Error::file("open", path, cause))?,
            is_writable: options.is_writable || !matches!(opening, Opening::Open),
            syncs_each_write: options.syncs_each_write,
        };
        let description = Description::of(&file.route).offloaded(listing);
        let token = self.token_count.fetch_add(1, Relaxed);
        let fingerprint = file.fingerprint();
        self.files.lock().insert(token, file);
        Ok(Opened { token, description, fingerprint })
    }

    /// Refuses a `path` that leaves the root, as by a link. One that leads nowhere fails later.
    fn require_inside(&self, path: &Path) -> Result<()> {
        if resolve(path).is_ok_and(|real| !real.starts_with(&self.root)) {
            let problem = format!("it is outside {:?}, the root of {SERVICE}", self.root);
            return Err(Error::file("use", path, io::Error::other(problem)));
        }
        Ok(())
    }
}

fn unknown_token() -> Error {
    Error::transport("a call names a file that is not open")
}

fn options_of(request: &Request) -> Options {
    let mut options = Options::new()
        .stripe_bytes(request.stripe_bytes)
        .subfiles(request.subfile_count)
        .sync_each_write(request.syncs_each_write)
        .writable(request.is_writable)
        .watch(request.is_watched)
        .checksums(request.has_checksums);
    if let Some(folder) = &request.subfile_dir {
        options = options.subfile_dir(folder);
    }
    if let Some(folder) = &request.config_dir {
        options = options.config_dir(folder);
    }
    options
}
