//! A file that all ranks are reading.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion::io::{File, Layout, Options, Placement};
use gabion::{Rank, Result};

use super::Problem;
use super::problem::truncated;
use crate::error::unreadable;
use crate::job::Job;

pub(super) const BUFFER_BYTES: usize = 256 << 10;

/// How a whole file is compressed.
#[derive(Clone, Copy)]
pub(super) enum Packing {
    Gzip,
    Bzip2,
}

impl Packing {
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

    fn decoder<'a>(self, packed: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
        }
    }

    /// Appends up to `len` more bytes of a `stream` of this kind to `buffer`.
    fn read(self, stream: &mut dyn Read, len: usize, buffer: &mut Vec<u8>) -> Result<(), Problem> {
        let damage = |cause| format!("its {} stream is damaged or cut off: {cause}", self.name());
        stream.take(len as u64).read_to_end(buffer).map_err(damage)?;
        Ok(())
    }
}

/// How far a file is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// A compressed or text file is not unpacked, and only its first bytes can be read.
    Header,
    Whole,
}

/// An open file. A clone shares it, and must be dropped before the file is [closed](Self::close).
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) file: Arc<File>,
    /// The path as the user gave it.
    pub(super) path: PathBuf,
    /// The file's length when it was opened.
    pub(super) bytes: u64,
    /// On rank 0, a number that stands for the state of the user's file.
    pub(super) fingerprint: Option<u64>,
    /// If the file is still to be unpacked, the first bytes that this would give. They stand for
    /// it.
    pub(super) preview: Option<Arc<[u8]>>,
}

impl Handle {
    pub(super) fn open(job: &Job<'_>, path: &Path) -> Result<Self> {
        let mut file = job.io_options().watch(true).open(job.world, path)?;
        if let Some(direct) = open_on_every_rank(job, &file)? {
            std::mem::replace(&mut file, direct).close()?;
        }
        let bytes = job.agree(file.size())?;
        let fingerprint = file.fingerprint();
        Ok(Self {
            bytes,
            fingerprint,
            preview: None,
            path: file.path().to_owned(),
            file: Arc::new(file),
        })
    }

    /// Reads at most `len` bytes from `offset` on.
    pub(super) fn peek(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let offset = offset.min(self.bytes);
        let len = (self.bytes - offset).min(len as u64) as usize;
        if let Some(preview) = &self.preview {
            return Ok(preview[offset as usize..][..len].into());
        }
        let mut bytes = vec![0; len];
        self.file.read_at(offset, &mut bytes).map(|()| bytes)
    }

    /// Reads exactly `len` bytes from `offset` on.
    pub(super) fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>, Problem> {
        if len > self.bytes.saturating_sub(offset) {
            return Err(truncated());
        }
        Ok(self.peek(offset, len as usize)?)
    }

    pub(super) fn refusal(&self, problem: Problem) -> gabion::Error {
        unreadable(&self.path, problem)
    }

    /// Has `bytes` stand for what the file will be once it is unpacked.
    pub(super) fn with_preview(self, bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.len() as u64, preview: Some(bytes.into()), ..self }
    }

    /// Returns the first `len` bytes of the compressed stream that the file is.
    pub(super) fn unpack_start(&self, packing: Packing, len: usize) -> Result<Vec<u8>> {
        let mut stream = packing.decoder(BufReader::new(self.file.cursor()));
        let mut start = Vec::new();
        packing.read(&mut stream, len, &mut start).map_err(|problem| self.refusal(problem))?;
        Ok(start)
    }

    /// Unpacks the stream at `offset` into a scratch file, if the `depth` asks for that.
    /// *Collective.*
    pub(super) fn unpack(
        self,
        job: &Job<'_>,
        depth: Depth,
        offset: u64,
        packing: Packing,
    ) -> Result<Self> {
        if depth == Depth::Header {
            return Ok(self.with_preview(Vec::new()));
        }
        self.rewrite(job, offset, |packed, write| {
            let mut stream = packing.decoder(packed);
            let mut buffer = Vec::new();
            loop {
                buffer.clear();
                packing.read(&mut stream, BUFFER_BYTES, &mut buffer)?;
                if buffer.is_empty() {
                    return Ok(());
                }
                write(&buffer)?;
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
        let scratch = job.scratch_file()?;
        let bytes = job.at_head(|| {
            let mut stream = BufReader::with_capacity(BUFFER_BYTES, self.file.cursor());
            stream.seek(SeekFrom::Start(offset))?;
            let mut written_bytes = 0;
            let mut append = |bytes: &[u8]| {
                job.check()?;
                scratch.write_at(written_bytes, bytes)?;
                written_bytes += bytes.len() as u64;
                Ok(())
            };
            let translated = translate(&mut stream, &mut append);
            // A stream that was cut short has failed only for that reason.
            job.check()?;
            translated.map_err(|problem| self.refusal(problem))?;
            job.count_spill(written_bytes);
            Ok(written_bytes)
        })?;
        let path = self.path.clone();
        let fingerprint = self.fingerprint;
        self.close().map(|()| Self {
            file: Arc::new(scratch),
            path,
            bytes,
            fingerprint,
            preview: None,
        })
    }

    /// Fails if the file has changed since it was opened.
    pub(super) fn close(self) -> Result<()> {
        Arc::into_inner(self.file).expect("its readers have ended").close()
    }
}

/// Opens a plain `file` again so that each rank reads for itself, if all see the same file.
/// *Collective.*
fn open_on_every_rank(job: &Job<'_>, file: &File) -> Result<Option<File>> {
    if job.world.rank_count() == 1
        || job.runtime.offload.is_some()
        || file.concentrators().is_empty()
        || file.layout() != Layout::PLAIN
    {
        return Ok(None);
    }
    let own = file
        .path()
        .metadata()
        .ok()
        .map(|found| (found.ino(), found.len(), found.ctime(), found.ctime_nsec()));
    if job.world.all_reduce_pairwise(own, |a, b| a.filter(|_| a == b))?.is_none() {
        return Ok(None);
    }
    // Where that fails, it does so on all ranks, and rank 0 serves them.
    Ok(Options::new().watch(true).placement(Placement::Direct).open(job.world, file.path()).ok())
}

/// Adds bytes to the end of a scratch file.
pub(super) type Append<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

/// Returns the first of `paths` that exists, as rank 0 sees them. *Collective.*
pub(super) fn first_present(job: &Job<'_>, paths: &[PathBuf]) -> Result<Option<PathBuf>> {
    let find = || Ok(paths.iter().position(|path| path.is_file()));
    Ok(job.world.broadcast(Rank::HEAD, find)?.map(|index| paths[index].clone()))
}
