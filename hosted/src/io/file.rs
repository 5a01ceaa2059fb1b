//! A rank's handle on a parallel file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use gabion_core::Rank;
use gabion_core::io::{Fault, FileId, Layout, MAX_FILE_BYTES, Op, Request, SubfileIndex, Target};

use super::client::Piece;
use super::completion::Loan;
use super::draft::{Draft, require_regular};
use super::packet::Label;
use crate::group::Call;
use crate::transport::Buffer;
use crate::{Error, Result, World};

/// A file that all ranks of a world have open. Its concentrator runs on rank 0.
///
/// A failed call leaves the world standing, so the caller may go on or give up. Dropping a file
/// waits for nobody; what was created and not committed then vanishes.
pub struct File {
    id: FileId,
    path: PathBuf,
    layout: Layout,
    /// Subfile `i` belongs to the concentrator on `iocs[i % iocs.len()]`.
    iocs: Vec<Rank>,
    /// On the head, for a file that was created.
    draft: Option<Draft>,
    is_closed: bool,
    world: World,
}

impl File {
    /// Opens an existing file for reading. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if it cannot be opened or is not a regular file.
    pub fn open(world: &World, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::start(world, "open", path, || {
            // Opening a pipe would wait for its writer.
            require_regular(fs::metadata(path)?)?;
            Ok((Arc::new(fs::File::open(path)?), None))
        })
    }

    /// Starts an empty file, which replaces `path` only when it is [committed](Self::commit).
    /// *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if no file can be made there.
    pub fn create(world: &World, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::start(world, "create", path, || {
            Draft::create(path).map(|draft| (draft.file.clone(), Some(draft)))
        })
    }

    /// Starts an empty file in `folder` that never gets a name. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if no file can be made there.
    pub fn scratch(world: &World, folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        Self::start(world, "make a scratch file in", folder, || {
            Ok((Arc::new(tempfile::tempfile_in(folder)?), None))
        })
    }

    fn start(
        world: &World,
        action: &'static str,
        path: &Path,
        open: impl FnOnce() -> io::Result<(Arc<fs::File>, Option<Draft>)>,
    ) -> Result<Self> {
        let (id, mut draft) = (world.io().next_file_id(), None);
        at_head(world, Call::OpenFile, id, || {
            let (file, made) = open()?;
            draft = made;
            Ok(world.io().host(id, vec![Some(file)])?)
        })?
        .map_err(|cause| Error::file(action, path, cause))?;
        let (path, iocs, world) = (path.to_owned(), vec![Rank::HEAD], world.clone());
        Ok(Self { id, path, layout: Layout::PLAIN, iocs, draft, is_closed: false, world })
    }

    /// The path that it was opened with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fills `bytes` from `offset` on. What lies past the end reads as zeros.
    ///
    /// # Errors
    /// If the storage or the world fails.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.read_vectored_at([(offset, bytes)])
    }

    /// As [`read_at`](Self::read_at), for many ranges, which are in flight together.
    ///
    /// # Errors
    /// If the storage or the world fails.
    pub fn read_vectored_at<'a>(
        &self,
        ranges: impl IntoIterator<Item = (u64, &'a mut [u8])>,
    ) -> Result<()> {
        let loans = ranges.into_iter().map(|(offset, bytes)| (offset, Loan::exclusive(bytes)));
        self.transfer("read", loans, |offset, bytes| Op::Read { offset, bytes })
    }

    /// Writes `bytes` from `offset` on. When it returns, every rank can read them.
    ///
    /// # Errors
    /// If the storage or the world fails. Part of the bytes may then have been written.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_vectored_at([(offset, bytes)])
    }

    /// As [`write_at`](Self::write_at), for many ranges. Where they overlap, the later one wins.
    ///
    /// # Errors
    /// If the storage or the world fails. Part of the bytes may then have been written.
    pub fn write_vectored_at<'a>(
        &self,
        ranges: impl IntoIterator<Item = (u64, &'a [u8])>,
    ) -> Result<()> {
        let loans = ranges.into_iter().map(|(offset, bytes)| (offset, Loan::shared(bytes)));
        self.transfer("write", loans, |offset, bytes| Op::Write { offset, bytes })
    }

    /// The length in bytes.
    ///
    /// # Errors
    /// If the storage or the world fails.
    pub fn size(&self) -> Result<u64> {
        self.ask_all("measure", |_| Op::Size)
    }

    /// Cuts the file, or extends it with zeros.
    ///
    /// # Errors
    /// If the storage or the world fails.
    pub fn set_size(&self, bytes: u64) -> Result<()> {
        if bytes > MAX_FILE_BYTES {
            return Err(self.error("resize", Fault::Range));
        }
        self.ask_all("resize", |subfile| Op::Truncate {
            bytes: self.layout.subfile_bytes(subfile, bytes),
        })
        .map(drop)
    }

    /// Puts every answered write, of any rank, on the medium.
    ///
    /// # Errors
    /// If the storage or the world fails.
    pub fn sync(&self) -> Result<()> {
        self.ask_all("sync", |_| Op::Sync).map(drop)
    }

    /// Closes the file, and gives a created one its name. Readers see the old file or the whole new
    /// one, and never a part. *Collective.*
    ///
    /// # Errors
    /// On every rank alike, if the name cannot be given. An older file is then as it was.
    pub fn commit(self) -> Result<()> {
        self.finish(|draft| draft.publish(false))
    }

    /// As [`commit`](Self::commit), and the bytes and the name are on the medium when it returns.
    ///
    /// # Errors
    /// As for `commit`.
    pub fn commit_synced(self) -> Result<()> {
        self.finish(|draft| draft.publish(true))
    }

    /// Closes the file, and discards a created one. *Collective.*
    ///
    /// # Errors
    /// If the world has failed.
    pub fn close(self) -> Result<()> {
        self.finish(|_| Ok(()))
    }

    fn finish(mut self, settle: impl FnOnce(Draft) -> io::Result<()>) -> Result<()> {
        let settled = at_head(&self.world, Call::CloseFile, self.id, || {
            self.draft.take().map_or(Ok(()), settle)
        })?;
        self.is_closed = true;
        settled.map_err(|cause| Error::file("write", &self.path, cause))
    }

    fn piece(&self, subfile: SubfileIndex, op: Op, loan: Loan) -> Piece {
        let request = Request::new(0, Target { file: self.id, subfile }, op);
        let ioc = self.iocs[subfile.0 as usize % self.iocs.len()];
        Piece { ioc, request: request.expect("the range has been checked"), loan }
    }

    fn ask_all(&self, action: &'static str, op: impl Fn(SubfileIndex) -> Op) -> Result<u64> {
        let subfiles = (0..self.layout.subfile_count()).map(SubfileIndex);
        self.run(action, subfiles.map(|subfile| self.piece(subfile, op(subfile), Loan::NONE)))
    }

    fn transfer(
        &self,
        action: &'static str,
        loans: impl Iterator<Item = (u64, Loan)>,
        op: fn(u64, u64) -> Op,
    ) -> Result<()> {
        let mut is_in_range = true;
        let loans = loans.take_while(|(offset, loan)| {
            is_in_range = offset.saturating_add(loan.len() as u64) <= MAX_FILE_BYTES;
            is_in_range
        });
        let extents = loans.flat_map(|(offset, mut loan)| {
            let extents = self.layout.extents(offset..offset + loan.len() as u64);
            extents.map(move |extent| (extent, loan.take(extent.bytes as usize)))
        });
        let pieces = extents.flat_map(|(extent, mut loan)| {
            let is_local =
                self.iocs[extent.subfile.0 as usize % self.iocs.len()] == self.world.rank();
            let piece_bytes = if is_local { extent.bytes } else { self.world.io().piece_bytes() };
            (0..extent.bytes).step_by(piece_bytes as usize).map(move |start| {
                let bytes = piece_bytes.min(extent.bytes - start);
                self.piece(
                    extent.subfile,
                    op(extent.offset + start, bytes),
                    loan.take(bytes as usize),
                )
            })
        });
        self.run(action, pieces)?;
        if is_in_range { Ok(()) } else { Err(self.error(action, Fault::Range)) }
    }

    fn run(&self, action: &'static str, pieces: impl Iterator<Item = Piece>) -> Result<u64> {
        let _span = tracing::info_span!("io", rank = self.world.rank().0, action).entered();
        let outcome = self.world.io().run(self.world.endpoint(), self.layout, pieces)?;
        outcome.map_err(|fault| self.error(action, fault))
    }

    fn error(&self, action: &'static str, fault: Fault) -> Error {
        let cause = match fault {
            Fault::Storage(errno) => io::Error::from_raw_os_error(errno.into()),
            Fault::Range => io::Error::new(io::ErrorKind::InvalidInput, fault),
            _ => io::Error::other(fault),
        };
        Error::file(action, &self.path, cause)
    }
}

/// Runs `step` on the head once every rank has arrived, and gives all ranks its result.
fn at_head(
    world: &World,
    call: Call,
    id: FileId,
    step: impl FnOnce() -> io::Result<()>,
) -> Result<io::Result<()>> {
    let problem = world.combine(call, id.0, &(), |_| {
        Ok(step().err().map(|cause| (cause.raw_os_error(), cause.to_string())))
    })?;
    Ok(problem.map_or(Ok(()), |(errno, message)| {
        Err(errno.map_or_else(|| io::Error::other(message), io::Error::from_raw_os_error))
    }))
}

impl Drop for File {
    fn drop(&mut self) {
        for &ioc in &self.iocs {
            if ioc == self.world.rank() {
                let count = if self.is_closed { self.world.rank_count() } else { 1 };
                self.world.io().concentrator().let_go(self.id, count);
            } else if !self.is_closed {
                self.world.endpoint().send(ioc, Label::Dropped(self.id).on(Buffer::default()));
            }
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("File").field("path", &self.path).finish_non_exhaustive()
    }
}
