//! Turns a file into a striped set.

use std::path::Path;

use gabion_core::Rank;
use gabion_core::io::Layout;

use super::Copier;
use super::copy::Source;
use super::remote::at_service;
use crate::io::File;
use crate::io::offload::{Call, SplitResult};
use crate::io::sets::hdf5::Superblock;
use crate::io::storage::stamp::is_same_file;
use crate::{Error, Result};

impl Copier {
    /// Copies `file`, which may itself be a set, into a new set at `stub`. Returns its layout and
    /// its length. *Collective.*
    ///
    /// HDF5's Subfiling driver opens the set if the file is an HDF5 file. If that driver once wrote
    /// the file, its note of the layout is brought up to date; no other byte differs.
    ///
    /// # Errors
    /// If a file cannot be used, or `file` changes meanwhile. An older set at `stub` is then as it
    /// was.
    pub fn split(&self, file: impl AsRef<Path>, stub: impl AsRef<Path>) -> Result<(Layout, u64)> {
        self.world.abort_on_error(self.try_split(file.as_ref(), stub.as_ref()))
    }

    fn try_split(&self, file: &Path, stub: &Path) -> Result<(Layout, u64)> {
        let call = Call::Split { is_synced: self.is_synced };
        if let Some(SplitResult { stripe_bytes, subfile_count, bytes }) =
            at_service(&self.world, &self.options, call, &[file, stub])?
        {
            return Ok((
                Layout::new(stripe_bytes, subfile_count).map_err(Error::transport)?,
                bytes,
            ));
        }
        let source = Source::open(self, file)?;
        let from = &source.file;
        if is_same_file(from.path(), stub) {
            return Err(Error::Usage(format!(
                "the stub {stub:?} is the file to split; choose another name"
            )));
        }
        let to = self.options.create_set(&self.world, stub)?;
        let bytes = self.world.broadcast(Rank::HEAD, || from.size())?;
        let layout = to.layout();
        self.transfer(&source, &to, bytes)?;
        if self.world.rank() == Rank::HEAD {
            update_note(from, &to, bytes)?;
        }
        source.file.close()?;
        self.close_output(to)?;
        Ok((layout, bytes))
    }
}

fn update_note(from: &File, to: &File, bytes: u64) -> Result<()> {
    let read = |offset, bytes: &mut [u8]| from.read_at(offset, bytes);
    // An archive can hold an HDF5 file where a user block would end, but is longer than that file.
    let superblock =
        Superblock::find(&read, bytes)?.filter(|superblock| superblock.file_bytes == Some(bytes));
    let note = superblock.and_then(|superblock| superblock.note(&read));
    if let Some(note) = note {
        to.write_at(note.offset, &note.rewritten(to.layout()))?;
    }
    Ok(())
}
