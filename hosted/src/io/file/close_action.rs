//! The head's part in closing a file.

use std::collections::BTreeMap;

use gabion_core::driver::io::Fault;
use gabion_core::io::SubfileIndex;

use super::route::Route;
use crate::error::Cause;
use crate::io::Options;
use crate::io::draft::{Durability, FileDraft};
use crate::io::offload::{Ending, RemoteFile};
use crate::io::orders::execute::Order;
use crate::io::sets::{Length, Set, SetDraft};
use crate::io::storage::stamp::is_there;
use crate::io::watch::{FileWatch, Pin, removed};
use crate::{Error, Rank, Result};

/// What the head must do when the file is closed.
pub(crate) enum CloseAction {
    None,
    /// Check that what was read has not changed.
    Watched(FileWatch),
    /// Check that a plain file that was written in place is still there.
    InPlace(Pin),
    /// Check that a plain file that was written in place is still there, and free the blocks that
    /// were preallocated past its end.
    Preallocated(Pin),
    /// Give a new plain file its name.
    Plain {
        draft: FileDraft,
        /// The options with which to find an older set of that name, if such a set is to be
        /// removed.
        replaces: Option<Box<Options>>,
    },
    NewSet {
        draft: Box<SetDraft>,
        subfiles: FileWatch,
    },
    /// Even out the subfiles of a set that was written in place.
    Rewritten(Box<Rewrite>),
    /// Have the service that owns the storage close the file.
    Remote(RemoteFile),
}

/// A set that is being written in place.
pub(crate) struct Rewrite {
    set: Set,
    subfiles: FileWatch,
    /// The set's stub, or `None` if it had none to begin with.
    stub: Option<Pin>,
}

impl Rewrite {
    pub(crate) fn begin(mut set: Set, subfiles: FileWatch) -> Result<Self> {
        let has_stub = set.stub.exists() && !set.is_displaced();
        let stub = if has_stub { Some(Pin::new(&set.stub)?) } else { None };
        if set.config.length != Length::Open {
            set.record_length(Length::Open)?;
        }
        Ok(Self { set, subfiles, stub })
    }

    pub(crate) fn identity(&self) -> Option<[u64; 3]> {
        self.set.identity()
    }

    fn require_present(&self) -> Result<()> {
        if let Some(stub) = &self.stub {
            if self.set.has_user_block_in_stub() {
                stub.require_present()?;
            } else {
                stub.require_unwritten()?;
            }
        }
        if !is_there(&self.set.config_path()) {
            return Err(removed(&self.set.stub));
        }
        self.subfiles.require_present()
    }
}

/// What becomes of subfiles once their concentrators have closed them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposal {
    Keep,
    Remove,
}

/// Has each concentrator close its subfiles, and perhaps remove them.
pub(crate) fn release(route: &Route, disposal: Disposal) -> Result<()> {
    if let Some(offload) = &route.offload {
        // The draft removes the subfiles.
        return offload.close().map_err(|cause| Error::file("write", &route.path, cause));
    }
    let removes = disposal == Disposal::Remove;
    let orders =
        route.hosts().into_iter().map(|host| (host, Order::Close { file: route.id.0, removes }));
    let errors: Vec<Vec<(u32, Cause)>> =
        route.world.io().command(route.world.endpoint(), orders)?;
    let first = errors.into_iter().flatten().next();
    first.map_or(Ok(()), |(_, cause)| Err(Error::file("write", &route.path, cause.into())))
}

/// Passes `outcome` on, and first [releases](release) the subfiles if it is an error.
pub(crate) fn release_on_error<T>(
    outcome: Result<T>,
    route: &Route,
    disposal: Disposal,
) -> Result<T> {
    if outcome.is_err() {
        // The first error is the one to report.
        let _ = release(route, disposal);
    }
    outcome
}

/// Gives each subfile the length that it has in a file without holes, because a hole at its end
/// would look like a loss. Returns the file's length.
fn even_out(route: &Route) -> Result<u64> {
    if route.offload.is_some() {
        let bytes = route.size()?;
        return route.set_size(bytes).map(|()| bytes);
    }
    let mut bytes = 0;
    for (subfile, subfile_bytes) in measure(route, "measure", |_| None)? {
        let end = route.layout.logical_bytes(subfile, subfile_bytes);
        bytes = bytes.max(end.ok_or_else(|| route.error("measure", Fault::Range))?);
    }
    measure(route, "resize", |subfile| Some(route.layout.subfile_bytes(subfile, bytes)))?;
    Ok(bytes)
}

/// Has the concentrators measure all subfiles, and first give each its `wanted_bytes`, if any.
fn measure(
    route: &Route,
    action: &'static str,
    wanted_bytes: impl Fn(SubfileIndex) -> Option<u64>,
) -> Result<Vec<(SubfileIndex, u64)>> {
    let mut shares = BTreeMap::<Rank, Vec<_>>::new();
    for subfile in (0..route.layout.subfile_count()).map(SubfileIndex) {
        shares.entry(route.ioc_of(subfile)).or_default().push((subfile.0, wanted_bytes(subfile)));
    }
    let indices = Vec::from_iter(shares.values().flatten().map(|&(index, _)| SubfileIndex(index)));
    let order = |(host, subfiles)| (host, Order::Measure { file: route.id.0, subfiles });
    let answers: Vec<Vec<Result<u64, Cause>>> =
        route.world.io().command(route.world.endpoint(), shares.into_iter().map(order))?;
    let lengths: Result<Vec<u64>, Cause> = answers.into_iter().flatten().collect();
    let lengths = lengths.map_err(|cause| Error::file(action, &route.path, cause.into()))?;
    Ok(indices.into_iter().zip(lengths).collect())
}

impl CloseAction {
    /// Closes the file at its concentrators, and drops what was created.
    pub(crate) fn discard(self, route: &Route) -> Result<()> {
        let disposal = match self {
            Self::NewSet { .. } => Disposal::Remove,
            _ => Disposal::Keep,
        };
        let released = release(route, disposal);
        match self {
            Self::Remote(file) => released.and(file.end(Ending::Discard)),
            _ => released,
        }
    }

    /// Closes the file at its concentrators, and makes what was written the file.
    pub(crate) fn complete(self, route: &Route, durability: Durability) -> Result<()> {
        let length = match self.check().and_then(|()| self.flush(route, durability)) {
            Ok(bytes) => Length::Closed(bytes),
            Err(error) => return self.discard(route).and(Err(error)),
        };
        release(route, Disposal::Keep)?;
        match self {
            Self::None | Self::Watched(_) | Self::InPlace(_) | Self::Preallocated(_) => Ok(()),
            Self::Plain { mut draft, replaces } => {
                if let Some(options) = replaces {
                    draft.supersede_old_set(&options);
                }
                draft.publish(durability).map_err(|cause| Error::file("write", &route.path, cause))
            }
            Self::Remote(file) => file.end(match durability {
                Durability::Synced => Ending::Sync,
                Durability::Cached => Ending::Keep,
            }),
            Self::NewSet { draft, .. } => draft.publish(length, durability),
            Self::Rewritten(mut rewrite) => {
                // A flush can take long, and a new config must not revive a set that has gone.
                rewrite.require_present()?;
                rewrite.set.record_length(length)
            }
        }
    }

    /// Checks that the files are still those that were opened.
    fn check(&self) -> Result<()> {
        match self {
            Self::None | Self::Plain { .. } | Self::Remote(_) => Ok(()),
            Self::Watched(watch) => watch.require_unchanged(),
            Self::InPlace(pin) | Self::Preallocated(pin) => pin.require_present(),
            Self::NewSet { subfiles, .. } => subfiles.require_present(),
            Self::Rewritten(rewrite) => rewrite.require_present(),
        }
    }

    /// Evens out the subfiles of a file that was written, and syncs them if that is asked for.
    /// Returns the file's length, if it was evened out.
    fn flush(&self, route: &Route, durability: Durability) -> Result<u64> {
        let mut bytes = 0;
        if matches!(self, Self::NewSet { .. } | Self::Rewritten(_) | Self::Preallocated(_)) {
            bytes = even_out(route)?;
        }
        if durability == Durability::Synced {
            route.sync()?;
        }
        Ok(bytes)
    }
}
