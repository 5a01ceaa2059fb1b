//! Work near storage: each long operation, on one range of one subfile.

use core::ops::Range;

use bytemuck::Zeroable;
use gabion_core::driver::io::checksums::{Entry, PIECE_BYTES, piece_start};
use gabion_core::driver::io::{Fault, Gather, write_words};
use gabion_core::io::v2::{Command, Operation};

use super::counter::Counter;
use super::files::{Files, Subfile};
use super::reader::Reader;
use super::scan::{Histogram, Scan};
use super::totals::Totals;
use crate::Kernels;
use crate::kernels::crc::{crc32c, piece_crcs};

/// The longest arguments of a command.
pub const MAX_ARGUMENT_BYTES: usize = Scan::MAX_WIRE_BYTES;

/// Small enough to stay in the cache beside the counters of a scan.
const BUFFER_BYTES: usize = 128 << 10;
const RESULT_WORD_COUNT: usize = Totals::WIRE_BYTES / 4 + Histogram::MAX_COUNTER_COUNT;
/// A range in the result of a verification is its start and its end.
const RANGE_BYTES: usize = 16;
/// A gather reads across a gap of this many bytes, which costs less than another call.
const MAX_GAP_BYTES: u64 = 8 << 10;

/// Returns the longest result of verifying `bytes`: every other piece is damaged.
pub fn verify_result_bytes(bytes: u64) -> usize {
    (bytes as usize / PIECE_BYTES / 2 + 2) * RANGE_BYTES
}

/// The memory in which one long command runs.
#[derive(Debug)]
#[repr(C, align(4096))]
pub struct Workspace {
    buffer: [u8; BUFFER_BYTES],
    result: [u32; RESULT_WORD_COUNT],
    /// Where the driver puts the command's `extra`.
    pub arguments: [u8; MAX_ARGUMENT_BYTES],
}

// SAFETY: It holds only integers.
unsafe impl Zeroable for Workspace {}

impl Default for Workspace {
    fn default() -> Self {
        Self::new()
    }
}

impl Workspace {
    /// Creates a workspace of zeros.
    pub const fn new() -> Self {
        Self { buffer: [0; _], result: [0; _], arguments: [0; _] }
    }

    /// Carries out a long `command` on `subfile`. A copy writes `destination`. Returns the number
    /// to answer with, and the result for the command's `data`.
    ///
    /// # Errors
    /// The fault to answer with.
    pub async fn run<F: Files>(
        &mut self,
        command: &Command,
        subfile: &Subfile<'_, F>,
        destination: Option<&Subfile<'_, F>>,
    ) -> Result<(u64, &[u8]), Fault> {
        let range = command.offset..command.offset + command.bytes;
        let arguments = self.arguments.get(..command.extra.bytes as usize);
        let arguments = arguments.ok_or(Fault::BadArguments)?;
        let result: &mut [u8] = bytemuck::cast_slice_mut(&mut self.result);
        let buffer = &mut self.buffer;
        let len = match command.operation {
            Operation::Crc32c | Operation::Crc32 => {
                let crc = crc(command.operation, Reader::new(subfile, buffer), range).await?;
                return Ok((crc.into(), &[]));
            }
            Operation::Scan => scan(arguments, Reader::new(subfile, buffer), range, result).await?,
            Operation::Gather => {
                gather(arguments, Reader::new(subfile, buffer), range, result).await?
            }
            Operation::Copy => {
                let destination = destination.ok_or(Fault::NotOpen)?;
                copy(command, Reader::new(subfile, buffer), destination).await?;
                0
            }
            Operation::Verify => verify(subfile, range, buffer, result).await?,
            Operation::Renew => {
                renew(subfile, range, buffer).await?;
                0
            }
            _ => return Err(Fault::UnknownRequest),
        };
        if len > command.data.bytes as usize {
            return Err(Fault::BadPlace);
        }
        Ok((len as u64, &result[..len]))
    }
}

async fn crc(
    operation: Operation,
    mut reader: Reader<'_, impl Files>,
    mut range: Range<u64>,
) -> Result<u32, Fault> {
    let mut crc = 0;
    while !range.is_empty() {
        let bytes = reader.read(range.clone(), 1, range.end).await?;
        range.start += bytes.len() as u64;
        if operation == Operation::Crc32c {
            crc = crc32c(Kernels::best(), crc, bytes);
        } else {
            let mut hasher = crc32fast::Hasher::new_with_initial(crc);
            hasher.update(bytes);
            crc = hasher.finalize();
        }
    }
    Ok(crc)
}

async fn scan(
    arguments: &[u8],
    mut reader: Reader<'_, impl Files>,
    mut range: Range<u64>,
    result: &mut [u8],
) -> Result<usize, Fault> {
    let scan = Scan::decode(arguments).ok_or(Fault::BadArguments)?;
    let counter_count = scan.histogram.counter_count();
    let counters =
        &mut bytemuck::cast_slice_mut(&mut result[Totals::WIRE_BYTES..])[..counter_count];
    counters.fill(0);
    let mut counter = Counter::new(scan, counters);
    while !range.is_empty() {
        let (mut run, stripe_end) = scan.first_run(range.clone())?;
        while !run.is_empty() {
            let bytes = reader.read(run.clone(), scan.value_type.bytes(), range.end).await?;
            counter.feed(bytes);
            run.start += bytes.len() as u64;
        }
        range.start = stripe_end;
    }
    Ok(counter.totals().encode(result, counter_count))
}

async fn gather(
    arguments: &[u8],
    mut reader: Reader<'_, impl Files>,
    claimed: Range<u64>,
    result: &mut [u8],
) -> Result<usize, Fault> {
    let gather = Gather::decode(arguments)?;
    let mut ahead = gather.ranges().peekable();
    // The runs up to here lie close enough together to be read at once.
    let mut dense_end = 0;
    let mut len = 0;
    for mut run in gather.ranges() {
        if run.start < claimed.start || run.end > claimed.end {
            return Err(Fault::BadArguments);
        }
        dense_end = dense_end.max(run.start);
        while let Some(next) = ahead.next_if(|next| next.start <= dense_end + MAX_GAP_BYTES) {
            dense_end = next.end;
        }
        while !run.is_empty() {
            let bytes = reader.read(run.clone(), 1, dense_end.min(claimed.end)).await?;
            result[len..][..bytes.len()].copy_from_slice(bytes);
            len += bytes.len();
            run.start += bytes.len() as u64;
        }
    }
    Ok(len)
}

async fn copy<F: Files>(
    command: &Command,
    mut reader: Reader<'_, F>,
    destination: &Subfile<'_, F>,
) -> Result<(), Fault> {
    let mut range = command.offset..command.offset + command.bytes;
    let mut offset = command.destination_offset;
    while !range.is_empty() {
        let mut bytes = reader.read(range.clone(), 1, range.end).await?;
        range.start += bytes.len() as u64;
        while !bytes.is_empty() {
            let (len, is_hole) = if command.has(Command::KEEPS_HOLES) {
                first_stretch(bytes)
            } else {
                (bytes.len(), false)
            };
            if !is_hole {
                let written = destination.write(offset, &bytes[..len], &[]).await;
                written.map_err(|(_, fault)| match fault {
                    Fault::Checksum(_) => Fault::DestinationChecksum,
                    other => other,
                })?;
            }
            bytes = &bytes[len..];
            offset += len as u64;
        }
    }
    Ok(())
}

/// Finds the leading pages of `bytes` that are all zeros, or else those that all have other bytes.
/// Returns their length, and whether they are zeros.
fn first_stretch(bytes: &[u8]) -> (usize, bool) {
    static ZEROS: [u8; PIECE_BYTES] = [0; _];
    let is_zeros = |page: &[u8]| page == &ZEROS[..page.len()];
    let mut pages = bytes.chunks(PIECE_BYTES).peekable();
    let is_hole = pages.peek().is_some_and(|page| is_zeros(page));
    (pages.take_while(|page| is_zeros(page) == is_hole).map(<[u8]>::len).sum(), is_hole)
}

/// Reads as many whole pieces from `start` on as `buffer` holds, up to the one with `end`.
async fn read_pieces<'a>(
    subfile: &Subfile<'_, impl Files>,
    Range { start, end }: Range<u64>,
    buffer: &'a mut [u8; BUFFER_BYTES],
) -> Result<&'a [[u8; PIECE_BYTES]], Fault> {
    subfile.files.pause(0).await;
    let len = (end - start).next_multiple_of(PIECE_BYTES as u64).min(BUFFER_BYTES as u64);
    let data = &mut buffer[..len as usize];
    subfile.read_unchecked(start, data).await.map_err(|(_, fault)| fault)?;
    Ok(data.as_chunks().0)
}

async fn verify(
    subfile: &Subfile<'_, impl Files>,
    range: Range<u64>,
    buffer: &mut [u8; BUFFER_BYTES],
    result: &mut [u8],
) -> Result<usize, Fault> {
    let file = subfile.checksums.ok_or(Fault::BadArguments)?;
    let slots = result.as_chunks_mut::<RANGE_BYTES>().0;
    let mut damaged = 0..0;
    let mut count = 0;
    for start in (piece_start(range.start)..range.end).step_by(BUFFER_BYTES) {
        let pieces = read_pieces(subfile, start..range.end, buffer).await?;
        let entries = subfile.load_entries(file, start, size_of_val(pieces)).await?;
        piece_crcs(Kernels::best(), pieces, |index, crc| {
            if entries.get(index).accepts(crc) {
                return;
            }
            let offset = start + (index * PIECE_BYTES) as u64;
            if count == 0 || damaged.end != offset {
                damaged.start = offset;
                count += 1;
            }
            damaged.end = offset + PIECE_BYTES as u64;
            write_words(&[damaged.start, damaged.end], &mut slots[count - 1]);
        });
    }
    Ok(count * RANGE_BYTES)
}

async fn renew(
    subfile: &Subfile<'_, impl Files>,
    range: Range<u64>,
    buffer: &mut [u8; BUFFER_BYTES],
) -> Result<(), Fault> {
    let file = subfile.checksums.ok_or(Fault::BadArguments)?;
    for start in (piece_start(range.start)..range.end).step_by(BUFFER_BYTES) {
        let pieces = read_pieces(subfile, start..range.end, buffer).await?;
        let mut entries = subfile.load_entries(file, start, size_of_val(pieces)).await?;
        let mut has_changed = false;
        piece_crcs(Kernels::best(), pieces, |index, crc| {
            has_changed |= entries.get(index) != Entry::settled(crc);
            entries.set(index, Entry::settled(crc));
        });
        if has_changed {
            subfile.store_entries(file, &entries).await?;
        }
    }
    Ok(())
}
