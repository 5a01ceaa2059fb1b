//! The names of a set's files: `STUB.subfile_ID_K_of_S` and `STUB.subfile_ID.config`. A subfile's
//! checksum file has its name, and then `.crc32c`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gabion_core::io::SubfileIndex;
use serde::{Deserialize, Serialize};

const MARK: &[u8] = b".subfile_";
const CHECKSUMS_SUFFIX: &str = ".crc32c";

/// Returns the checksum file of the `subfile` at this path.
pub(crate) fn checksums_of(mut subfile: PathBuf) -> PathBuf {
    subfile.as_mut_os_string().push(CHECKSUMS_SUFFIX);
    subfile
}

/// What a set's names have in common. For HDF5 to open it, `id` must be the inode of `stub`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Name {
    pub(crate) stub: OsString,
    pub(crate) id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Member {
    Config,
    /// A subfile of a set that has this many, or the subfile's checksum file.
    Subfile(u32),
}

impl Name {
    pub(crate) fn config(&self) -> OsString {
        self.with(&format!(".subfile_{}.config", self.id))
    }

    pub(crate) fn subfile(&self, index: SubfileIndex, count: u32) -> OsString {
        let width = count.ilog10() as usize + 1;
        self.with(&format!(".subfile_{}_{:0width$}_of_{count}", self.id, index.0 + 1))
    }

    fn with(&self, suffix: &str) -> OsString {
        [&self.stub, OsStr::new(suffix)].into_iter().collect()
    }

    /// Returns the set that a file of this name would belong to.
    pub(crate) fn parse(file: &OsStr) -> Option<(Self, Member)> {
        let bytes = file.as_bytes();
        let at = bytes.windows(MARK.len()).rposition(|window| window == MARK)?;
        let rest = std::str::from_utf8(&bytes[at + MARK.len()..]).ok()?;
        let (id, member) =
            match (rest.strip_suffix(".config"), &rest.split('_').collect::<Vec<_>>()[..]) {
                (Some(id), _) => (id, Member::Config),
                (None, &[id, index, "of", count]) => {
                    let count = count.strip_suffix(CHECKSUMS_SUFFIX).unwrap_or(count);
                    (id, index.parse::<u32>().and(count.parse()).map(Member::Subfile).ok()?)
                }
                _ => return None,
            };
        Some((
            Self { stub: OsStr::from_bytes(&bytes[..at]).to_owned(), id: id.parse().ok()? },
            member,
        ))
    }
}
