//! An output that is a folder with one TIFF file for each plane, such as `z0007.tif` or
//! `t003_c1_z0007.tif`.

use std::io;
use std::path::Path;
use std::sync::Arc;

use gabion::Result;
use gabion::io::Folder;

use super::{Draft, FolderClaim, Output};
use crate::engine::{ChunkStore, ChunkWriter, ChunkedTarget, Destination, Journal, Latency, Level};
use crate::engine::{Order, Storage, Target};
use crate::error::as_unwritable;
use crate::format::{Compressor, tiff};
use crate::job::Job;
use crate::region::{C, Shape, T, Z};
use crate::{Axis, Metadata};

/// Each axis that a name counts, with its slot and the least digits of its number.
const COUNTED: [(Axis, usize, usize); 3] = [(Axis::T, T, 3), (Axis::C, C, 1), (Axis::Z, Z, 4)];

pub(super) struct SlicesDraft {
    output: Output,
    claim: Option<FolderClaim>,
}

fn plane(metadata: &Metadata) -> Shape {
    let [.., height, width] = metadata.full_shape();
    [1, 1, 1, height, width]
}

/// Checks that the folder at `path` holds only slices with names of our kind.
fn require_replaceable(path: &Path) -> io::Result<()> {
    let is_number = |part: &str| {
        part.strip_prefix(['t', 'c', 'z']).is_some_and(|digits| digits.parse::<u64>().is_ok())
    };
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(".tif"));
        let is_slice = stem.is_some_and(|stem| stem.split('_').all(is_number));
        if entry.file_type()?.is_dir() || !(is_slice || name == ".DS_Store") {
            let problem = format!(
                "it is a folder with more or other than Gabion's slices, and {name:?} would be lost"
            );
            return Err(io::Error::other(problem));
        }
    }
    Ok(())
}

impl SlicesDraft {
    pub(super) fn new(output: Output) -> Self {
        Self { output, claim: None }
    }

    fn compressor(&self) -> Compressor {
        self.output.compressor.unwrap_or(Compressor::NONE)
    }
}

impl Destination for SlicesDraft {
    fn name(&self) -> String {
        format!("{:?}", self.output.path)
    }

    fn levels(&self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Level>> {
        metadata.require_named_axes()?;
        if metadata.voxel_count() == 0 {
            return Err(self.output.refusal("its format cannot hold a volume without voxels"));
        }
        drop(
            tiff::slice(metadata, self.compressor())
                .map_err(|problem| self.output.refusal(problem.cause()))?,
        );
        self.output.warn_of_axes(
            job,
            metadata,
            Order::ENGINE.0,
            Some(&Axis::ALL[5 - metadata.spatial_count()..]),
        );
        let chunk = plane(metadata);
        let encoder_bytes = self.compressor().state_bytes(1 << 20);
        Ok(Level::only(
            metadata,
            Storage::Chunked { chunk, shard: chunk, latency: Latency::Compressed, encoder_bytes },
        ))
    }

    fn start(&mut self, _: &Job<'_>, metadata: &Metadata) -> Result<Vec<Box<dyn Target>>> {
        let folder = self.claim.as_ref().expect("it has been claimed").folder.clone();
        Ok(vec![Box::new(ChunkedTarget {
            store: Slices { folder, metadata: metadata.clone(), compressor: self.compressor() },
            shape: metadata.full_shape(),
            chunk: plane(metadata),
            order: Order::ENGINE,
            voxel_bytes: metadata.dtype.bytes(),
            is_sparse: false,
        })])
    }

    fn is_resumable(&self) -> bool {
        self.output.is_resumed
    }

    fn journal(&self) -> Option<&Journal> {
        self.claim.as_ref()?.journal()
    }
}

impl Draft for SlicesDraft {
    fn path(&self) -> &Path {
        &self.output.path
    }

    fn require_folder_replaceable(&self) -> io::Result<()> {
        require_replaceable(&self.output.path)
    }

    fn claim(&mut self, job: &Job<'_>, fingerprint: Option<u64>) -> Result<()> {
        self.claim =
            Some(FolderClaim::new(job, &self.output.path, require_replaceable, fingerprint)?);
        Ok(())
    }

    fn commit(self: Box<Self>, job: &Job<'_>) -> Result<()> {
        self.claim.expect("it has been claimed").publish(job)
    }
}

struct Slices {
    folder: Arc<Folder>,
    metadata: Metadata,
    compressor: Compressor,
}

impl Slices {
    fn name(&self, place: Shape) -> String {
        let shape = self.metadata.full_shape();
        let has_depth = self.metadata.spatial_count() == 3 || !self.metadata.is_series();
        let mut parts = Vec::new();
        for (axis, slot, least_digit_count) in COUNTED {
            let is_counted =
                if slot == Z { has_depth } else { self.metadata.position_of(axis).is_some() };
            let width = least_digit_count.max((shape[slot] - 1).to_string().len());
            if is_counted {
                parts.push(format!("{axis}{:0width$}", place[slot]));
            }
        }
        parts.join("_") + ".tif"
    }
}

impl ChunkStore for Slices {
    fn writer(&self) -> Result<ChunkWriter<'_>> {
        let encode = tiff::slice(&self.metadata, self.compressor);
        let mut encode = encode.map_err(|problem| gabion::Error::other(problem.cause()))?;
        let mut file = Vec::new();
        Ok(Box::new(move |place, voxels| {
            encode(voxels.expect("no plane is left out"), &mut file)?;
            self.folder.write_at(self.name(place), 0, &file).map_err(as_unwritable)
        }))
    }

    fn sync(&self) -> Result<()> {
        self.folder.sync()
    }
}
