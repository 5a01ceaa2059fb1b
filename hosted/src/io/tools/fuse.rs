//! Turns a striped set into a plain file.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gabion_core::Rank;

use super::Copier;
use super::copy::data_ranges;
use super::stub;
use crate::io::File;
use crate::io::draft::{is_same_file, resolve};
use crate::io::opener::Duty;
use crate::io::route::Route;
use crate::io::set::{self, Set};
use crate::{Error, Result};

/// What changes when a file does.
type Stamp = Option<(u64, u64, [i64; 4])>;

fn stamps(set: &Set) -> Vec<Stamp> {
    let stamp = |file: Metadata| {
        (file.ino(), file.len(), [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()])
    };
    set.survey().into_iter().map(|file| file.ok().map(stamp)).collect()
}

/// The set as the head found it, before a byte was read.
struct Source {
    set: Set,
    stamps: Vec<Stamp>,
}

impl Source {
    fn require_unchanged(&self) -> Result<()> {
        let changed = self
            .set
            .indices()
            .zip(stamps(&self.set))
            .find(|(index, now)| *now != self.stamps[index.0 as usize]);
        changed.map_or(Ok(()), |(index, _)| {
            Err(Error::file(
                "fuse",
                &self.set.subfile(index),
                io::Error::other("it changed while it was being read"),
            ))
        })
    }
}

impl Copier {
    /// Copies the set that `set` names into the plain file `output`, or else over its stub. Returns
    /// that file's path and length. *Collective.*
    ///
    /// # Errors
    /// If a subfile is missing, short or foreign, or changes meanwhile; or if the stub would be lost
    /// and holds other data than the set. Nothing is then written.
    pub fn fuse(&self, set: impl AsRef<Path>, output: Option<&Path>) -> Result<(PathBuf, u64)> {
        self.try_fuse(set.as_ref(), output, false).inspect_err(|error| self.world.abort(error))
    }

    /// As [`fuse`](Self::fuse), and removes the set once the fused file is on the medium. If an
    /// earlier call was killed while it removed, this one finishes its work.
    pub fn fuse_and_remove(
        &self,
        set: impl AsRef<Path>,
        output: Option<&Path>,
    ) -> Result<(PathBuf, u64)> {
        self.try_fuse(set.as_ref(), output, true).inspect_err(|error| self.world.abort(error))
    }

    fn try_fuse(
        &self,
        path: &Path,
        output: Option<&Path>,
        removes: bool,
    ) -> Result<(PathBuf, u64)> {
        let (world, options) = (&self.world, &self.options);
        let finished = world.broadcast(Rank::HEAD, || finish_earlier_run(path, output))?;
        if let Some((output, bytes)) = finished {
            return Ok((output.into(), bytes));
        }
        let mut source = None;
        let from = File::start(world, |opener| {
            let set = Set::locate(path, options)?;
            source = Some(Source { stamps: stamps(&set), set: set.clone() });
            opener.open_set(&options.clone().writable(false), set)
        })?;
        let output = output.unwrap_or(from.path()).to_owned();
        let is_in_place = is_same_file(&output, from.path())
            || resolve(&output).is_ok_and(|output| output == from.path());
        if is_in_place || removes {
            world.broadcast(Rank::HEAD, || stub::require_dispensable(&from))?;
        }
        let to = File::start(world, |opener| match is_in_place {
            true => opener.create_in_place_of(options, from.path(), None),
            false => opener.create(options, &output),
        })?;
        let bytes = world.broadcast(Rank::HEAD, || from.size())?;
        self.copy(&from, &to, bytes, || {
            let set = source.iter().map(|source| &source.set);
            set.flat_map(|set| {
                set.indices().flat_map(|i| data_ranges(&set.subfile(i), from.layout(), i))
            })
            .collect()
        })?;
        from.close()?;
        to.finish(|duty, route| {
            self.publish(
                source.expect("the head found the set"),
                duty,
                route,
                (removes, is_in_place),
            )
        })?;
        Ok((output, bytes))
    }

    fn publish(
        &self,
        mut source: Source,
        duty: Duty,
        route: &Route,
        (removes, is_in_place): (bool, bool),
    ) -> Result<()> {
        // The flush can take long, so the last look at the subfiles comes after it.
        let ready =
            if removes { route.sync() } else { Ok(()) }.and_then(|()| source.require_unchanged());
        let inode = match (ready, &duty) {
            (Ok(()), Duty::Plain(draft, _)) => draft.file.metadata()?.ino(),
            (ready, _) => return duty.discard(route).and(ready),
        };
        if removes {
            return source.set.retire((&route.path, inode), || duty.fulfil(route, true));
        }
        if is_in_place {
            // Should the stub change its inode under a half-relinked set, three names would be in play.
            source.set.finish_relink()?;
        }
        duty.fulfil(route, self.is_synced)?;
        // The stub now has another inode.
        if is_in_place { source.set.relink() } else { Ok(()) }
    }
}

/// Completes the removal that a killed run began. Returns its output, if that is the one wanted.
fn finish_earlier_run(
    path: &Path,
    output: Option<&Path>,
) -> Result<Option<(std::ffi::OsString, u64)>> {
    for stub in set::possible_stubs(path) {
        if let Some(witness) = set::recover(&stub)?
            && is_same_file(&witness, output.unwrap_or(&stub))
            && Set::behind(&witness, &crate::io::Options::new())?.is_none()
        {
            let bytes = witness.metadata()?.len();
            return Ok(Some((witness.into(), bytes)));
        }
    }
    Ok(None)
}
