//! A striped set on disk, in the layout of HDF5's Subfiling driver: a stub, subfiles and a config.

mod check;
mod claim;
mod config;
pub(super) mod hdf5;
mod locate;
mod lookup3;
mod members;
mod mirror;
mod name;
mod replace;
mod stub;
pub(super) mod tools;
mod user_block;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(super) use claim::{Candidate, configs_in, configs_of, has_inode};
pub(super) use config::{Config, Length};
use gabion_core::io::SubfileIndex;
pub(super) use locate::possible_stubs;
pub(super) use members::Members;
pub(super) use name::Name;
use name::checksums_of;
pub(super) use replace::{SetDraft, destination};
pub(super) use stub::{Content, is_bare, is_copy, may_be_bare};

use super::draft::{Durability, FileDraft};
use super::storage::descriptor::SubfilePaths;
use super::storage::path::{folder_of, require_regular, sync_folder};
use super::storage::stamp::{Stamp, is_there};
use crate::{Error, Result};

/// Where a set's files are now, whatever its config says. All paths are absolute.
#[derive(Clone, Debug)]
pub(crate) struct Set {
    /// The path of the stub, which need not exist.
    pub(super) stub: PathBuf,
    pub(super) config: Config,
    name: Name,
    pub(super) config_dir: PathBuf,
    pub(super) subfile_dir: PathBuf,
    /// The name that HDF5 would look for, if the stub exists and that is not the set's name.
    linked_name: Option<Name>,
}

impl Set {
    pub(super) fn indices(&self) -> impl Iterator<Item = SubfileIndex> + use<> {
        (0..self.config.layout.subfile_count()).map(SubfileIndex)
    }

    pub(super) fn config_path(&self) -> PathBuf {
        self.config_dir.join(self.name.config())
    }

    pub(super) fn subfile(&self, index: SubfileIndex) -> PathBuf {
        self.member(|name| self.subfile_as(name, index))
    }

    /// Returns the checksum file of a subfile, whether or not the set has checksums.
    pub(super) fn checksums(&self, index: SubfileIndex) -> PathBuf {
        self.member(|name| checksums_of(self.subfile_as(name, index)))
    }

    /// Returns the path of one of the set's files, which `path_as` makes from a name. A relink that
    /// was killed has given some files their new name already.
    fn member(&self, path_as: impl Fn(&Name) -> PathBuf) -> PathBuf {
        let own = path_as(&self.name);
        if self.linked_name.is_none() || own.exists() {
            return own;
        }
        self.other_name().map(path_as).filter(|linked| linked.exists()).unwrap_or(own)
    }

    pub(super) fn paths(&self, index: SubfileIndex) -> SubfilePaths {
        let checksums = self.config.has_checksums.then(|| self.checksums(index).into());
        SubfilePaths { data: self.subfile(index).into(), checksums }
    }

    pub(super) fn all_paths(&self) -> impl Iterator<Item = SubfilePaths> {
        self.indices().map(|index| self.paths(index))
    }

    /// Returns numbers that tell the set from all others: the device and the inode of its config's
    /// folder, and the number in its names. Rewriting the config changes none of them.
    pub(super) fn identity(&self) -> Option<[u64; 3]> {
        self.config_dir.metadata().ok().map(|folder| [folder.dev(), folder.ino(), self.name.id])
    }

    /// Returns the permission bits of the first subfile, or the usual ones if this rank cannot see
    /// that.
    pub(super) fn subfile_mode(&self) -> u32 {
        self.subfile(SubfileIndex(0)).metadata().map_or(0o666, |found| found.mode())
    }

    /// Returns the name that a relink would give the set, unless another set has it.
    fn other_name(&self) -> Option<&Name> {
        self.linked_name.as_ref().filter(|name| !self.is_taken(name))
    }

    fn is_taken(&self, name: &Name) -> bool {
        is_there(&self.config_dir.join(name.config()))
    }

    pub(super) fn subfiles(&self) -> impl Iterator<Item = PathBuf> {
        self.indices().map(|index| self.subfile(index))
    }

    fn subfile_as(&self, name: &Name, index: SubfileIndex) -> PathBuf {
        self.subfile_dir.join(name.subfile(index, self.config.layout.subfile_count()))
    }

    pub(super) fn is_linked(&self) -> bool {
        self.linked_name.is_none() && self.stub.exists()
    }

    /// Returns the metadata of each subfile, as this rank sees it.
    pub(super) fn survey(&self) -> Vec<io::Result<fs::Metadata>> {
        self.subfiles().map(|path| path.metadata().and_then(require_regular)).collect()
    }

    /// Reads a few logical bytes without a concentrator.
    pub(super) fn peek(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.peek_with(offset, bytes, peek_file)
    }

    fn peek_with(
        &self,
        offset: u64,
        mut bytes: &mut [u8],
        read: impl Fn(&Path, u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let range = offset..offset.saturating_add(bytes.len() as u64);
        for extent in self.config.layout.extents(range) {
            let part =
                bytes.split_off_mut(..extent.bytes as usize).expect("extents cover the range");
            read(&self.subfile(extent.subfile), extent.offset, part)?;
        }
        Ok(())
    }

    /// Returns whether the set holds an HDF5 file.
    pub(super) fn holds_hdf5(&self, logical_bytes: u64) -> bool {
        let read = |offset, bytes: &mut [u8]| self.peek(offset, bytes);
        matches!(hdf5::Superblock::find(&read, logical_bytes), Ok(Some(_)))
    }

    /// Keeps our own line of the config true. A config that HDF5 wrote has none, and is left alone.
    pub(super) fn record_length(&mut self, length: Length) -> Result<()> {
        if self.config.length == Length::Unrecorded {
            return Ok(());
        }
        self.config.length = length;
        self.write_config(&self.name, Durability::synced_if(length == Length::Open))
    }

    /// Says in the config whether the checksum files are true, on the medium.
    pub(super) fn record_checksums(&mut self, has_checksums: bool) -> Result<()> {
        self.backdate_mirror();
        self.config.has_checksums = has_checksums;
        self.write_config(&self.name, Durability::Synced)
    }

    /// Replaces the config in one step, with today's paths and with subfiles under `name`.
    fn write_config(&self, name: &Name, durability: Durability) -> Result<()> {
        let stub = Some(self.stub.clone());
        let subfile_dir = Some(self.subfile_dir.clone());
        let path = self.config_path();
        let text = Config { stub, subfile_dir, ..self.config.clone() }.text(name);
        let written = FileDraft::create(&path).and_then(|draft| {
            (&*draft.file).write_all(&text)?;
            draft.publish(durability)
        });
        written.map_err(|cause| Error::file("write", &path, cause))
    }

    /// Renames the files after the stub, which is made if it is missing.
    pub(super) fn relink(&mut self) -> Result<()> {
        if !self.stub.exists() {
            fs::File::create_new(&self.stub)
                .map_err(|cause| Error::file("create", &self.stub, cause))?;
        }
        let name = name_of(&self.stub).map_err(|cause| Error::file("open", &self.stub, cause))?;
        self.rename_files(name)
    }

    /// Gives all files of the set this `name`. The config goes last, so that a second run finds the
    /// set as the first did.
    fn rename_files(&mut self, name: Name) -> Result<()> {
        let rename = |from: &Path, to: &Path| {
            let renamed = if from == to {
                Ok(())
            } else if is_there(to) {
                Err(io::Error::other(format!("{to:?} is in the way")))
            } else {
                fs::rename(from, to)
            };
            renamed.map_err(|cause| Error::file("rename", from, cause))
        };
        self.write_config(&name, Durability::Synced)?;
        for index in self.indices() {
            let subfile = self.subfile_as(&name, index);
            rename(&self.subfile(index), &subfile)?;
            if self.checksums(index).exists() {
                rename(&self.checksums(index), &checksums_of(subfile))?;
            }
        }
        sync_folder(&self.subfile_dir)
            .map_err(|cause| Error::file("sync", &self.subfile_dir, cause))?;
        rename(&self.config_path(), &self.config_dir.join(name.config()))?;
        (self.name, self.linked_name) = (name, None);
        Ok(())
    }

    /// Completes a relink that was killed, if there was one.
    pub(super) fn finish_relink(&mut self) -> Result<()> {
        let is_mixed =
            self.indices().any(|index| self.subfile(index) != self.subfile_as(&self.name, index));
        if is_mixed { self.relink() } else { Ok(()) }
    }

    /// Returns the variables that HDF5 needs to find the set's files.
    pub(super) fn hdf5_variables(&self) -> Vec<(&'static str, PathBuf)> {
        let folders = [
            ("H5FD_SUBFILING_SUBFILE_PREFIX", &self.subfile_dir),
            ("H5FD_SUBFILING_CONFIG_FILE_PREFIX", &self.config_dir),
        ];
        folders
            .into_iter()
            .filter(|(_, folder)| *folder != folder_of(&self.stub))
            .map(|(name, folder)| (name, folder.clone()))
            .collect()
    }
}

/// Returns the name that the set of `stub` must have.
fn name_of(stub: &Path) -> io::Result<Name> {
    Ok(Name { stub: stub.file_name().unwrap_or_default().to_owned(), id: Stamp::at(stub)?.inode })
}

/// Reads a few bytes of a plain file, with zeros past its end.
pub(super) fn peek_file(path: &Path, offset: u64, bytes: &mut [u8]) -> Result<()> {
    let read = path.metadata().and_then(require_regular).and_then(|metadata| {
        let len = metadata.len().saturating_sub(offset).min(bytes.len() as u64) as usize;
        bytes[len..].fill(0);
        fs::File::open(path)?.read_exact_at(&mut bytes[..len], offset)
    });
    read.map_err(|cause| Error::file("read", path, cause))
}

/// Returns whether the plain file at `path` has an HDF5 superblock.
fn is_hdf5(path: &Path) -> bool {
    let found = |len| hdf5::Superblock::find(&|offset, bytes| peek_file(path, offset, bytes), len);
    path.metadata().is_ok_and(|metadata| matches!(found(metadata.len()), Ok(Some(_))))
}
