//! Reads ascending ranges of a subfile through one buffer, and checks what it reads.

use core::ops::Range;

use gabion_core::driver::io::Fault;
use gabion_core::driver::io::checksums::{PIECE_BYTES, piece_start};

use super::files::{Files, Subfile};

pub(super) struct Reader<'a, F> {
    subfile: &'a Subfile<'a, F>,
    /// The buffer holds a whole number of pieces, and no more than one transfer.
    buffer: &'a mut [u8],
    /// The range of the subfile that the buffer holds.
    held: Range<u64>,
}

impl<'a, F: Files> Reader<'a, F> {
    pub(super) fn new(subfile: &'a Subfile<'a, F>, buffer: &'a mut [u8]) -> Self {
        Self { subfile, buffer, held: 0..0 }
    }

    /// Returns the first bytes of `range`, which must not be empty. Their number is a multiple of
    /// `unit_bytes`, as the range's length must be. Reading ahead stops at `wanted_end`.
    pub(super) async fn read(
        &mut self,
        range: Range<u64>,
        unit_bytes: u64,
        wanted_end: u64,
    ) -> Result<&[u8], Fault> {
        if range.start < self.held.start || range.start + unit_bytes > self.held.end {
            self.load(piece_start(range.start), wanted_end).await?;
        }
        let bytes = self.held.end.min(range.end) - range.start;
        let start = (range.start - self.held.start) as usize;
        Ok(&self.buffer[start..][..(bytes - bytes % unit_bytes) as usize])
    }

    async fn load(&mut self, start: u64, wanted_end: u64) -> Result<(), Fault> {
        self.subfile.files.pause(0).await;
        let wanted_bytes = wanted_end.next_multiple_of(PIECE_BYTES as u64) - start;
        let len = wanted_bytes.min(self.buffer.len() as u64) as usize;
        let data = &mut self.buffer[..len];
        self.subfile.read_unchecked(start, data).await.map_err(|(_, fault)| fault)?;
        self.subfile.check_read(start, data, &mut []).await?;
        self.held = start..start + len as u64;
        Ok(())
    }
}
