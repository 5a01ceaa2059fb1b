//! Copies between two parallel files on all ranks and threads, and keeps holes.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, fs};

use gabion_core::Rank;
use gabion_core::driver::io::checksums::covered_bytes;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::blocks::{Link, Master};
use crate::io::file::close_action::CloseAction;
use crate::io::file::near::slices;
use crate::io::offload::Catalog;
use crate::io::sets::{Content, Set};
use crate::io::{File, Options};
use crate::{Result, World};

/// The length of the segment that a thread copies at a time. It is small enough to be still in the
/// cache when it is written.
const SEGMENT_BYTES: u64 = 512 << 10;
/// The length of a segment that a concentrator copies by itself.
const NEAR_SEGMENT_BYTES: u64 = 8 << 20;
const PAGE_BYTES: usize = 4096;
/// Beyond this many ranges of data, the rest of a subfile is read without asking for its holes.
const MAX_RANGE_COUNT: usize = 1 << 16;

/// What the head tells all ranks to copy.
#[derive(serde::Serialize, serde::Deserialize)]
struct Plan {
    segment_bytes: u64,
    /// The indices of the segments that may have data.
    segments: Vec<Range<u64>>,
}

/// Splits, fuses, copies and moves sets and files. All of that is collective.
#[derive(Clone)]
#[must_use]
pub struct Copier {
    pub(crate) world: World,
    pub(crate) options: Options,
    pub(crate) is_synced: bool,
    thread_count: usize,
    progress: Option<Arc<dyn Fn(f64) + Send + Sync>>,
}

impl Copier {
    /// Creates a copier on `world`, with the default options.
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

    /// Closes a file that was written, and syncs it first if the caller has asked for that.
    pub(crate) fn close_output(&self, output: File) -> Result<()> {
        if self.is_synced { output.close_synced() } else { output.close() }
    }

    /// Copies the first `bytes` of `source`.
    pub(crate) fn transfer(&self, source: &Source, to: &File, bytes: u64) -> Result<()> {
        let (world, from) = (&self.world, &source.file);
        let Plan { segment_bytes, segments } = world.broadcast(Rank::HEAD, || {
            to.set_size(bytes)?;
            let is_near = from.route.offload.is_some() && from.copies_near(to);
            let segment_bytes = if is_near { NEAR_SEGMENT_BYTES } else { SEGMENT_BYTES };
            Ok(Plan { segment_bytes, segments: segments_of(source.ranges(), bytes, segment_bytes) })
        })?;
        let count: u64 = segments.iter().map(|segments| segments.end - segments.start).sum();
        let rank_count = u64::from(world.rank_count());
        let next = AtomicU64::new(0);
        // Threads take adjacent segments in turn, which keeps both files close to sequential.
        let own =
            segments.into_iter().flatten().skip(world.rank().index()).step_by(rank_count as usize);
        let own = parking_lot::Mutex::new(own);
        let mut workers = Master::builder(world).threads(self.thread_count).build()?;
        let worker_count = world.all_reduce_pairwise(workers.thread_count() as u32, u32::max)?;
        workers.add_all(worker_count * world.rank_count(), |_| Link::new(), |_| Ok(()))?;
        workers.for_each(|(), _| {
            let mut buffer = Vec::new();
            while let Some(offset) = { own.lock().next() }.map(|segment| segment * segment_bytes) {
                copy_segment(from, to, offset..bytes.min(offset + segment_bytes), &mut buffer)?;
                let done_count = (next.fetch_add(1, Relaxed) + 1) * rank_count;
                if let Some(report) = &self.progress {
                    report(done_count.min(count) as f64 / count as f64);
                }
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

/// Copies `segment` to the same place in `to`, which has only zeros there.
fn copy_segment(from: &File, to: &File, segment: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
    if from.copies_near(to) && from.copy_into_new(segment.clone(), to)? {
        return Ok(());
    }
    for Range { start, end } in slices(segment, SEGMENT_BYTES) {
        buffer.resize((end - start) as usize, 0);
        from.read_at(start, buffer)?;
        to.write_vectored_at(
            data_runs(buffer).map(|run| (start + run.start as u64, &buffer[run])),
        )?;
    }
    Ok(())
}

/// Returns the indices of the segments that `ranges` touch, as ascending ranges that do not
/// overlap.
fn segments_of(mut ranges: Vec<Range<u64>>, bytes: u64, segment_bytes: u64) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut segments: Vec<Range<u64>> = Vec::new();
    for range in ranges.into_iter().filter(|range| range.start < bytes) {
        let start = range.start / segment_bytes;
        let end = range.end.min(bytes).div_ceil(segment_bytes);
        match segments.last_mut() {
            Some(last) if start <= last.end => last.end = last.end.max(end),
            _ => segments.push(start..end),
        }
    }
    segments
}

/// Lists the runs of pages that are not all zero.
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

/// Returns the logical ranges in which `set` may have data, or should have by its checksums.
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
pub(crate) struct Source {
    pub(crate) file: File,
    /// On the head, the set that `file` reads, if it is one.
    pub(crate) set: Option<Set>,
}

impl Source {
    /// Opens the file or set that a reader of `path` gets.
    pub(crate) fn open(copier: &Copier, path: &Path) -> Result<Self> {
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

    /// Returns the logical ranges in which the source may have data. Only the head knows them.
    fn ranges(&self) -> Vec<Range<u64>> {
        match &self.set {
            Some(set) => set_ranges(set),
            None if matches!(self.file.close_action, CloseAction::Remote(_)) => {
                Vec::from_iter(Some(0..u64::MAX))
            }
            None => data_ranges(self.file.path()),
        }
    }
}

/// Returns the ranges in which the file at `path` may have data: all of them, if its holes are
/// unknown.
fn data_ranges(path: &Path) -> Vec<Range<u64>> {
    let file = fs::File::open(path);
    let mut ranges = Vec::new();
    let mut at = 0;
    while let Ok(file) = &file
        && ranges.len() < MAX_RANGE_COUNT
    {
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
