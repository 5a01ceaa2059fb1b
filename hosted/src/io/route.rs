//! Where the bytes of one open file go: it cuts ranges into requests, each for its concentrator.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::io::driver::checksums::{self, PIECE_BYTES};
use gabion_core::io::driver::window::MAX_TRANSFER_BYTES;
use gabion_core::io::v2::{Command, Operation};
use gabion_core::io::{Extent, Fault, FileId, Layout, MAX_FILE_BYTES, SubfileIndex, Target};

use super::client::Piece;
use super::completion::{Completion, Loan};
use super::direct::Direct;
use super::offload::Offload;
use crate::{Error, Result, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Read,
    Write,
}

impl Way {
    pub(super) fn action(self) -> &'static str {
        if self == Self::Read { "read" } else { "write" }
    }
}

pub(super) struct Route {
    pub(super) id: FileId,
    /// A plain file, or a set's stub.
    pub(super) path: PathBuf,
    pub(super) layout: Layout,
    pub(super) has_checksums: bool,
    /// What tells the file from all others, as the head has found it. A file that is being created
    /// has nothing, since no other `File` can have it.
    pub(super) identity: Option<[u64; 3]>,
    /// Subfile `i` belongs to the concentrator on `iocs[i % iocs.len()]`.
    pub(super) iocs: Vec<Rank>,
    /// If there is one, it serves all subfiles, and no rank does.
    pub(super) offload: Option<Offload>,
    /// If there is one, this rank is its own only concentrator.
    pub(super) direct: Option<Direct>,
    pub(super) world: World,
}

impl Route {
    pub(super) fn size(&self) -> Result<u64> {
        self.ask_all("measure", Operation::Size, |_| 0)
    }

    pub(super) fn set_size(&self, bytes: u64) -> Result<()> {
        if bytes > MAX_FILE_BYTES {
            return Err(self.error("resize", Fault::Range));
        }
        let subfile_bytes = |subfile| self.layout.subfile_bytes(subfile, bytes);
        // With checksums, a long cut is made in steps.
        while self.ask_all("resize", Operation::Truncate, subfile_bytes)? > 0 {}
        Ok(())
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.ask_all("sync", Operation::Sync, |_| 0).map(drop)
    }

    pub(super) fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.transfer(Way::Read, std::iter::once((offset, Loan::exclusive(bytes))))
    }

    /// Moves the lent bytes, and ends their loans before it returns.
    pub(super) fn transfer(
        &self,
        way: Way,
        loans: impl Iterator<Item = (u64, Loan)>,
    ) -> Result<()> {
        let mut is_in_range = true;
        let loans = loans.take_while(|&(offset, loan)| {
            is_in_range = fits(offset, loan);
            is_in_range
        });
        self.run(way.action(), loans.flat_map(|(offset, loan)| self.cut(way, offset, loan)))?;
        if is_in_range { Ok(()) } else { Err(self.error(way.action(), Fault::Range)) }
    }

    /// Starts to move the lent bytes. The loan stands until [`Self::finish`], or this call fails.
    pub(super) fn start(
        &self,
        way: Way,
        offset: u64,
        (completion, loan): (Arc<Completion>, Loan),
    ) -> Result<Arc<Completion>> {
        if !fits(offset, loan) {
            return Err(self.error(way.action(), Fault::Range));
        }
        self.submit(&completion, self.cut(way, offset, loan)).map(|()| completion)
    }

    /// Sends `pieces`. Their loans stand until [`Self::finish`], or until this call fails.
    pub(super) fn submit(
        &self,
        completion: &Arc<Completion>,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        match &self.offload {
            Some(offload) => self.world.check().map(|()| offload.submit(completion, pieces)),
            None => self.world.io().start(self.world.endpoint(), completion, pieces),
        }
    }

    /// Waits for what [`Self::submit`] began.
    pub(super) fn finish(&self, completion: &Arc<Completion>) -> Result<()> {
        self.offload.iter().for_each(|offload| offload.finish(completion));
        self.world.io().finish(self.world.endpoint(), completion)
    }

    pub(super) fn cause(&self, fault: Fault) -> io::Error {
        match (fault, &self.offload) {
            (Fault::Checksum(logical_offset), _) => self.mismatch(logical_offset),
            (_, Some(offload)) => offload.cause(fault),
            _ => cause(fault),
        }
    }

    fn mismatch(&self, logical_offset: u64) -> io::Error {
        let (subfile, offset) = self.layout.locate(logical_offset);
        let problem = format!(
            "bytes {offset} to {} of subfile {} of {} do not match their checksum; `gabion verify` \
             lists all damage, and with --renew accepts what another program has written",
            offset + PIECE_BYTES as u64,
            subfile.0 + 1,
            self.layout.subfile_count()
        );
        io::Error::new(io::ErrorKind::InvalidData, problem)
    }

    pub(super) fn error(&self, action: &'static str, fault: Fault) -> Error {
        Error::file(action, &self.path, self.cause(fault))
    }

    /// The ranks of its concentrators, each once.
    pub(super) fn hosts(&self) -> Vec<Rank> {
        let mut hosts = self.iocs.clone();
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }

    pub(super) fn ioc_of(&self, subfile: SubfileIndex) -> Rank {
        let index = (subfile.0 as usize).checked_rem(self.iocs.len());
        index.map_or(self.world.rank(), |index| self.iocs[index])
    }

    pub(super) fn target(&self, subfile: SubfileIndex) -> Target {
        Target { file: self.id, subfile }
    }

    /// A piece without arguments.
    pub(super) fn piece(&self, command: Command, loan: Loan) -> Piece {
        Piece { ioc: self.ioc_of(command.target.subfile), command, loan, arguments: Loan::NONE }
    }

    fn cut(&self, way: Way, offset: u64, mut loan: Loan) -> impl Iterator<Item = Piece> {
        let operation = if way == Way::Read { Operation::Read } else { Operation::Write };
        let extents = self.layout.extents(offset..offset + loan.len() as u64);
        extents.flat_map(move |Extent { subfile, mut offset, bytes, .. }| {
            let mut rest = loan.take(bytes as usize);
            let max_bytes = self.max_transfer_bytes(subfile);
            std::iter::from_fn(move || {
                // A cut within a piece would make two commands read and check it.
                let skew_bytes = if self.has_checksums { offset % PIECE_BYTES as u64 } else { 0 };
                let bytes @ 1.. = (max_bytes - skew_bytes).min(rest.len() as u64) else {
                    return None;
                };
                let mut command = Command::new(operation, self.target(subfile), offset, bytes);
                if self.has_checksums {
                    command.extra.bytes = checksums::list_bytes(offset, bytes) as u32;
                }
                offset += bytes;
                Some(self.piece(command, rest.take(bytes as usize)))
            })
        })
    }

    fn max_transfer_bytes(&self, subfile: SubfileIndex) -> u64 {
        match self.offload {
            Some(_) => MAX_TRANSFER_BYTES,
            None if self.ioc_of(subfile) != self.world.rank() => self.world.io().piece_bytes(),
            None if self.has_checksums => MAX_TRANSFER_BYTES,
            None => MAX_FILE_BYTES,
        }
    }

    /// Gives each subfile a command without a range, but with the offset that `offset_of` gives.
    fn ask_all(
        &self,
        action: &'static str,
        operation: Operation,
        offset_of: impl Fn(SubfileIndex) -> u64,
    ) -> Result<u64> {
        let command =
            |subfile| Command::new(operation, self.target(subfile), offset_of(subfile), 0);
        let subfiles = (0..self.layout.subfile_count()).map(SubfileIndex);
        self.run(action, subfiles.map(|subfile| self.piece(command(subfile), Loan::NONE)))
    }

    fn run(&self, action: &'static str, pieces: impl Iterator<Item = Piece>) -> Result<u64> {
        let _span = tracing::info_span!("io", rank = self.world.rank().0, action).entered();
        let outcome = match &self.offload {
            Some(offload) => self.world.check().map(|()| offload.run(self.layout, pieces)),
            None => self.world.io().run(self.world.endpoint(), self.layout, pieces),
        }?;
        outcome.map_err(|fault| self.error(action, fault))
    }
}

fn fits(offset: u64, loan: Loan) -> bool {
    offset.saturating_add(loan.len() as u64) <= MAX_FILE_BYTES
}

pub(super) fn cause(fault: Fault) -> io::Error {
    match fault {
        Fault::Storage(errno) => io::Error::from_raw_os_error(errno.into()),
        Fault::Range | Fault::Overlap => io::Error::new(io::ErrorKind::InvalidInput, fault),
        _ => io::Error::other(fault),
    }
}
