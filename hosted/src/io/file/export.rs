//! Lets processes that share no world work on one file with direct placement.
//!
//! One of them opens the file, and so does all that rank 0 would. The others only learn where the
//! subfiles are, by whatever means of communication the program has.

use serde::{Deserialize, Serialize};

use super::close_action::CloseAction;
use super::description::Description;
use crate::io::File;
use crate::{Error, Result, World, codec};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What [`File::export`] encodes. It lives no longer than the open file, and is never stored.
#[derive(Serialize, Deserialize)]
struct Export {
    version: String,
    description: Description,
}

impl File {
    /// Describes the file for [`import`](Self::import) in other processes. They must close it
    /// before this one does.
    ///
    /// # Errors
    /// If the file's placement is not [direct](crate::io::Placement::Direct). Also if it is a set
    /// with checksums that is open for writing, since only one process can keep those true.
    pub fn export(&self) -> Result<Vec<u8>> {
        let Some(direct) = &self.route.direct else {
            return Err(Error::usage("only a file with direct placement can be exported"));
        };
        if self.has_checksums() && direct.is_writable() {
            return Err(super::opener::several_writers(self.path()));
        }
        codec::encode(&Export {
            version: VERSION.into(),
            description: Description::of(&self.route),
        })
    }

    /// Opens the file that another process has [exported](Self::export), in a world of one rank.
    ///
    /// # Errors
    /// If `exported` is not from this version of Gabion, or this process cannot see the file.
    pub fn import(world: &World, exported: &[u8]) -> Result<Self> {
        if world.rank_count() > 1 {
            return Err(Error::usage("a file is imported into a world of one rank"));
        }
        let Export { version, description } = codec::decode(exported)?;
        if version != VERSION || !description.is_direct() {
            return Err(Error::Usage(format!("Gabion {VERSION} has not exported this file")));
        }
        Self::start(world, |opener| Ok((description.join(world, opener.id)?, CloseAction::None)))
    }
}
