//! The calls that open or create a file with some [`Options`].

use std::path::Path;

use crate::io::{File, Options};
use crate::{Result, World};

impl Options {
    /// Opens a plain file, or a set by its stub, its config or their folder. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if it cannot be opened, a subfile is missing or has the wrong size, or
    /// the stub holds other data than the set and is not clearly the newer.
    pub fn open(&self, world: &World, path: impl AsRef<Path>) -> Result<File> {
        world.background_writer().wait_for_name(path.as_ref());
        File::start(world, |opener| opener.open(self, path.as_ref()))
    }

    /// Starts an empty plain file, which replaces `path` only when it is closed. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if no file can be made there.
    pub fn create(&self, world: &World, path: impl AsRef<Path>) -> Result<File> {
        let path = path.as_ref();
        world.background_writer().wait_for_name(path);
        if self.is_in_place {
            File::start(world, |opener| opener.overwrite(self, path))
        } else {
            File::start(world, |opener| opener.create(self, path))
        }
    }

    /// Starts an empty striped set, which replaces `stub` only when it is closed. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if an option is out of range or a file cannot be made.
    pub fn create_set(&self, world: &World, stub: impl AsRef<Path>) -> Result<File> {
        let stub = stub.as_ref();
        world.background_writer().wait_for_name(stub);
        if self.is_in_place {
            File::start(world, |opener| opener.overwrite_with_set(self, stub))
        } else {
            File::start(world, |opener| opener.create_set(self, stub))
        }
    }
}
