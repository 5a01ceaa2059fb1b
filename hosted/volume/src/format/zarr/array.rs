//! Reads the chunks of one array, from files of their own or from shards.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use super::codecs::{self, Decoder, Step};
use super::location::{Location, Part, join_keys, wrong_length};
use super::metadata::{Shard, Stored};
use super::node::MAX_METADATA_BYTES;
use crate::engine::{Chunk, ChunkReader, Chunks, Latency};
use crate::format::codec::{CHECKSUM_BYTES, Codec};
use crate::format::{Axes, Problem};
use crate::region::voxel_count;

pub(super) const ENTRY_BYTES: usize = 16;
/// The offset and the length of a chunk that a shard lacks.
pub(super) const ABSENT: u64 = u64::MAX;
/// A reader keeps the indices of shards up to this size, and at least one.
const INDICES_BYTES: usize = 128 << 10;

pub(super) struct ZarrArray {
    location: Location,
    /// The path from there to the array's chunks.
    subfolder: String,
    stored: Stored,
    axes: Axes,
    /// At an address, the version that its metadata had when it was opened.
    version: Option<String>,
}

impl ZarrArray {
    pub(super) fn open(location: Location, stored: Stored, axes: Axes) -> Result<Self, Problem> {
        let mut array = Self::of_draft(location, String::new(), stored, axes);
        array.version = array.current_version()?;
        Ok(array)
    }

    /// Creates an array of a store that is being written. Its `subfolder` is not there if it holds
    /// only zeros.
    pub(super) fn of_draft(
        location: Location,
        subfolder: String,
        stored: Stored,
        axes: Axes,
    ) -> Self {
        Self { location, subfolder, stored, axes, version: None }
    }

    fn current_version(&self) -> Result<Option<String>, Problem> {
        let Location::Remote(bucket, key) = &self.location else { return Ok(None) };
        let name = if self.stored.is_version_3 { "zarr.json" } else { ".zarray" };
        let version =
            bucket.get(&join_keys(key, name), Part::Whole, MAX_METADATA_BYTES, &mut Vec::new())?;
        Ok(Some(version.unwrap_or_default()))
    }

    fn key(&self, ranges: &[Range<u64>], separator: &str) -> String {
        let places = ranges
            .iter()
            .zip(&self.stored.file_shape)
            .map(|(range, width)| (range.start / width).to_string());
        let own =
            Vec::from_iter(self.stored.key_prefix.map(str::to_owned).into_iter().chain(places))
                .join(separator);
        join_keys(&self.subfolder, &own)
    }

    fn chunk_bytes(&self) -> usize {
        self.stored_len() as usize * self.stored.coding.sample.bytes()
    }

    fn shard_index_bytes(&self) -> usize {
        self.stored.shard_counts().product::<u64>() as usize * ENTRY_BYTES
    }

    /// Returns the distance in samples between neighbours along each axis that is kept.
    fn strides(&self) -> Vec<usize> {
        let (shape, order) = (&self.stored.chunk.shape, &self.stored.chunk.order);
        let stride = |axis: &usize| {
            let faster = order.iter().rev().take_while(|other| *other != axis);
            faster.map(|&other| shape[other] as usize).product()
        };
        self.axes.kept.iter().map(stride).collect()
    }
}

/// What one thread keeps from chunk to chunk.
struct Loader<'a> {
    array: &'a ZarrArray,
    decoder: Decoder,
    /// The index of each shard, by its key. A shard that was never written has none.
    indices: HashMap<String, Option<Vec<u8>>>,
}

impl Loader<'_> {
    /// Puts the chunk that holds `ranges` into `samples`. Returns false if it was never written.
    fn load(
        &mut self,
        key: &str,
        ranges: &[Range<u64>],
        samples: &mut Vec<u8>,
    ) -> Result<bool, Problem> {
        let (array, steps) = (self.array, &self.array.stored.chunk.codecs);
        let part = match &array.stored.shard {
            None => Part::Whole,
            Some(shard) => match self.find_in_shard(shard, key, ranges)? {
                Some(range) => Part::Range(range),
                None => return Ok(false),
            },
        };
        let limit_bytes = codecs::stored_limit_bytes(steps, array.chunk_bytes()) as u64;
        if !array.location.read(key, part, limit_bytes, samples)? {
            return if array.stored.shard.is_none() {
                Ok(false)
            } else {
                Err("it was removed while it was being read".into())
            };
        }
        self.decoder.decode(steps, samples, array.chunk_bytes()).map(|()| true)
    }

    /// Returns where the chunk that holds `ranges` lies in the shard `key`.
    fn find_in_shard(
        &mut self,
        shard: &Shard,
        key: &str,
        ranges: &[Range<u64>],
    ) -> Result<Option<Range<u64>>, Problem> {
        let array = self.array;
        let index_bytes = self.array.shard_index_bytes();
        if !self.indices.contains_key(key) {
            if self.indices.len() * (index_bytes + key.len()) >= INDICES_BYTES {
                self.indices.clear();
            }
            let is_sum = |step: &&Step| matches!(step, Step::Bytes(Codec::Checksum { .. }));
            let len = (index_bytes
                + CHECKSUM_BYTES * shard.index.codecs.iter().filter(is_sum).count())
                as u64;
            let part = if shard.is_index_first { Part::Range(0..len) } else { Part::Tail(len) };
            let mut index = Vec::new();
            let is_written = array.location.read(key, part, len, &mut index)?;
            if is_written {
                Decoder::default().decode(&shard.index.codecs, &mut index, index_bytes)?;
            }
            self.indices.insert(key.into(), is_written.then_some(index));
        }
        let Some(index) = &self.indices[key] else { return Ok(None) };
        let places = ranges.iter().zip(&array.stored.chunk.shape).zip(array.stored.shard_counts());
        let position = places
            .fold(0, |all, ((range, width), count)| all * count + range.start / width % count);
        let word = if shard.index.is_big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        match [0, 1].map(|at| word(index.as_chunks().0[2 * position as usize + at])) {
            [ABSENT, ABSENT] => Ok(None),
            [offset, len] => Ok(Some(offset..offset.checked_add(len).ok_or_else(wrong_length)?)),
        }
    }
}

impl Chunks for ZarrArray {
    fn shape(&self) -> Vec<u64> {
        self.axes.pick(&self.stored.chunk.shape)
    }

    fn stored_len(&self) -> u64 {
        voxel_count(&self.stored.chunk.shape)
    }

    fn index_bytes(&self) -> u64 {
        self.stored.shard.as_ref().map_or(0, |_| (INDICES_BYTES + self.shard_index_bytes()) as u64)
    }

    fn latency(&self) -> Latency {
        if matches!(self.location, Location::Remote(..)) {
            Latency::Remote
        } else {
            Latency::Compressed
        }
    }

    fn own_files(&self) -> &[PathBuf] {
        if let Location::Folder(folder) = &self.location {
            std::slice::from_ref(folder)
        } else {
            &[]
        }
    }

    fn require_unchanged(&self) -> Result<(), Problem> {
        if self.current_version()? == self.version {
            return Ok(());
        }
        Err(Problem::new(
            "it changed while it was being read",
            "run again once it has been written",
        ))
    }

    fn reader(&self) -> ChunkReader<'_> {
        let mut loader =
            Loader { array: self, decoder: Decoder::default(), indices: HashMap::new() };
        Box::new(move |ranges, chunk: &mut Chunk| {
            let stored_ranges = self.axes.expand(ranges);
            for separator in &self.stored.separators {
                let key = self.key(&stored_ranges, separator);
                let is_written = loader.load(&key, &stored_ranges, &mut chunk.samples);
                let state =
                    if matches!(self.location, Location::Folder(_)) { " is damaged" } else { "" };
                if is_written.map_err(|problem| problem.within(format!("chunk {key}{state}")))? {
                    chunk.strides = self.strides();
                    return Ok(());
                }
            }
            chunk.set_uniform(&self.stored.fill, ranges.len());
            Ok(())
        })
    }
}
