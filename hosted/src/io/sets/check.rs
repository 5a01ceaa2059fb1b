//! Whether a set is whole. HDF5 reads a cut subfile as zeros, so every length is checked here.

use std::io;
use std::path::PathBuf;

use gabion_core::io::SubfileIndex;

use super::hdf5::{Reader, Superblock};
use super::name::{Member, Name};
use super::{Length, Set, is_hdf5};
use crate::io::storage::path::entries;
use crate::{Error, Result};

/// An error names this many problems, and counts the rest.
const MAX_NAMED_COUNT: usize = 4;

impl Set {
    /// Checks the set, given each subfile's length. Returns the logical length, and all that is
    /// wrong.
    pub(crate) fn check(
        &self,
        lengths: &[io::Result<u64>],
        read: Reader<'_>,
    ) -> (u64, Vec<String>) {
        let layout = self.config.layout;
        let known = || {
            self.indices()
                .zip(lengths)
                .filter_map(|(index, length)| Some((index, *length.as_ref().ok()?)))
        };
        let seen_bytes = known()
            .filter_map(|(index, bytes)| layout.logical_bytes(index, bytes))
            .max()
            .unwrap_or(0);
        let agrees = |bytes: u64| {
            known().all(|(index, length)| layout.subfile_bytes(index, bytes) == length)
        };
        let mut problems = Vec::new();
        let logical_bytes = match self.config.length {
            Length::Open => seen_bytes,
            Length::Closed(bytes) if agrees(bytes) => bytes,
            // HDF5 may have changed a set of ours, and it keeps only the superblock up to date.
            Length::Closed(bytes) => {
                self.hdf5_length(read, seen_bytes, &mut problems).unwrap_or(bytes)
            }
            Length::Unrecorded => {
                self.hdf5_length(read, seen_bytes, &mut problems).unwrap_or(seen_bytes)
            }
        };
        let subfile_problem = |(index, length): (SubfileIndex, &io::Result<u64>)| {
            let due = layout.subfile_bytes(index, logical_bytes);
            let problem = match *length {
                Err(ref cause) if cause.kind() == io::ErrorKind::NotFound => {
                    "is missing".to_owned()
                }
                Err(ref cause) => format!("cannot be opened: {cause}"),
                Ok(bytes) if bytes > due => {
                    format!("is too long, and so foreign: it has {bytes} bytes, not {due}")
                }
                Ok(bytes) if bytes < due && self.config.length != Length::Open => {
                    format!("is short: it has {bytes} bytes, not {due}")
                }
                Ok(_) => return None,
            };
            Some(format!(
                "subfile {:?} {problem}",
                self.subfile(index).file_name().unwrap_or_default()
            ))
        };
        problems.splice(0..0, self.indices().zip(lengths).filter_map(subfile_problem));
        if lengths.iter().any(Result::is_err) {
            problems.extend(self.foreign_subfiles());
        }
        (logical_bytes, problems)
    }

    /// Checks the set as [`Self::check`] does, by this rank's own look at the files.
    pub(crate) fn check_here(&self) -> (u64, Vec<String>) {
        let lengths: Vec<_> =
            self.survey().into_iter().map(|file| file.map(|file| file.len())).collect();
        self.check(&lengths, &|offset, bytes| self.peek(offset, bytes))
    }

    /// Returns a problem for each checksum file that this rank does not see.
    pub(crate) fn missing_checksums(&self) -> impl Iterator<Item = String> {
        let paths = self.all_paths().filter_map(|paths| paths.checksums).map(PathBuf::from);
        paths.filter(|path| !path.exists()).map(|path| {
            format!("checksum file {:?} is missing", path.file_name().unwrap_or_default())
        })
    }

    pub(crate) fn require_whole(&self, problems: &[String]) -> Result<()> {
        let mut named = problems[..problems.len().min(MAX_NAMED_COUNT)].join("; ");
        if problems.len() > MAX_NAMED_COUNT {
            named += &format!("; and {} more problems", problems.len() - MAX_NAMED_COUNT);
        }
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Error::file("use the set", &self.stub, io::Error::other(named)))
        }
    }

    fn hdf5_length(
        &self,
        read: Reader<'_>,
        seen_bytes: u64,
        problems: &mut Vec<String>,
    ) -> Option<u64> {
        let first = self.subfile(SubfileIndex(0));
        let first = first.file_name().unwrap_or_default();
        // A subfile that cannot be read is reported by its length.
        let Some(superblock) = Superblock::find(read, seen_bytes).ok()? else {
            if is_hdf5(&self.stub) {
                problems.push(format!(
                    "subfile {first:?} is short or foreign: it lacks the stub's HDF5 superblock"
                ));
            }
            return None;
        };
        let layout = [self.config.layout.stripe_bytes(), self.config.layout.subfile_count().into()];
        let noted = superblock.note(read).map(|note| note.layout());
        if superblock.file_bytes.is_none() {
            problems.push(format!("the HDF5 superblock in subfile {first:?} is damaged"));
        } else if let Some([stripe_bytes, count]) = noted
            && [stripe_bytes, count] != layout
        {
            problems.push(format!(
                "subfile {first:?} is foreign to the config: it was written as one of {count}, \
                with stripes of {stripe_bytes} bytes"
            ));
        }
        superblock.file_bytes
    }

    /// Describes the subfiles under this stub's name that no config owns. They may have been meant
    /// for this set.
    fn foreign_subfiles(&self) -> Vec<String> {
        let own = Member::Subfile(self.config.layout.subfile_count());
        let is_foreign = |(name, member): (Name, Member)| {
            let is_ours = name == self.name || Some(&name) == self.linked_name.as_ref();
            let is_unowned =
                if is_ours { member != own } else { !self.config_dir.join(name.config()).exists() };
            name.stub == self.name.stub && member != Member::Config && is_unowned
        };
        let files = entries(&self.subfile_dir).map(|entry| entry.file_name());
        let mut files: Vec<_> =
            files.filter(|file| Name::parse(file).is_some_and(is_foreign)).collect();
        files.sort();
        files
            .iter()
            .map(|file| format!("subfile {file:?} is foreign: it belongs to another set"))
            .collect()
    }
}
