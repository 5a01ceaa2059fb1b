//! An output that is one file, or a striped set.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion::Result;
use gabion::io::{Copier, File, Options, Placement};
use gabion_accel::Kernels;

use super::layout::{FileFormat, no_extent};
use super::resume_folder::ResumeFolder;
use super::{Chunking, Draft, Layout, Output};
use crate::buffer::Buffer;
use crate::dtype::with_sample;
use crate::engine::{ChunkStore, ChunkWriter, ChunkedTarget, Destination, FlatTarget, Journal};
use crate::engine::{Latency, Level, Order, Slots, Storage, Target, Writer};
use crate::error::unwritable;
use crate::format::compressor::{Encoder, Kind};
use crate::format::handle::BUFFER_BYTES;
use crate::format::real_path;
use crate::job::Job;
use crate::region::{Shape, flatten, tile_counts, voxel_count};
use crate::{Compressor, Dtype, Metadata};

/// The magic numbers of NFS, SMB, CIFS, SMB2, FUSE and 9P. Their clients may write back whole pages
/// from their caches, over what another host has written to the same page.
const INCOHERENT_FILE_SYSTEMS: [u32; 6] =
    [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x6573_5546, 0x0102_1997];

pub(super) struct FileDraft {
    output: Output,
    format: FileFormat,
    is_gzipped: bool,
    file: Option<Arc<File>>,
    resume_folder: Option<ResumeFolder>,
    started: Option<Started>,
}

struct Started {
    layout: Layout,
    body: Body,
}

enum Body {
    Flat { end: u64 },
    Chunked(Slots),
}

impl FileDraft {
    pub(super) fn new(output: Output, format: FileFormat, is_gzipped: bool) -> Self {
        Self { output, format, is_gzipped, file: None, resume_folder: None, started: None }
    }

    fn layout(&self, job: &Job<'_>, metadata: &Metadata) -> Result<Layout> {
        let layout = self.format.layout(job, &self.output, metadata)?;
        if self.is_gzipped { layout.gzipped(metadata.full_shape()) } else { Ok(layout) }
    }

    /// Calls `open` so that each rank writes for itself, if that is safe and works. Else rank 0
    /// serves the file. *Collective.*
    fn open_for_all(&self, job: &Job<'_>, open: impl Fn(&Options) -> Result<File>) -> Result<File> {
        let world = job.world;
        let options = job.io_options();
        if world.rank_count() > 1 && job.runtime.offload.is_none() {
            let folder = real_path(&self.output.path).with_file_name("");
            let kind = rustix::fs::statfs(&folder).ok().map(|found| found.f_type as u32);
            let is_one_host = world.host_rank_count() >= world.rank_count();
            let is_coherent =
                is_one_host || kind.is_some_and(|kind| !INCOHERENT_FILE_SYSTEMS.contains(&kind));
            if world.all_reduce_pairwise(is_coherent, |a, b| a && b)?
                && let Ok(file) = open(&options.clone().placement(Placement::Direct))
            {
                return Ok(file);
            }
        }
        open(&options)
    }
}

impl Destination for FileDraft {
    fn name(&self) -> String {
        format!("{:?}", self.output.path)
    }

    fn levels(&self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Level>> {
        let Layout { order, dtype, chunking, .. } = self.layout(job, metadata)?;
        let storage = match chunking {
            None => Storage::Flat(order),
            Some(Chunking { chunk, compressor, .. }) => Storage::Chunked {
                chunk,
                shard: chunk,
                latency: if compressor.kind == Kind::None {
                    Latency::Uncompressed
                } else {
                    Latency::Compressed
                },
                encoder_bytes: compressor.state_bytes(voxel_count(&chunk) * dtype.bytes() as u64),
            },
        };
        let mut levels = Level::only(metadata, storage);
        if dtype != metadata.dtype {
            levels[0].converted_dtype = Some(dtype);
        }
        Ok(levels)
    }

    fn start(&mut self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Box<dyn Target>>> {
        let layout = self.layout(job, metadata)?;
        let file = self.file.clone().expect("it has been claimed");
        let shape = metadata.full_shape();
        let order = layout.order;
        let offset = layout.header.bytes();
        let voxel_bytes = layout.dtype.bytes();
        let (mut target, body): (Box<dyn Target>, _) = match layout.chunking {
            None => {
                let end = offset + voxel_count(&shape) * voxel_bytes as u64;
                // A write that extends a file costs more than one inside it.
                job.at_head(|| file.set_size(end))?;
                (
                    Box::new(FlatTarget { file, offset, shape, order, voxel_bytes }),
                    Body::Flat { end },
                )
            }
            Some(Chunking { chunk, is_sparse, compressor }) => {
                let counts = tile_counts(shape, chunk);
                let slot_bytes = compressor.bound(voxel_count(&chunk) * voxel_bytes as u64);
                let slots = Slots::create(job, file, offset, slot_bytes, voxel_count(&counts))?;
                let store =
                    FileChunks { slots: slots.clone(), counts, order, compressor, voxel_bytes };
                (
                    Box::new(ChunkedTarget { store, shape, chunk, order, voxel_bytes, is_sparse }),
                    Body::Chunked(slots),
                )
            }
        };
        if layout.dtype != metadata.dtype {
            target = Box::new(Converting {
                inner: target,
                from: metadata.dtype,
                to: layout.dtype,
                path: self.output.path.clone(),
            });
        }
        self.started = Some(Started { layout, body });
        Ok(vec![target])
    }

    fn is_resumable(&self) -> bool {
        self.output.is_resumed
    }

    fn journal(&self) -> Option<&Journal> {
        self.resume_folder.as_ref().map(|resume_folder| &resume_folder.journal)
    }
}

impl Draft for FileDraft {
    fn path(&self) -> &Path {
        &self.output.path
    }

    fn claim(&mut self, job: &Job<'_>, fingerprint: Option<u64>) -> Result<()> {
        let path = &self.output.path;
        let file = match fingerprint {
            Some(fingerprint) => {
                // Only a draft finds all that would keep the name from being given.
                File::create(job.world, path)?.discard()?;
                let resume_folder = ResumeFolder::take(job, path, fingerprint, |data| {
                    std::fs::File::create_new(data).map(drop)
                })?;
                let file = self.open_for_all(job, |options| {
                    options.clone().writable(true).open(job.world, resume_folder.data())
                })?;
                self.resume_folder = Some(resume_folder);
                file
            }
            None if job.runtime.stripes.is_some() => {
                job.io_options().create_set(job.world, path)?
            }
            None => self.open_for_all(job, |options| options.create(job.world, path))?,
        };
        self.file = Some(Arc::new(file));
        Ok(())
    }

    fn commit(self: Box<Self>, job: &Job<'_>) -> Result<()> {
        let Started { layout: Layout { header, .. }, body } =
            self.started.expect("it has been written");
        let file = self.file.expect("it has been claimed");
        let end = match &body {
            Body::Chunked(slots) => {
                if let Some(resume_folder) = &self.resume_folder {
                    resume_folder.forget_tasks(job)?;
                }
                slots.compact(job)?
            }
            &Body::Flat { end } => end,
        };
        job.at_head(|| {
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, file.cursor());
            match &body {
                Body::Chunked(slots) => header.write(&mut out, end, &mut slots.extents())?,
                Body::Flat { .. } => header.write(&mut out, end, &mut no_extent)?,
            }
            out.flush()?;
            file.set_size(end)
        })?;
        drop(body);
        let file = Arc::into_inner(file).expect("its targets have ended");
        let is_synced = job.runtime.is_synced;
        if is_synced { file.close_synced() } else { file.close() }?;
        let Some(resume_folder) = self.resume_folder else { return Ok(()) };
        job.at_head(|| {
            let Ok(old) = resume_folder.destination.metadata() else { return Ok(()) };
            std::fs::set_permissions(resume_folder.data(), old.permissions())
                .map_err(|cause| unwritable(&resume_folder.destination, cause))
        })?;
        Copier::new(job.world)
            .sync(is_synced)
            .rename(resume_folder.data(), &resume_folder.destination)?;
        resume_folder.remove(job)
    }
}

/// The chunks of a file, in its own order.
struct FileChunks {
    slots: Slots,
    counts: Shape,
    order: Order,
    compressor: Compressor,
    voxel_bytes: usize,
}

impl ChunkStore for FileChunks {
    fn writer(&self) -> Result<ChunkWriter<'_>> {
        let mut encoder = Encoder::new(self.compressor, self.voxel_bytes)?;
        Ok(Box::new(move |place, chunk| {
            let Some(bytes) = chunk else { return Ok(()) };
            let index = flatten(self.order.apply(&place), self.order.apply(&self.counts));
            self.slots.put(index, encoder.encode(bytes)?)
        }))
    }

    fn sync(&self) -> Result<()> {
        self.slots.file.sync()
    }
}

/// Stores voxels in another type, because the format lacks theirs. A float64 is rounded to fit, and
/// an integer that would change is an error.
struct Converting {
    inner: Box<dyn Target>,
    from: Dtype,
    to: Dtype,
    path: PathBuf,
}

impl Converting {
    fn convert(&self, from: &[u8], to: &mut [u8]) -> Result<()> {
        const PIECE_LEN: usize = 1024;
        /// Every integer up to this is a float32.
        const MAX_EXACT: f64 = (1 << f32::MANTISSA_DIGITS) as f64;
        let limit = if self.from.is_float() { f32::MAX.into() } else { MAX_EXACT };
        let mut reals = [0.0; PIECE_LEN];
        for (from, to) in from
            .chunks(PIECE_LEN * self.from.bytes())
            .zip(to.chunks_mut(PIECE_LEN * self.to.bytes()))
        {
            let reals = &mut reals[..to.len() / self.to.bytes()];
            self.from.convert_to_reals(Kernels::best(), from, reals);
            if let Some(value) = reals.iter().find(|value| value.is_finite() && value.abs() > limit)
            {
                let problem =
                    format!("its format has float32 for {}, which cannot hold {value}", self.from);
                return Err(unwritable(&self.path, problem));
            }
            with_sample!(self.to, T => {
                for (voxel, &value) in bytemuck::cast_slice_mut(to).iter_mut().zip(&*reals) {
                    *voxel = value as T;
                }
            });
        }
        Ok(())
    }
}

impl Target for Converting {
    fn writer(&self) -> Result<Writer<'_>> {
        let mut write = self.inner.writer()?;
        let mut converted = Buffer::default();
        Ok(Box::new(move |region, bytes| {
            converted.resize(region.len() * self.to.bytes());
            self.convert(bytes, &mut converted)?;
            write(region, &converted)
        }))
    }

    fn sync(&self) -> Result<()> {
        self.inner.sync()
    }
}
