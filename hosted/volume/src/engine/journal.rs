//! Which tasks of a pass are done, so that a later run can skip them.
//!
//! The file holds a header and then one word for each task, all little-endian. A task is first
//! marked with a number that stands for the running kernels of all hosts. While those run, what was
//! written is in their caches or on the medium, so the mark holds even if the process is killed.
//! Now and then a rank flushes its output, and marks its tasks as durable. Only those count on
//! other hosts or after a restart.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::{Duration, Instant};

use gabion::Result;
use gabion::io::{File, Options};
use parking_lot::Mutex;

use crate::job::Job;
use crate::region::Shape;

const MAGIC: [u8; 8] = *b"GABIONRS";
const VERSION: u64 = 1;
/// The magic number, the version, the number of levels, and the shape of a task.
const HEADER_WORD_COUNT: usize = 8;
const WORD_BYTES: usize = 8;
const DURABLE: u64 = 1;
/// A rank flushes after a tenth of the time that it has run, within these limits.
const MIN_FLUSH_INTERVAL: Duration = Duration::from_secs(10);
const MAX_FLUSH_INTERVAL: Duration = Duration::from_secs(60);

/// How an earlier run cut the pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cut {
    pub(super) level_count: usize,
    pub(super) task: Shape,
}

impl Cut {
    fn encode(self) -> Vec<u8> {
        let words = [VERSION, self.level_count as u64].into_iter().chain(self.task);
        MAGIC.into_iter().chain(words.flat_map(u64::to_le_bytes)).collect()
    }

    fn decode(header: &[u8]) -> Option<Self> {
        let (words, _) = header.strip_prefix(&MAGIC)?.as_chunks::<WORD_BYTES>();
        let words = Vec::from_iter(words.iter().copied().map(u64::from_le_bytes));
        let [VERSION, level_count, ref task @ ..] = words[..] else { return None };
        let cut = Self { level_count: level_count as usize, task: task.try_into().ok()? };
        (!words.contains(&0)).then_some(cut)
    }
}

pub(crate) struct Journal {
    file: File,
    pub(super) earlier: Option<Cut>,
    /// The mark of a task that this run has done.
    mark: u64,
    started: Instant,
    unflushed: Mutex<Unflushed>,
}

struct Unflushed {
    tasks: Vec<u64>,
    since: Instant,
}

impl Journal {
    /// Opens the file at `path`, which may be empty. *Collective.*
    pub(crate) fn open(job: &Job<'_>, path: &Path) -> Result<Self> {
        let file = Options::new().writable(true).open(job.world, path)?;
        let mut header = [0; HEADER_WORD_COUNT * WORD_BYTES];
        job.agree(file.read_at(0, &mut header))?;
        let boot_id = job.agree(
            std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_err(Into::into),
        )?;
        let mut boot_ids = job.world.all_gather(&boot_id)?;
        boot_ids.sort_unstable();
        boot_ids.dedup();
        let mut hasher = DefaultHasher::new();
        boot_ids.hash(&mut hasher);
        let mark = hasher.finish().max(DURABLE + 1);
        let started = Instant::now();
        let unflushed = Mutex::new(Unflushed { tasks: Vec::new(), since: started });
        Ok(Self { file, earlier: Cut::decode(&header), mark, started, unflushed })
    }

    /// Notes how the pass is cut. The marks of another cut are dropped. *Collective.*
    pub(super) fn begin(&self, job: &Job<'_>, task: Shape, level_count: usize) -> Result<()> {
        let cut = Cut { level_count, task };
        if self.earlier == Some(cut) {
            return Ok(());
        }
        self.clear(job)?;
        job.at_head(|| self.file.write_at(0, &cut.encode()))
    }

    /// Forgets all tasks, before what they wrote is changed. *Collective.*
    pub(crate) fn clear(&self, job: &Job<'_>) -> Result<()> {
        job.at_head(|| {
            if self.file.size()? == 0 {
                return Ok(());
            }
            self.file.set_size(0)?;
            self.file.sync()
        })
    }

    fn offset(task: u64) -> u64 {
        (HEADER_WORD_COUNT as u64 + task) * WORD_BYTES as u64
    }

    pub(super) fn is_done(&self, task: u64) -> Result<bool> {
        let mut word = [0; WORD_BYTES];
        self.file.read_at(Self::offset(task), &mut word)?;
        Ok([DURABLE, self.mark].contains(&u64::from_le_bytes(word)))
    }

    /// Marks `task` as done. `flush` puts what this rank has written on the medium.
    pub(super) fn record(&self, task: u64, flush: impl FnOnce() -> Result<()>) -> Result<()> {
        self.file.write_at(Self::offset(task), &self.mark.to_le_bytes())?;
        let mut unflushed = self.unflushed.lock();
        unflushed.tasks.push(task);
        let interval = (self.started.elapsed() / 10).clamp(MIN_FLUSH_INTERVAL, MAX_FLUSH_INTERVAL);
        if unflushed.since.elapsed() < interval {
            return Ok(());
        }
        unflushed.since = Instant::now();
        let tasks = std::mem::take(&mut unflushed.tasks);
        drop(unflushed);
        flush()?;
        let durable = DURABLE.to_le_bytes();
        self.file
            .write_vectored_at(tasks.iter().map(|&task| (Self::offset(task), &durable[..])))?;
        self.file.sync()
    }

    /// Closes the journal's file. *Collective.*
    pub(crate) fn close(self) -> Result<()> {
        self.file.close()
    }
}

#[cfg(test)]
mod tests {
    use super::Cut;

    #[test]
    fn a_header_of_version_1_is_read_and_written() {
        let stored = include_bytes!("journal_v1.bin");
        let cut = Cut { level_count: 2, task: [1, 1, 128, 64, 300] };
        assert_eq!((Cut::decode(stored), &cut.encode()[..]), (Some(cut), &stored[..]));
        assert_eq!(Cut::decode(&[&stored[..8], &[2], &stored[9..]].concat()), None);
        assert_eq!(Cut::decode(&[0; 64]), None);
    }
}
