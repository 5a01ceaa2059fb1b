//! Copies between files, inside a concentrator where it serves both.

use std::ops::Range;

use gabion_core::driver::io::Fault;
use gabion_core::io::v2::{Command, Operation};
use gabion_core::io::{Extent, SubfileIndex};

use super::pipeline::{checked_range, slices};
use crate::io::File;
use crate::io::client::completion::{Completion, Loan};
use crate::io::file::route::Route;
use crate::{Error, Result};

/// Bytes that go through the caller are copied this many at a time, so that they stay in the cache.
const BUFFER_BYTES: u64 = 512 << 10;
/// The commands of this many extents are sent together.
const GROUP_COUNT: usize = 1024;

/// Bytes that are contiguous in a subfile of each file.
#[derive(Clone, Copy)]
struct Stretch {
    /// Where the bytes start in the source's logical file.
    logical_offset: u64,
    source: Extent,
    destination: Extent,
}

impl File {
    /// Copies `bytes` from `offset` on to `destination`, from `destination_offset` on. Where one
    /// concentrator or service has both subfiles, no data travels. The rest goes through the
    /// caller.
    ///
    /// # Errors
    /// If the two ranges overlap in one file, or the storage fails. A part may then be copied.
    pub fn copy_to(
        &self,
        offset: u64,
        bytes: u64,
        destination: &Self,
        destination_offset: u64,
    ) -> Result<()> {
        let range = checked_range(&self.route, "copy", offset, bytes)?;
        checked_range(&destination.route, "copy to", destination_offset, bytes)?;
        let identity = self.route.identity;
        let is_same = std::ptr::eq(self, destination)
            || (identity.is_some() && identity == destination.route.identity);
        if is_same && offset.abs_diff(destination_offset) < bytes {
            return Err(self.route.error("copy", Fault::Overlap));
        }
        let mut buffer = Vec::new();
        let mut stretches = self.stretches(range, destination, destination_offset).peekable();
        while stretches.peek().is_some() {
            let is_near = |Stretch { source, destination: to, .. }: &Stretch| {
                self.route.shares_concentrator(source.subfile, &destination.route, to.subfile)
            };
            let (near, mut far): (Vec<_>, Vec<_>) =
                stretches.by_ref().take(GROUP_COUNT).partition(is_near);
            if !self.copy_near(near.iter().copied(), destination, 0)? {
                far.extend(near);
            }
            for Stretch { logical_offset, source, .. } in far {
                for slice in slices(logical_offset..logical_offset + source.bytes, BUFFER_BYTES) {
                    buffer.resize((slice.end - slice.start) as usize, 0);
                    self.read_at(slice.start, &mut buffer)?;
                    destination.write_at(slice.start - offset + destination_offset, &buffer)?;
                }
            }
        }
        Ok(())
    }

    /// Returns whether [`Self::copy_into_new`] spares the bytes a trip to this rank and back.
    pub(crate) fn copies_near(&self, destination: &Self) -> bool {
        let (own, theirs) = (&self.route, &destination.route);
        match (&own.offload, &theirs.offload) {
            (Some(own), Some(theirs)) => own.shares_storage(theirs),
            (None, None) => {
                let hosts = own.hosts();
                hosts.len() == 1 && hosts == theirs.hosts() && hosts[0] != own.world.rank()
            }
            _ => false,
        }
    }

    /// Copies `range` to the same place in a new file, and keeps holes. Returns false if the caller
    /// must do that itself.
    pub(crate) fn copy_into_new(&self, range: Range<u64>, destination: &Self) -> Result<bool> {
        let stretches = self.stretches(range.clone(), destination, range.start);
        self.copy_near(stretches, destination, Command::KEEPS_HOLES)
    }

    fn stretches(
        &self,
        range: Range<u64>,
        destination: &Self,
        destination_offset: u64,
    ) -> impl Iterator<Item = Stretch> + use<> {
        let layouts = [self.layout(), destination.layout()];
        let mut rest = range.clone();
        std::iter::from_fn(move || {
            let bytes = (rest.end - rest.start).min(Command::MAX_LONG_BYTES);
            let mut source = layouts[0].extents(rest.start..rest.start + bytes).next()?;
            let start = rest.start - range.start + destination_offset;
            let destination = layouts[1].extents(start..start + source.bytes).next()?;
            source.bytes = destination.bytes;
            let logical_offset = rest.start;
            rest.start += source.bytes;
            Some(Stretch { logical_offset, source, destination })
        })
    }

    /// Has the concentrators copy `stretches`, which do not overlap. Returns false if a
    /// concentrator believes that they do, because files on two devices have the same inode number.
    fn copy_near(
        &self,
        stretches: impl Iterator<Item = Stretch>,
        destination: &Self,
        flags: u16,
    ) -> Result<bool> {
        let route = &self.route;
        let subrequests = stretches.map(|Stretch { source, destination: to, .. }| {
            let target = route.target(source.subfile);
            let mut command = Command::new(Operation::Copy, target, source.offset, source.bytes);
            command.flags = flags;
            command.destination = destination.route.target(to.subfile);
            command.destination_offset = to.offset;
            route.subrequest(command, Loan::NONE)
        });
        let completion = Completion::new(route.layout);
        match (&route.offload, &destination.route.offload) {
            (Some(own), Some(theirs)) => {
                route.world.check()?;
                own.submit_copies(theirs, &completion, subrequests);
            }
            _ => route.submit(&completion, subrequests)?,
        }
        route.finish(&completion)?;
        match completion.outcome() {
            Ok(_) => Ok(true),
            Err(Fault::Overlap) => Ok(false),
            Err(fault) => Err(self.copy_error(destination, fault)),
        }
    }

    fn copy_error(&self, destination: &Self, fault: Fault) -> Error {
        let cause = self.route.cause(fault);
        let problem = format!("to {:?}: {cause}", destination.path());
        Error::file("copy", self.path(), std::io::Error::new(cause.kind(), problem))
    }
}

impl Route {
    /// Returns whether one concentrator serves both this file's `subfile` and the subfile `theirs`
    /// of `other`.
    fn shares_concentrator(
        &self,
        subfile: SubfileIndex,
        other: &Self,
        theirs: SubfileIndex,
    ) -> bool {
        match (&self.offload, &other.offload) {
            (Some(own), Some(offload)) => own.shares_service(subfile, offload, theirs),
            (None, None) => {
                std::sync::Arc::ptr_eq(self.world.io(), other.world.io())
                    && self.ioc_of(subfile) == other.ioc_of(theirs)
            }
            _ => false,
        }
    }
}
