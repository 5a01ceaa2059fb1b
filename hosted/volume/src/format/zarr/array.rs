//! Reads the chunks of one array, from files of their own or from shards.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::codecs::{self, Step};
use super::metadata::{Chunk, Shard, Stored};
use crate::format::codec::{Codec, SUM_BYTES};
use crate::format::{Axes, Problem};
use crate::frame::Region;
use crate::stage::{Chunks, Reader};

const ENTRY_BYTES: usize = 16;

pub(super) struct ZarrArray {
    pub(super) folder: PathBuf,
    pub(super) stored: Stored,
    pub(super) axes: Axes,
}

/// The last shard's key and index.
type Memo = Option<(String, Vec<u8>)>;

impl ZarrArray {
    fn key(&self, ranges: &[Range<u64>]) -> String {
        let places = ranges
            .iter()
            .zip(&self.stored.file_shape)
            .map(|(range, width)| (range.start / width).to_string());
        Vec::from_iter(self.stored.key_prefix.map(str::to_owned).into_iter().chain(places))
            .join(&self.stored.separator)
    }

    /// Checks that the chunk at `path`, which cannot be found, is absent from a store that is
    /// there.
    fn require_never_written(&self, path: &Path) -> Result<(), Problem> {
        for part in path.ancestors().take_while(|part| part.starts_with(&self.folder)) {
            match part.symlink_metadata() {
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause) => return Err(cause.into()),
                Ok(found) if found.is_symlink() && !part.exists() => {
                    return Err(format!("{part:?} is a link that leads nowhere").into());
                }
                Ok(_) => return Ok(()),
            }
        }
        Err("the store was moved or removed while it was being read".into())
    }

    /// The whole chunk that holds `ranges`, unless it was never written.
    fn load(
        &self,
        key: &str,
        ranges: &[Range<u64>],
        memo: &mut Memo,
    ) -> Result<Option<Vec<u8>>, Problem> {
        let (path, Stored { chunk, shard, .. }) = (self.folder.join(key), &self.stored);
        let file_bytes = match path.metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return self.require_never_written(&path).map(|()| None);
            }
            found => Some(found?)
                .filter(std::fs::Metadata::is_file)
                .ok_or("it is not a regular file")?
                .len(),
        };
        let (file, bytes) =
            (File::open(path)?, self.stored_len() as usize * self.stored.coding.sample.bytes());
        let read = |[offset, len]: [u64; 2], chunk: &Chunk, expected_bytes: usize| {
            let limit_bytes = codecs::stored_limit_bytes(&chunk.codecs, expected_bytes);
            if len > file_bytes.saturating_sub(offset) || len > limit_bytes as u64 {
                return Err(Problem::from("it is cut off, or far too long"));
            }
            let mut packed = vec![0; len as usize];
            file.read_exact_at(&mut packed, offset)?;
            codecs::decode(&chunk.codecs, packed, expected_bytes)
        };
        let Some(Shard { index, is_index_first }) = shard else {
            return read([0, file_bytes], chunk, bytes).map(Some);
        };
        if memo.as_ref().is_none_or(|memo| memo.0 != key) {
            let index_bytes = self.stored.shard_counts().product::<u64>() as usize * ENTRY_BYTES;
            let is_sum = |step: &&Step| matches!(step, Step::Bytes(Codec::Checksum { .. }));
            let len = (index_bytes + SUM_BYTES * index.codecs.iter().filter(is_sum).count()) as u64;
            let offset = if *is_index_first { 0 } else { file_bytes.saturating_sub(len) };
            *memo = Some((key.into(), read([offset, len], index, index_bytes)?));
        }
        let places = ranges.iter().zip(&chunk.shape).zip(self.stored.shard_counts());
        let position = places
            .fold(0, |all, ((range, width), count)| all * count + range.start / width % count);
        let words = memo.as_ref().expect("the index has been read").1.as_chunks().0;
        let word = if index.is_big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        match [0, 1].map(|at| word(words[2 * position as usize + at])) {
            [u64::MAX, u64::MAX] => Ok(None),
            extent => read(extent, chunk, bytes).map(Some),
        }
    }

    /// The part of a whole `chunk` that lies in the array, in C order.
    fn crop(&self, chunk: &[u8], region: &Region) -> Vec<u8> {
        let (Chunk { shape, order, .. }, size) =
            (&self.stored.chunk, self.stored.coding.sample.bytes());
        let stride = |axis: &usize| {
            let faster = order.iter().rev().take_while(|other| *other != axis);
            faster.map(|&other| shape[other] as usize).product::<usize>() * size
        };
        let mut strides = [0; 3];
        strides
            .iter_mut()
            .rev()
            .zip(self.axes.kept.iter().rev())
            .for_each(|(to, axis)| *to = stride(axis));
        let ([depth, height, width], mut bytes) =
            (region.shape(), Vec::with_capacity(region.len() * size));
        for start in
            (0..depth).flat_map(|z| (0..height).map(move |y| z * strides[0] + y * strides[1]))
        {
            if strides[2] == size {
                bytes.extend_from_slice(&chunk[start..][..width * size]);
            } else {
                (0..width).for_each(|x| {
                    bytes.extend_from_slice(&chunk[start + x * strides[2]..][..size])
                });
            }
        }
        bytes
    }
}

impl Chunks for ZarrArray {
    fn shape(&self) -> Vec<u64> {
        self.axes.pick(&self.stored.chunk.shape)
    }

    fn stored_len(&self) -> u64 {
        self.stored.chunk.shape.iter().copied().fold(1, u64::saturating_mul)
    }

    fn own_files(&self) -> &[PathBuf] {
        std::slice::from_ref(&self.folder)
    }

    fn reader(&self) -> Reader<'_> {
        let mut memo = None;
        Box::new(move |region| {
            let ranges = self.axes.expand(region);
            let key = self.key(&ranges);
            let chunk = self
                .load(&key, &ranges, &mut memo)
                .map_err(|problem| problem.within(format!("chunk {key} is damaged")))?;
            Ok(chunk.map_or_else(
                || self.stored.fill.repeat(region.len()),
                |chunk| self.crop(&chunk, region),
            ))
        })
    }
}
