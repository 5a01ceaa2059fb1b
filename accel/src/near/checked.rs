//! Reads, writes and truncations that keep a subfile's checksums true.
//!
//! A transfer may come with a *checksum list*: the CRC-32C of its bytes in each piece that it
//! touches. The client makes the list of a write, and checks the list of a read, so whole pieces
//! are guarded from end to end. Only the concentrator sees the rest of a piece that a transfer
//! touches in part, so it checks that piece itself. Without a list, the concentrator checks every
//! piece.

use core::ops::Range;

use gabion_core::driver::io::Fault;
use gabion_core::driver::io::checksums::{
    self, ENTRY_BYTES, Entry, PIECE_BYTES, SUM_BYTES, entry_offset, piece_start,
};
use gabion_core::driver::io::window::MAX_TRANSFER_BYTES;

use super::files::{FileIndex, Files, Subfile, read_all, write_all};
use crate::Kernels;
use crate::kernels::crc::{crc32c, piece_crcs};

/// The most pieces that one transfer touches.
const MAX_PIECE_COUNT: usize = MAX_TRANSFER_BYTES as usize / PIECE_BYTES + 1;

/// One command truncates the checksums of at most this many bytes, so that it holds no worker for
/// long.
const MAX_CUT_BYTES: u64 = 1 << 30;

/// Gives `take` the index and the CRC-32C of each piece's part of `data`, which lies at `offset`.
#[inline]
fn for_each_crc(offset: u64, data: &[u8], mut take: impl FnMut(usize, u32)) {
    let kernels = Kernels::best();
    let [head, whole, tail] = checksums::split(offset, data.len()).map(|part| &data[part]);
    let first_whole = usize::from(!head.is_empty());
    if !head.is_empty() {
        take(0, crc32c(kernels, 0, head));
    }
    piece_crcs(kernels, whole.as_chunks().0, |index, crc| take(first_whole + index, crc));
    if !tail.is_empty() {
        take(first_whole + whole.len() / PIECE_BYTES, crc32c(kernels, 0, tail));
    }
}

/// Fills the checksum `list` for a write of `data` at `offset`.
pub fn fill_list(offset: u64, data: &[u8], list: &mut [u8]) {
    let sums = list.as_chunks_mut::<SUM_BYTES>().0;
    for_each_crc(offset, data, |index, crc| sums[index] = crc.to_le_bytes());
}

/// Checks the `data` that was read at `offset` against its `list`.
///
/// # Errors
/// The first piece that differs.
pub fn check_list(offset: u64, data: &[u8], list: &[u8]) -> Result<(), Fault> {
    let sums = list.as_chunks::<SUM_BYTES>().0;
    let mut outcome = Ok(());
    for_each_crc(offset, data, |index, crc| {
        if sums[index] != crc.to_le_bytes() && outcome.is_ok() {
            outcome = Err(Fault::Checksum(piece_start(offset) + (index * PIECE_BYTES) as u64));
        }
    });
    outcome
}

/// The entries of some consecutive pieces, as they are stored.
pub(super) struct Entries {
    /// Where the first piece starts.
    start: u64,
    count: usize,
    stored: [[u8; ENTRY_BYTES]; MAX_PIECE_COUNT],
}

impl Entries {
    pub(super) fn get(&self, index: usize) -> Entry {
        Entry::decode(self.stored[index])
    }

    pub(super) fn set(&mut self, index: usize, entry: Entry) {
        self.stored[index] = entry.encode();
    }

    fn piece_offset(&self, index: usize) -> u64 {
        self.start + (index * PIECE_BYTES) as u64
    }

    /// Returns the bytes of piece `index` that `len` bytes from `offset` on cover, counted in the
    /// piece and counted in those bytes.
    fn overlap(&self, index: usize, offset: u64, len: usize) -> (Range<usize>, Range<usize>) {
        let piece = self.piece_offset(index);
        let start = piece.max(offset);
        let end = (piece + PIECE_BYTES as u64).min(offset + len as u64);
        let from = |origin: u64| (start - origin) as usize..(end - origin) as usize;
        (from(piece), from(offset))
    }

    /// Drops each entry's old checksum, once the write is done.
    fn settle(&mut self) {
        for index in 0..self.count {
            self.set(index, Entry::settled(self.get(index).after));
        }
    }
}

fn crc_of(bytes: &[u8]) -> u32 {
    crc32c(Kernels::best(), 0, bytes)
}

impl<F: Files> Subfile<'_, F> {
    /// Checks `data`, which has just been read at `offset` and is no longer than one transfer. If
    /// `list` is not empty, this fills it instead, and the client checks the data against it.
    pub async fn check_read(&self, offset: u64, data: &[u8], list: &mut [u8]) -> Result<(), Fault> {
        let Some(file) = self.checksums else { return Ok(()) };
        let entries = self.load_entries(file, offset, data.len()).await?;
        let mut expected = [[0; SUM_BYTES]; MAX_PIECE_COUNT];
        let mut piece = None;
        for (index, sum) in expected[..entries.count].iter_mut().enumerate() {
            let (in_piece, _) = entries.overlap(index, offset, data.len());
            let entry = entries.get(index);
            let crc = if in_piece.len() == PIECE_BYTES && entry.before == entry.after {
                entry.after
            } else {
                let piece = piece.get_or_insert([0; PIECE_BYTES]);
                self.load_checked_piece(&entries, index, piece).await?;
                crc_of(&piece[in_piece])
            };
            *sum = crc.to_le_bytes();
        }
        let expected = expected[..entries.count].as_flattened();
        if list.is_empty() {
            return check_list(offset, data, expected);
        }
        list.copy_from_slice(expected);
        Ok(())
    }

    /// Writes `data` at `offset`, and the checksums of the client's `list`, if that is not empty.
    /// With checksums, it has at most the bytes of one transfer. An error comes with the bytes
    /// that were written before it.
    pub async fn write(&self, offset: u64, data: &[u8], list: &[u8]) -> Result<(), (u64, Fault)> {
        let Some(file) = self.checksums else {
            return write_all(self.files, self.data, offset, data).await;
        };
        let unwritten = |fault| (0, fault);
        let mut entries = self.announce_write(file, offset, data, list).await.map_err(unwritten)?;
        if let Err((done_bytes, fault)) = write_all(self.files, self.data, offset, data).await {
            if done_bytes > 0 {
                // If this repair fails too, the write's own error is the one to report.
                let _ = self.accept_torn_piece(file, offset + done_bytes - 1).await;
            }
            return Err((done_bytes, fault));
        }
        entries.settle();
        self.store_entries(file, &entries).await.map_err(unwritten)
    }

    /// Sets the subfile's length, or takes one step of a long truncation. Returns the number of
    /// bytes that are still to be cut off.
    pub async fn truncate(&self, bytes: u64) -> Result<u64, Fault> {
        let file = match self.checksums {
            Some(file) if bytes < self.size().await? => file,
            _ => {
                self.files.truncate(self.data, bytes).await?;
                return Ok(0);
            }
        };
        let end = checksums::covered_bytes(self.files.size(file).await?);
        let step_bytes = bytes.max(end.saturating_sub(MAX_CUT_BYTES));
        self.cut(file, step_bytes, end).await?;
        Ok(step_bytes - bytes)
    }

    /// Cuts the subfile to `bytes`. Its checksum `file` has entries up to `end`.
    async fn cut(&self, file: FileIndex, bytes: u64, end: u64) -> Result<(), Fault> {
        for start in (piece_start(bytes)..end).step_by(MAX_TRANSFER_BYTES as usize) {
            let len = (end - start).min(MAX_TRANSFER_BYTES) as usize;
            self.announce_cut(file, start, len, bytes).await?;
        }
        self.files.truncate(self.data, bytes).await?;
        if bytes >= end {
            return Ok(());
        }
        let padded_bytes = bytes.next_multiple_of(PIECE_BYTES as u64);
        if padded_bytes > bytes {
            let mut last = self.load_entries(file, bytes, 1).await?;
            last.settle();
            self.store_entries(file, &last).await?;
        }
        self.files.truncate(file, entry_offset(padded_bytes)).await
    }

    /// Stores entries that accept each piece as it is, and as the write of `data` leaves it.
    async fn announce_write(
        &self,
        file: FileIndex,
        offset: u64,
        data: &[u8],
        list: &[u8],
    ) -> Result<Entries, Fault> {
        let mut entries = self.load_entries(file, offset, data.len()).await?;
        let mut own_list = [0; MAX_PIECE_COUNT * SUM_BYTES];
        let list = if list.is_empty() {
            fill_list(offset, data, &mut own_list);
            &own_list[..entries.count * SUM_BYTES]
        } else {
            list
        };
        let mut piece = None;
        for (index, &sum) in list.as_chunks().0.iter().enumerate() {
            let (in_piece, in_data) = entries.overlap(index, offset, data.len());
            let sum = u32::from_le_bytes(sum);
            if in_piece.len() == PIECE_BYTES {
                let before = self.current_crc(&entries, index).await?;
                entries.set(index, Entry { before, after: sum });
                continue;
            }
            if crc_of(&data[in_data.clone()]) != sum {
                return Err(Fault::Checksum(entries.piece_offset(index)));
            }
            let piece = piece.get_or_insert([0; PIECE_BYTES]);
            let before = self.load_checked_piece(&entries, index, piece).await?;
            piece[in_piece].copy_from_slice(&data[in_data]);
            entries.set(index, Entry { before, after: crc_of(piece) });
        }
        self.store_entries(file, &entries).await?;
        Ok(entries)
    }

    /// Stores entries that accept each piece of `len` bytes from `start` on as it is, and as a cut
    /// to `kept_bytes` leaves it.
    async fn announce_cut(
        &self,
        file: FileIndex,
        start: u64,
        len: usize,
        kept_bytes: u64,
    ) -> Result<(), Fault> {
        let mut entries = self.load_entries(file, start, len).await?;
        if (0..entries.count).all(|index| entries.get(index) == Entry::ZEROS) {
            return Ok(());
        }
        for index in 0..entries.count {
            let kept_len = kept_bytes.saturating_sub(entries.piece_offset(index)) as usize;
            let entry = if kept_len == 0 {
                Entry { before: self.current_crc(&entries, index).await?, ..Entry::ZEROS }
            } else {
                let mut piece = [0; PIECE_BYTES];
                let before = self.load_checked_piece(&entries, index, &mut piece).await?;
                piece[kept_len..].fill(0);
                Entry { before, after: crc_of(&piece) }
            };
            entries.set(index, entry);
        }
        self.store_entries(file, &entries).await
    }

    /// Gives the piece with the byte at `offset` the checksum that it has now. A full disk can end
    /// a write in the middle of a piece.
    async fn accept_torn_piece(&self, file: FileIndex, offset: u64) -> Result<(), Fault> {
        let mut entries = self.load_entries(file, offset, 1).await?;
        let crc = self.load_piece(entries.start, &mut [0; PIECE_BYTES]).await?;
        entries.set(0, Entry::settled(crc));
        self.store_entries(file, &entries).await
    }

    /// Returns the checksum that piece `index` has now, of the two in its entry. If the piece
    /// matches neither, this returns one that it does not match, so that the damage can still be
    /// found.
    async fn current_crc(&self, entries: &Entries, index: usize) -> Result<u32, Fault> {
        let entry = entries.get(index);
        if entry.before == entry.after {
            return Ok(entry.after);
        }
        let crc = self.load_piece(entries.piece_offset(index), &mut [0; PIECE_BYTES]).await?;
        Ok(if entry.accepts(crc) { crc } else { entry.after })
    }

    /// Reads piece `index`, and returns its CRC-32C if its entry accepts that.
    async fn load_checked_piece(
        &self,
        entries: &Entries,
        index: usize,
        piece: &mut [u8; PIECE_BYTES],
    ) -> Result<u32, Fault> {
        let offset = entries.piece_offset(index);
        let crc = self.load_piece(offset, piece).await?;
        if entries.get(index).accepts(crc) { Ok(crc) } else { Err(Fault::Checksum(offset)) }
    }

    async fn load_piece(&self, offset: u64, piece: &mut [u8; PIECE_BYTES]) -> Result<u32, Fault> {
        self.read_unchecked(offset, piece).await.map_err(|(_, fault)| fault)?;
        Ok(crc_of(piece))
    }

    /// The entries of the pieces that `len` bytes from `offset` on touch.
    pub(super) async fn load_entries(
        &self,
        file: FileIndex,
        offset: u64,
        len: usize,
    ) -> Result<Entries, Fault> {
        let count = checksums::list_bytes(offset, len as u64) as usize / SUM_BYTES;
        let mut entries = Entries { start: piece_start(offset), count, stored: [[0; _]; _] };
        let stored = entries.stored[..count].as_flattened_mut();
        read_all(self.files, file, entry_offset(offset), stored)
            .await
            .map_err(|(_, fault)| fault)?;
        Ok(entries)
    }

    pub(super) async fn store_entries(
        &self,
        file: FileIndex,
        entries: &Entries,
    ) -> Result<(), Fault> {
        let stored = entries.stored[..entries.count].as_flattened();
        let written = write_all(self.files, file, entry_offset(entries.start), stored).await;
        written.map_err(|(_, fault)| fault)
    }
}
