//! Copies between two parallel files on all ranks and threads, and keeps holes.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, fs};

use gabion_core::Rank;
use gabion_core::io::driver::checksums::covered_bytes;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::blocks::{Link, Master};
use crate::io::duty::Duty;
use crate::io::near::slices;
use crate::io::offload::Catalog;
use crate::io::set::{Content, Set};
use crate::io::{File, Options};
use crate::{Result, World};

/// Small enough to be still in the cache when it is written.
const PIECE_BYTES: u64 = 512 << 10;
/// A concentrator that copies by itself gets this much at a time.
const NEAR_PIECE_BYTES: u64 = 8 << 20;
const PAGE_BYTES: usize = 4096;
/// Beyond this many pieces of data, the rest of a subfile is read without asking for its holes.
const MAX_RANGE_COUNT: usize = 1 << 16;

/// Splits, fuses, copies and moves sets and files. All of that is collective.
#[derive(Clone)]
#[must_use]
pub struct Copier {
    pub(super) world: World,
    pub(super) options: Options,
    pub(super) is_synced: bool,
    thread_count: usize,
    progress: Option<Arc<dyn Fn(f64) + Send + Sync>>,
}

impl Copier {
    /// The default options on `world`.
    pub fn new(world: &World) -> Self {
        let thread_count = world.thread_share();
        Self {
            world: world.clone(),
            options: Options::new(),
            is_synced: false,
            thread_count,
            progress: None,
        }
    }

    /// Sets how sets are laid out, found and served.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Sets the threads of each rank. The default is [`World::thread_share`].
    pub fn threads(self, thread_count: usize) -> Self {
        Self { thread_count, ..self }
    }

    /// Sets whether the result is flushed to the medium before the call returns.
    pub fn sync(self, is_synced: bool) -> Self {
        Self { is_synced, ..self }
    }

    /// Calls `report`, from any thread, with the part of this rank's work that is done: 0 to 1.
    pub fn progress(self, report: impl Fn(f64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Copies the first `bytes` of `source`.
    pub(super) fn transfer(&self, source: &Source, to: &File, bytes: u64) -> Result<()> {
        let (world, from) = (&self.world, &source.file);
        let (piece_bytes, pieces): (u64, Vec<Range<u64>>) = world.broadcast(Rank::HEAD, || {
            to.set_size(bytes)?;
            let is_near = from.route.offload.is_some() && from.copies_near(to);
            let piece_bytes = if is_near { NEAR_PIECE_BYTES } else { PIECE_BYTES };
            Ok((piece_bytes, pieces_of(source.ranges(), bytes, piece_bytes)))
        })?;
        let count: u64 = pieces.iter().map(|pieces| pieces.end - pieces.start).sum();
        let (rank_count, next) = (u64::from(world.rank_count()), AtomicU64::new(0));
        // Threads take adjacent pieces in turn, which keeps both files close to sequential.
        let own =
            pieces.into_iter().flatten().skip(world.rank().index()).step_by(rank_count as usize);
        let own = parking_lot::Mutex::new(own);
        let mut workers = Master::builder(world).threads(self.thread_count).build()?;
        let worker_count = world.all_reduce_pairwise(workers.thread_count() as u32, u32::max)?;
        workers.add_all(worker_count * world.rank_count(), |_| Link::new(), |_| Ok(()))?;
        workers.for_each(|(), _| {
            let mut buffer = Vec::new();
            while let Some(offset) = { own.lock().next() }.map(|piece| piece * piece_bytes) {
                copy_piece(from, to, offset..bytes.min(offset + piece_bytes), &mut buffer)?;
                let done_count = (next.fetch_add(1, Relaxed) + 1) * rank_count;
                self.progress
                    .iter()
                    .for_each(|report| report(done_count.min(count) as f64 / count as f64));
            }
            Ok(())
        })?;
        world.barrier()?;
        world.broadcast(Rank::HEAD, || match &source.set {
            Some(set) => set.copy_user_block(to),
            None => Ok(()),
        })
    }
}

/// Copies `piece` to the same place in `to`, which has only zeros there.
fn copy_piece(from: &File, to: &File, piece: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
    if from.copies_near(to) && from.copy_into_new(piece.clone(), to)? {
        return Ok(());
    }
    for Range { start, end } in slices(piece, PIECE_BYTES) {
        buffer.resize((end - start) as usize, 0);
        from.read_at(start, buffer)?;
        to.write_vectored_at(
            data_runs(buffer).map(|run| (start + run.start as u64, &buffer[run])),
        )?;
    }
    Ok(())
}

/// The indices of the pieces that `ranges` touch, as ascending ranges that do not overlap.
fn pieces_of(mut ranges: Vec<Range<u64>>, bytes: u64, piece_bytes: u64) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut pieces: Vec<Range<u64>> = Vec::new();
    for range in ranges.into_iter().filter(|range| range.start < bytes) {
        let (start, end) = (range.start / piece_bytes, range.end.min(bytes).div_ceil(piece_bytes));
        match pieces.last_mut() {
            Some(last) if start <= last.end => last.end = last.end.max(end),
            _ => pieces.push(start..end),
        }
    }
    pieces
}

/// The runs of pages that are not all zero.
fn data_runs(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut pages =
        bytes.chunks(PAGE_BYTES).map(|page| page != &[0; PAGE_BYTES][..page.len()]).enumerate();
    std::iter::from_fn(move || {
        let (first, _) = pages.find(|&(_, has_data)| has_data)?;
        let end = pages
            .find(|&(_, has_data)| !has_data)
            .map_or(bytes.len(), |(page, _)| page * PAGE_BYTES);
        Some(first * PAGE_BYTES..end)
    })
}

/// The logical ranges in which `set` may have data, or should have by its checksums.
fn set_ranges(set: &Set) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for index in set.indices() {
        let mut own = data_ranges(&set.subfile(index));
        if set.config.has_checksums {
            // Data that has turned into a hole must be read, so that its checksum fails.
            let covered =
                |entries: Range<u64>| covered_bytes(entries.start)..covered_bytes(entries.end);
            own.extend(data_ranges(&set.checksums(index)).into_iter().map(covered));
        }
        let logical = |offset| set.config.layout.logical_offset(index, offset).unwrap_or(u64::MAX);
        for Range { start, end } in own.into_iter().filter(|range| !range.is_empty()) {
            ranges.push(logical(start)..logical(end - 1).saturating_add(1));
        }
    }
    ranges
}

/// An input that is open, and watched.
pub(super) struct Source {
    pub(super) file: File,
    /// On the head, the set that `file` reads, if it is one.
    pub(super) set: Option<Set>,
}

impl Source {
    /// Opens the file or set that a reader of `path` gets.
    pub(super) fn open(copier: &Copier, path: &Path) -> Result<Self> {
        let options = copier.options.clone().writable(false).watch(true);
        let mut set = None;
        let file = File::start(&copier.world, |opener| {
            if Catalog::serving(path, &options).is_some() {
                return opener.open(&options, path);
            }
            match Content::of(path, &options)? {
                Content::Plain(path) => opener.open_plain(&options, &path),
                Content::Striped(found) => opener.open_set(&options, set.insert(*found).clone()),
            }
        })?;
        Ok(Self { file, set })
    }

    /// On the head, the logical ranges in which it may have data.
    fn ranges(&self) -> Vec<Range<u64>> {
        match &self.set {
            Some(set) => set_ranges(set),
            None if matches!(self.file.duty, Duty::Remote(_)) => Vec::from_iter(Some(0..u64::MAX)),
            None => data_ranges(self.file.path()),
        }
    }
}

/// The ranges in which the file at `path` may have data: all of them, if its holes are unknown.
fn data_ranges(path: &Path) -> Vec<Range<u64>> {
    let (file, mut ranges, mut at) = (fs::File::open(path).ok(), Vec::new(), 0);
    while let Some(file) = file.as_ref().filter(|_| ranges.len() < MAX_RANGE_COUNT) {
        match seek(file, SeekFrom::Data(at))
            .and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?))
        {
            Ok(data) if data.end > at => {
                at = data.end;
                ranges.push(data);
            }
            Err(Errno::NXIO) => return ranges,
            _ => break,
        }
    }
    ranges.push(at..u64::MAX);
    ranges
}

impl fmt::Debug for Copier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Copier").field("options", &self.options).finish_non_exhaustive()
    }
}
