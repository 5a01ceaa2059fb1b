//! Where the bytes of one open file go: it cuts ranges into requests, each for its concentrator.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::io::{Fault, FileId, Layout, MAX_FILE_BYTES, Op, Request, SubfileIndex, Target};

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
        self.ask_all("measure", |_| Op::Size)
    }

    pub(super) fn set_size(&self, bytes: u64) -> Result<()> {
        if bytes > MAX_FILE_BYTES {
            return Err(self.error("resize", Fault::Range));
        }
        self.ask_all("resize", |subfile| Op::Truncate {
            bytes: self.layout.subfile_bytes(subfile, bytes),
        })
        .map(drop)
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.ask_all("sync", |_| Op::Sync).map(drop)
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
        let pieces = self.cut(way, offset, loan);
        match &self.offload {
            Some(offload) => self.world.check().map(|()| offload.submit(&completion, pieces)),
            None => self.world.io().start(self.world.endpoint(), &completion, pieces),
        }
        .map(|()| completion)
    }

    /// Waits for what [`Self::start`] began.
    pub(super) fn finish(&self, completion: &Arc<Completion>) -> Result<()> {
        self.offload.iter().for_each(|offload| offload.finish(completion));
        self.world.io().finish(self.world.endpoint(), completion)
    }

    pub(super) fn cause(&self, fault: Fault) -> io::Error {
        self.offload.as_ref().map_or_else(|| cause(fault), |offload| offload.cause(fault))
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

    fn piece(&self, subfile: SubfileIndex, op: Op, loan: Loan) -> Piece {
        let request = Request::new(0, Target { file: self.id, subfile }, op);
        Piece {
            ioc: self.ioc_of(subfile),
            request: request.expect("the range has been checked"),
            loan,
        }
    }

    fn cut(&self, way: Way, offset: u64, mut loan: Loan) -> impl Iterator<Item = Piece> {
        self.layout.extents(offset..offset + loan.len() as u64).flat_map(move |extent| {
            let mut loan = loan.take(extent.bytes as usize);
            let is_local = self.ioc_of(extent.subfile) == self.world.rank();
            let piece_bytes = match self.offload {
                Some(_) => Offload::PIECE_BYTES,
                None if is_local => extent.bytes,
                None => self.world.io().piece_bytes(),
            };
            (0..extent.bytes).step_by(piece_bytes as usize).map(move |start| {
                let (offset, bytes) =
                    (extent.offset + start, piece_bytes.min(extent.bytes - start));
                let op = if way == Way::Read {
                    Op::Read { offset, bytes }
                } else {
                    Op::Write { offset, bytes }
                };
                self.piece(extent.subfile, op, loan.take(bytes as usize))
            })
        })
    }

    fn ask_all(&self, action: &'static str, op: impl Fn(SubfileIndex) -> Op) -> Result<u64> {
        let subfiles = (0..self.layout.subfile_count()).map(SubfileIndex);
        self.run(action, subfiles.map(|subfile| self.piece(subfile, op(subfile), Loan::NONE)))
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
        Fault::Range => io::Error::new(io::ErrorKind::InvalidInput, fault),
        _ => io::Error::other(fault),
    }
}
