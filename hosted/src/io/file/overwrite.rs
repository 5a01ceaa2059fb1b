//! The head's part in creating a file [in place](crate::io::Options::in_place): it has its name
//! before its first byte.

use std::fs;
use std::path::Path;

use super::close_action::{CloseAction, Disposal, Rewrite, release_on_error};
use super::opener::Opener;
use super::route::Route;
use crate::io::Options;
use crate::io::draft::Durability;
use crate::io::offload::Catalog;
use crate::io::sets::{self, Length, Set};
use crate::{Error, Result};

impl Opener<'_> {
    /// Empties or makes the plain file `path`, and opens it for writing.
    pub(crate) fn overwrite(&self, options: &Options, path: &Path) -> Result<(Route, CloseAction)> {
        let writing = options.clone().writable(true);
        if Catalog::serving(path, options).is_none() {
            let destination = sets::destination(path)?;
            // Only a draft removes an older set, and checks that a service reaches the file.
            let needs_draft =
                options.offload.is_some() || Set::replaced_at(&destination, options).is_some();
            if !needs_draft {
                fs::File::create(&destination)
                    .map_err(|cause| Error::file("create", path, cause))?;
                return self.open_plain(&writing, path);
            }
        }
        self.close_and_reopen(self.create(options, path)?, &writing)
    }

    /// Puts an empty set in the place of whatever has the name `stub`, and opens it for writing.
    pub(crate) fn overwrite_with_set(
        &self,
        options: &Options,
        stub: &Path,
    ) -> Result<(Route, CloseAction)> {
        let writing = options.clone().writable(true);
        match self.create_set(options, stub)? {
            // Publishing may rename the subfiles, where a rename changes the stub's inode number.
            (route, CloseAction::NewSet { draft, subfiles }) if draft.keeps_its_names() => {
                let set = draft.set.clone();
                let published = draft.publish(Length::Open, Durability::Cached);
                let rewrite = published.and_then(|()| Rewrite::begin(set, subfiles));
                let rewrite = release_on_error(rewrite, &route, Disposal::Keep)?;
                let identity = rewrite.identity();
                Ok((Route { identity, ..route }, CloseAction::Rewritten(rewrite.into())))
            }
            created => self.close_and_reopen(created, &writing),
        }
    }

    /// Gives an empty file that has just been `created` its name, and opens it as any other.
    fn close_and_reopen(
        &self,
        created: (Route, CloseAction),
        options: &Options,
    ) -> Result<(Route, CloseAction)> {
        let (route, close_action) = created;
        close_action.complete(&route, Durability::Cached)?;
        self.open(options, &route.path)
    }
}
