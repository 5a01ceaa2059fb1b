//! The head's part in creating a file [in place](super::Options::in_place): it has its name before
//! its first byte.

use std::fs;
use std::path::Path;

use super::Options;
use super::duty::{Duty, Rewrite, release};
use super::offload::Catalog;
use super::opener::Opener;
use super::route::Route;
use super::set::{self, Length, Set};
use crate::{Error, Result};

impl Opener<'_> {
    /// Empties or makes the plain file `path`, and opens it for writing.
    pub(super) fn overwrite(&self, options: &Options, path: &Path) -> Result<(Route, Duty)> {
        let writing = options.clone().writable(true);
        if Catalog::serving(path, options).is_some() {
            return self.close_and_reopen(self.create(options, path)?, &writing);
        }
        let destination = set::destination(path)?;
        if options.offload.is_some() || Set::replaced_at(&destination, options).is_some() {
            // Only a draft takes an older set away, and checks that a service reaches the file.
            return self.close_and_reopen(self.create(options, path)?, &writing);
        }
        fs::File::create(&destination).map_err(|cause| Error::file("create", path, cause))?;
        self.open_plain(&writing, path)
    }

    /// Puts an empty set in the place of whatever has the name `stub`, and opens it for writing.
    pub(super) fn overwrite_with_set(
        &self,
        options: &Options,
        stub: &Path,
    ) -> Result<(Route, Duty)> {
        let writing = options.clone().writable(true);
        match self.create_set(options, stub)? {
            // Publishing may rename the subfiles, where a rename changes the stub's inode number.
            (route, Duty::NewSet { draft, subfiles }) if draft.keeps_its_names() => {
                let set = draft.set.clone();
                let published = draft.publish(Length::Open, false);
                let rewrite = published.and_then(|()| Rewrite::begin(set, subfiles));
                let rewrite = rewrite.inspect_err(|_| drop(release(&route, false)))?;
                let identity = rewrite.identity();
                Ok((Route { identity, ..route }, Duty::Rewritten(rewrite.into())))
            }
            created => self.close_and_reopen(created, &writing),
        }
    }

    /// Gives an empty file that has just been `created` its name, and opens it as any other.
    fn close_and_reopen(&self, created: (Route, Duty), options: &Options) -> Result<(Route, Duty)> {
        let (route, duty) = created;
        duty.fulfil(&route, false)?;
        self.open(options, &route.path)
    }
}
