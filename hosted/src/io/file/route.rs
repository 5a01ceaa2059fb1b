//! Where the bytes of one open file go: it cuts ranges into requests, each for its concentrator.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::driver::io::checksums::{self, PIECE_BYTES};
use gabion_core::driver::io::window::MAX_TRANSFER_BYTES;
use gabion_core::driver::io::{Fault, FileId, Target};
use gabion_core::io::v2::{Command, Operation};
use gabion_core::io::{Extent, Layout, MAX_FILE_BYTES, SubfileIndex};

use super::direct::Direct;
use crate::io::client::completion::{Completion, Loan};
use crate::io::client::subrequest::Subrequest;
use crate::io::offload::Offload;
use crate::io::storage::calls::error_of;
use crate::{Error, Result, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    pub(crate) fn action(self) -> &'static str {
        if self == Self::Read { "read" } else { "write" }
    }
}

pub(crate) struct Route {
    pub(crate) id: FileId,
    /// The path of a plain file, or of a set's stub.
    pub(crate) path: PathBuf,
    pub(crate) layout: Layout,
    pub(crate) has_checksums: bool,
    /// Numbers that tell the file from all others, as the head has found them. A file that is being
    /// created has none, since no other `File` can have it open.
    pub(crate) identity: Option<[u64; 3]>,
    /// Subfile `i` belongs to the concentrator on `iocs[i % iocs.len()]`.
    pub(crate) iocs: Vec<Rank>,
    /// The offload service, if one serves all subfiles in place of any rank.
    pub(crate) offload: Option<Offload>,
    /// Where the subfiles are, if this rank serves its own requests.
    pub(crate) direct: Option<Direct>,
    pub(crate) world: World,
}

impl Route {
    pub(crate) fn size(&self) -> Result<u64> {
        self.ask_all("measure", Operation::Size, |_| 0)
    }

    pub(crate) fn set_size(&self, bytes: u64) -> Result<()> {
        if bytes > MAX_FILE_BYTES {
            return Err(self.error("resize", Fault::Range));
        }
        let subfile_bytes = |subfile| self.layout.subfile_bytes(subfile, bytes);
        // With checksums, a long cut is made in steps.
        while self.ask_all("resize", Operation::Truncate, subfile_bytes)? > 0 {}
        Ok(())
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.ask_all("sync", Operation::Sync, |_| 0).map(drop)
    }

    pub(crate) fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.transfer(Direction::Read, std::iter::once((offset, Loan::exclusive(bytes))))
    }

    /// Moves the lent bytes, and ends their loans before it returns.
    pub(crate) fn transfer(
        &self,
        direction: Direction,
        loans: impl Iterator<Item = (u64, Loan)>,
    ) -> Result<()> {
        let mut is_in_range = true;
        let loans = loans.take_while(|&(offset, loan)| {
            is_in_range = fits(offset, loan);
            is_in_range
        });
        self.run(
            direction.action(),
            loans.flat_map(|(offset, loan)| self.cut(direction, offset, loan)),
        )?;
        if is_in_range { Ok(()) } else { Err(self.error(direction.action(), Fault::Range)) }
    }

    /// Starts to move the lent bytes. The loan stands until [`Self::finish`], or this call fails.
    pub(crate) fn start(
        &self,
        direction: Direction,
        offset: u64,
        completion: &Arc<Completion>,
        loan: Loan,
    ) -> Result<()> {
        if !fits(offset, loan) {
            return Err(self.error(direction.action(), Fault::Range));
        }
        self.submit(completion, self.cut(direction, offset, loan))
    }

    /// Sends `subrequests`. Their loans stand until [`Self::finish`], or until this call fails.
    pub(crate) fn submit(
        &self,
        completion: &Arc<Completion>,
        subrequests: impl Iterator<Item = Subrequest>,
    ) -> Result<()> {
        match &self.offload {
            Some(offload) => {
                self.world.check()?;
                offload.submit(completion, subrequests);
                Ok(())
            }
            None => self.world.io().start(self.world.endpoint(), completion, subrequests),
        }
    }

    /// Waits for what [`Self::submit`] began.
    pub(crate) fn finish(&self, completion: &Arc<Completion>) -> Result<()> {
        if let Some(offload) = &self.offload {
            offload.finish(completion);
        }
        self.world.io().finish(self.world.endpoint(), completion)
    }

    pub(crate) fn cause(&self, fault: Fault) -> io::Error {
        match (fault, &self.offload) {
            (Fault::Checksum(logical_offset), _) => self.mismatch(logical_offset),
            (_, Some(offload)) => offload.cause(fault),
            _ => error_of(fault),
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

    pub(crate) fn error(&self, action: &'static str, fault: Fault) -> Error {
        Error::file(action, &self.path, self.cause(fault))
    }

    /// Returns the ranks of the file's concentrators, each once.
    pub(crate) fn hosts(&self) -> Vec<Rank> {
        let mut hosts = self.iocs.clone();
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }

    pub(crate) fn ioc_of(&self, subfile: SubfileIndex) -> Rank {
        let index = (subfile.0 as usize).checked_rem(self.iocs.len());
        index.map_or(self.world.rank(), |index| self.iocs[index])
    }

    pub(crate) fn target(&self, subfile: SubfileIndex) -> Target {
        Target { file: self.id, subfile }
    }

    /// Creates a subrequest without arguments.
    pub(crate) fn subrequest(&self, command: Command, loan: Loan) -> Subrequest {
        Subrequest {
            ioc: self.ioc_of(command.target.subfile),
            command,
            loan,
            arguments: Loan::NONE,
        }
    }

    fn cut(
        &self,
        direction: Direction,
        offset: u64,
        mut loan: Loan,
    ) -> impl Iterator<Item = Subrequest> {
        let operation =
            if direction == Direction::Read { Operation::Read } else { Operation::Write };
        let extents = self.layout.extents(offset..offset + loan.len() as u64);
        extents.flat_map(move |Extent { subfile, mut offset, bytes, .. }| {
            let mut rest = loan.take(bytes as usize);
            let max_bytes = self.max_transfer_bytes(subfile);
            std::iter::from_fn(move || {
                // A cut within a checksummed piece would make two commands read and check it.
                let room_bytes = if self.has_checksums {
                    checksums::bytes_to_piece_end(offset, max_bytes)
                } else {
                    max_bytes
                };
                let bytes = room_bytes.min(rest.len() as u64);
                if bytes == 0 {
                    return None;
                }
                let mut command = Command::new(operation, self.target(subfile), offset, bytes);
                if self.has_checksums {
                    command.extra.bytes = checksums::list_bytes(offset, bytes) as u32;
                }
                offset += bytes;
                Some(self.subrequest(command, rest.take(bytes as usize)))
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
        self.run(action, subfiles.map(|subfile| self.subrequest(command(subfile), Loan::NONE)))
    }

    fn run(
        &self,
        action: &'static str,
        subrequests: impl Iterator<Item = Subrequest>,
    ) -> Result<u64> {
        let _span = tracing::info_span!("io", rank = self.world.rank().0, action).entered();
        let outcome = match &self.offload {
            Some(offload) => {
                self.world.check()?;
                offload.run(self.layout, subrequests)
            }
            None => self.world.io().run(self.world.endpoint(), self.layout, subrequests)?,
        };
        outcome.map_err(|fault| self.error(action, fault))
    }
}

fn fits(offset: u64, loan: Loan) -> bool {
    offset.saturating_add(loan.len() as u64) <= MAX_FILE_BYTES
}
