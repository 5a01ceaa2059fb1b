//! A file that all ranks are reading.

use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use gabion::io::File;
use gabion::{Rank, Result};

use super::Problem;
use crate::error::unreadable;
use crate::job::Job;

pub(super) const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
pub(super) const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Handle {
    pub(super) file: Arc<File>,
    /// What the user calls it.
    pub(super) path: PathBuf,
    /// Its length when it was opened.
    pub(super) bytes: u64,
}

impl Handle {
    pub(super) fn open(job: &Job<'_>, path: &Path) -> Result<Self> {
        let file = job.io_options().watch(true).open(job.world, path)?;
        Ok(Self { bytes: file.size()?, path: file.path().to_owned(), file: Arc::new(file) })
    }

    /// At most `len` bytes from `offset` on.
    pub(super) fn peek(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.bytes.saturating_sub(offset).min(len as u64) as usize];
        self.file.read_at(offset.min(self.bytes), &mut bytes).map(|()| bytes)
    }

    pub(super) fn refusal(&self, problem: Problem) -> gabion::Error {
        unreadable(&self.path, problem)
    }

    /// Unpacks the gzip stream at `offset` into a scratch file. It can only be read from its start,
    /// so one rank does that.
    pub(super) fn gunzip(self, job: &Job<'_>, offset: u64) -> Result<Self> {
        let scratch = File::scratch(job.world, job.spill_dir())?;
        let bytes = job.world.broadcast(Rank::HEAD, || {
            let mut packed = BufReader::with_capacity(BUFFER_BYTES, self.file.cursor());
            packed.seek(SeekFrom::Start(offset))?;
            let (mut stream, mut buffer, mut bytes) = (MultiGzDecoder::new(packed), Vec::new(), 0);
            let damage = |cause| {
                self.refusal(format!("its gzip stream is damaged or cut off: {cause}").into())
            };
            while (&mut stream)
                .take(BUFFER_BYTES as u64)
                .read_to_end(&mut buffer)
                .map_err(damage)?
                > 0
            {
                scratch.write_at(bytes, &buffer)?;
                bytes += buffer.len() as u64;
                buffer.clear();
            }
            job.count_spill(bytes);
            Ok(bytes)
        })?;
        let path = self.path.clone();
        self.close().map(|()| Self { file: Arc::new(scratch), path, bytes })
    }

    /// Fails if the file has changed since it was opened.
    pub(super) fn close(self) -> Result<()> {
        Arc::into_inner(self.file).expect("its readers have ended").close()
    }
}
