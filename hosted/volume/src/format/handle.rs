//! A file that all ranks are reading.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion::io::File;
use gabion::{Rank, Result};

use super::Problem;
use super::problem::truncated;
use crate::error::unreadable;
use crate::job::Job;

pub(super) const BUFFER_BYTES: usize = 256 << 10;

/// A compressor of whole files.
#[derive(Clone, Copy)]
pub(super) enum Compressor {
    Gzip,
    Bzip2,
}

impl Compressor {
    /// Recognizes a stream by its `start`.
    pub(super) fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', _, block @ ..] if block.starts_with(b"1AY&SY") => Some(Self::Bzip2),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Bzip2 => "bzip2",
        }
    }
}

/// A clone shares the open file, and must have ended before that is [closed](Self::close).
#[derive(Clone)]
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

    /// Exactly `len` bytes from `offset` on.
    pub(super) fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>, Problem> {
        if len > self.bytes.saturating_sub(offset) {
            return Err(truncated());
        }
        Ok(self.peek(offset, len as usize)?)
    }

    pub(super) fn refusal(&self, problem: Problem) -> gabion::Error {
        unreadable(&self.path, problem)
    }

    /// Unpacks the stream at `offset` into a scratch file. *Collective.*
    pub(super) fn unpack(self, job: &Job<'_>, offset: u64, compressor: Compressor) -> Result<Self> {
        self.rewrite(job, offset, |packed, write| {
            let mut stream: Box<dyn Read> = match compressor {
                Compressor::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
                Compressor::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
            };
            let name = compressor.name();
            let mut buffer = Vec::new();
            loop {
                buffer.clear();
                let read = (&mut stream).take(BUFFER_BYTES as u64).read_to_end(&mut buffer);
                match read {
                    Ok(0) => return Ok(()),
                    Ok(_) => write(&buffer)?,
                    Err(cause) => {
                        return Err(
                            format!("its {name} stream is damaged or cut off: {cause}").into()
                        );
                    }
                }
            }
        })
    }

    /// Closes the file, and returns a scratch file with what `translate` writes as it reads from
    /// `offset` on. A stream can only be read from its start, so one rank does that. *Collective.*
    pub(super) fn rewrite(
        self,
        job: &Job<'_>,
        offset: u64,
        translate: impl FnOnce(&mut dyn BufRead, &mut Append<'_>) -> Result<(), Problem>,
    ) -> Result<Self> {
        let scratch = File::scratch(job.world, job.spill_dir())?;
        let bytes = job.world.broadcast(Rank::HEAD, || {
            let mut stream = BufReader::with_capacity(BUFFER_BYTES, self.file.cursor());
            stream.seek(SeekFrom::Start(offset))?;
            let mut written_bytes = 0;
            let mut append = |bytes: &[u8]| {
                job.world.check()?;
                scratch.write_at(written_bytes, bytes)?;
                written_bytes += bytes.len() as u64;
                Ok(())
            };
            translate(&mut stream, &mut append).map_err(|problem| self.refusal(problem))?;
            job.count_spill(written_bytes);
            Ok(written_bytes)
        })?;
        let path = self.path.clone();
        self.close().map(|()| Self { file: Arc::new(scratch), path, bytes })
    }

    /// Fails if the file has changed since it was opened.
    pub(super) fn close(self) -> Result<()> {
        Arc::into_inner(self.file).expect("its readers have ended").close()
    }
}

/// Adds bytes to the end of a scratch file.
pub(super) type Append<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

/// The first of `paths` that exists, as rank 0 sees them. *Collective.*
pub(super) fn first_present(job: &Job<'_>, paths: &[PathBuf]) -> Result<Option<PathBuf>> {
    let find = || Ok(paths.iter().position(|path| path.is_file()));
    Ok(job.world.broadcast(Rank::HEAD, find)?.map(|index| paths[index].clone()))
}
