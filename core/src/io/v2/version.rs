//! Which version of the wire two ends speak.

use crate::io::offload::Outage;

/// The versions that one end speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    /// The oldest version.
    pub oldest: u32,
    /// The newest version.
    pub newest: u32,
}

impl Versions {
    /// The versions that this build's service speaks.
    pub const SERVED: Self = Self { oldest: 2, newest: 2 };

    /// Returns the newest version that both ends speak.
    ///
    /// # Errors
    /// If they share none. The error has the two versions that are closest to each other.
    pub fn agree(self, theirs: Self) -> Result<u32, Outage> {
        if theirs.oldest > self.newest {
            Err(Outage::Version { theirs: theirs.oldest, ours: self.newest })
        } else if theirs.newest < self.oldest {
            Err(Outage::Version { theirs: theirs.newest, ours: self.oldest })
        } else {
            Ok(self.newest.min(theirs.newest))
        }
    }
}
