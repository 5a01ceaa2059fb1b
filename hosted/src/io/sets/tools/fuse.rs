//! Turns a striped set into a plain file.

use std::io;
use std::path::{Path, PathBuf};

use gabion_core::Rank;

use super::Copier;
use super::copy::Source;
use super::remote::at_service;
use crate::io::draft::Durability;
use crate::io::file::close_action::CloseAction;
use crate::io::file::route::Route;
use crate::io::offload::{Call, Catalog, FuseResult};
use crate::io::sets::{self, Members, Set};
use crate::io::storage::path::{folder_of, resolve};
use crate::io::storage::stamp::is_same_name;
use crate::io::watch::FileWatch;
use crate::io::{File, Options, draft};
use crate::{Error, Result};

/// What the head needs to end a `fuse`.
struct Ending {
    set: Set,
    watch: FileWatch,
    removes: bool,
    is_in_place: bool,
}

impl Copier {
    /// Copies the set that `set` names into the plain file `output`, or else over its stub. Returns
    /// that file's path and length. *Collective.*
    ///
    /// # Errors
    /// If a subfile is missing, short or foreign, or changes meanwhile; or if the stub would be
    /// lost and holds other data than the set. Nothing is then written.
    pub fn fuse(&self, set: impl AsRef<Path>, output: Option<&Path>) -> Result<(PathBuf, u64)> {
        self.world.abort_on_error(self.try_fuse(set.as_ref(), output, false))
    }

    /// As [`fuse`](Self::fuse), and removes the set once the fused file is on the medium. If an
    /// earlier call was killed while it removed, this one finishes its work.
    pub fn fuse_and_remove(
        &self,
        set: impl AsRef<Path>,
        output: Option<&Path>,
    ) -> Result<(PathBuf, u64)> {
        self.world.abort_on_error(self.try_fuse(set.as_ref(), output, true))
    }

    fn try_fuse(
        &self,
        path: &Path,
        output: Option<&Path>,
        removes: bool,
    ) -> Result<(PathBuf, u64)> {
        let (world, options) = (&self.world, &self.options);
        let call = Call::Fuse { is_synced: self.is_synced, removes };
        let paths = Vec::from_iter([path].into_iter().chain(output));
        if let Some(FuseResult { output, bytes }) = at_service(world, options, call, &paths)? {
            return Ok((output.into(), bytes));
        }
        if let Some(output) = output
            && Catalog::serving(path, options).is_some()
        {
            return self.fetch(path, output).map(|bytes| (output.to_owned(), bytes));
        }
        let finished = world.broadcast(Rank::HEAD, || finish_earlier_run(path, output))?;
        if let Some(FuseResult { output, bytes }) = finished
            && removes
        {
            return Ok((output.into(), bytes));
        }
        let mut found = None;
        let mut from = File::start(world, |opener| {
            let set = found.insert(Set::locate(path, options)?).clone();
            opener.open_set(&options.clone().writable(false).watch(true), set)
        })?;
        let watch = from.take_watch();
        let output = output.unwrap_or(from.path()).to_owned();
        let is_in_place = world.broadcast(Rank::HEAD, || {
            let set = found.as_ref().expect("the head found the set");
            let is_in_place = is_same_name(&output, &set.stub);
            if is_in_place || (removes && set.has_sole_stub()) {
                require_dispensable_stub(set, &from)?;
            }
            Ok(is_in_place)
        })?;
        let to = File::start(world, |opener| {
            if !is_in_place {
                return opener.create(options, &output);
            }
            let (route, draft) = opener.draft_plain(options, from.path())?;
            Ok((route, CloseAction::Plain { draft, replaces: None }))
        })?;
        let bytes = world.broadcast(Rank::HEAD, || from.size())?;
        let source = Source { file: from, set: found };
        self.transfer(&source, &to, bytes)?;
        source.file.close()?;
        to.finish(|close_action, route| {
            let (set, watch) = source.set.zip(watch).expect("the head found the set");
            self.publish(Ending { set, watch, removes, is_in_place }, close_action, route)
        })?;
        Ok((output, bytes))
    }

    /// Copies a set that only the job's service sees into the ranks' own `output`, and returns its
    /// length.
    fn fetch(&self, path: &Path, output: &Path) -> Result<u64> {
        let source = Source::open(self, path)?;
        let to = self.options.create(&self.world, output)?;
        let bytes = self.world.broadcast(Rank::HEAD, || source.file.size())?;
        self.transfer(&source, &to, bytes)?;
        source.file.close()?;
        self.close_output(to)?;
        Ok(bytes)
    }

    fn publish(&self, ending: Ending, mut close_action: CloseAction, route: &Route) -> Result<()> {
        let Ending { mut set, watch, removes, is_in_place } = ending;
        // The flush can take long, so the last look at the subfiles comes after it.
        let flushed = if removes || self.is_synced { route.sync() } else { Ok(()) };
        if let Err(error) = flushed.and_then(|()| watch.require_unchanged()) {
            return close_action.discard(route).and(Err(error));
        }
        if removes && let CloseAction::Plain { draft, .. } = &mut close_action {
            let home = folder_of(draft.destination());
            let keeps_stub = is_in_place || !set.has_sole_stub();
            let list = if keeps_stub { Members::of } else { Members::with_stub };
            draft.supersede(list(&set, home));
            return close_action.complete(route, Durability::Synced);
        }
        if is_in_place {
            // A relink that was killed is finished first. If the stub changed its inode now, the
            // set's files would have three names.
            set.finish_relink()?;
        }
        close_action.complete(route, Durability::synced_if(self.is_synced))?;
        if is_in_place {
            set.config.is_fused = true;
            // The stub now has another inode.
            set.relink()?;
        }
        Ok(())
    }
}

/// Checks that nothing is lost with the stub of `set`, which is open as `file`.
fn require_dispensable_stub(set: &Set, file: &File) -> Result<()> {
    set.require_own_stub()?;
    let read = |offset, bytes: &mut [u8]| file.read_at(offset, bytes);
    if set.has_bare_stub()? || sets::is_copy(&set.stub, &read, file.size()?)? {
        return Ok(());
    }
    Err(Error::file("replace or remove", &set.stub, io::Error::other(set.describe_conflict())))
}

/// Completes the removal that a killed run began. Returns its output, if that is the one wanted.
fn finish_earlier_run(path: &Path, output: Option<&Path>) -> Result<Option<FuseResult>> {
    let mut destinations = sets::possible_stubs(path);
    destinations.extend(output.and_then(|output| resolve(output).ok()));
    for destination in destinations {
        let recovered = draft::recover(&destination);
        if let Some(published) =
            recovered.map_err(|cause| Error::file("write", &destination, cause))?
            && is_same_name(&published, output.unwrap_or(&destination))
            && Set::behind(&published, &Options::new())?.is_none()
            && Set::locate(path, &Options::new()).is_err()
        {
            let bytes = published.metadata()?.len();
            return Ok(Some(FuseResult { output: published.into(), bytes }));
        }
    }
    Ok(None)
}
