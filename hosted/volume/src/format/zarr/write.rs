//! Writes a Zarr array, or the levels of an OME-Zarr image.

use std::array::from_fn;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gabion::Result;
use gabion::io::{File, Folder};

use super::array::{ABSENT, ZarrArray};
use super::labels::{Parent, image_of_labels, listing_files};
use super::location::{Bucket, Location, is_address, join_keys};
use super::metadata;
use super::plan::{ArrayPlan, StorePlan};
use super::replace::require_replaceable;
use super::upload::{Ticket, Upload};
use crate::engine::{ChunkStore, ChunkWriter, ChunkedTarget, Destination, Journal, Latency, Level};
use crate::engine::{Order, Storage, Stream, Target};
use crate::error::{as_unwritable, unwritable};
use crate::format::compressor::Encoder;
use crate::format::output::FolderClaim;
use crate::format::{Axes, Draft, Output, Problem};
use crate::job::Job;
use crate::region::{Region, Shape, flatten, tile_counts, voxel_count};
use crate::{Metadata, Runtime};

pub(in crate::format) struct StoreDraft {
    output: Output,
    is_image: bool,
    parent: Option<Parent>,
    claim: Option<Claim>,
    plan: Option<StorePlan>,
    /// It is dropped after the claim, whose draft lies in it.
    _labels_folder: Option<NewFolder>,
}

enum Claim {
    Folder(Box<FolderClaim>),
    Remote(Upload, Ticket),
}

/// A folder that is removed again unless something has been put into it.
struct NewFolder(PathBuf);

impl Drop for NewFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

impl StoreDraft {
    /// Plans the store of an output. *Collective.*
    pub(in crate::format) fn new(job: &Job<'_>, output: Output, is_image: bool) -> Result<Self> {
        let is_s3 = output.path.to_string_lossy().to_lowercase().starts_with("s3://");
        if is_address(&output.path) && !is_s3 {
            return Err(output
                .refusal("of all addresses, Gabion writes only to those that start with s3://"));
        }
        let read_parent = |image: PathBuf| {
            let parent = || Location::of(job, &image).and_then(Parent::read);
            job.at_head(|| parent().map_err(|problem| unwritable(&output.path, problem.cause())))
        };
        let parent = image_of_labels(&output.path).map(read_parent).transpose()?;
        Ok(Self { output, is_image, parent, claim: None, plan: None, _labels_folder: None })
    }

    fn plan(&self, metadata: &Metadata) -> Result<StorePlan> {
        StorePlan::new(&self.output, metadata, self.is_image, self.parent.as_ref())
    }

    /// Warns of what `plan` does not keep of `metadata`.
    fn warn(&self, job: &Job<'_>, metadata: &Metadata, plan: &StorePlan) {
        let path = &self.output.path;
        let parent = self.parent.as_ref();
        let names = parent.and_then(|parent| parent.last_axes(metadata.spatial_count()));
        let order = Order::ending_in(plan.slots.clone());
        self.output.warn_of_axes(job, metadata, order.0, names.as_deref());
        if parent.is_some_and(|parent| !parent.has_shape_of(metadata)) {
            let warning = "the labels have another shape than the image, so only their own voxel \
                size and origin place them in it";
            job.warn(path, warning);
        }
        let pose = metadata.geometry.pose.as_ref();
        if self.is_image && pose.is_some_and(|pose| pose.upright_directions().is_none()) {
            let warning = "its format cannot flip or turn an axis, so the orientation and the \
                origin are left out";
            job.warn(path, warning);
        }
    }

    fn place(&self) -> Place {
        match self.claim.as_ref().expect("it has been claimed") {
            Claim::Folder(claim) => Place::Folder(claim.folder.clone()),
            Claim::Remote(upload, ticket) => {
                Place::Remote(upload.bucket.clone(), ticket.prefix.clone())
            }
        }
    }
}

/// Returns the error of an output at `path`. A call that was cut short has failed only for that
/// reason.
fn failure(job: &Job<'_>, path: &Path, problem: &Problem) -> gabion::Error {
    job.runtime.check().err().unwrap_or_else(|| unwritable(path, problem.cause()))
}

impl Destination for StoreDraft {
    fn name(&self) -> String {
        format!("{:?}", self.output.path)
    }

    fn levels(&self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Level>> {
        let plan = self.plan(metadata)?;
        self.warn(job, metadata, &plan);
        let latency =
            if is_address(&self.output.path) { Latency::Remote } else { Latency::Compressed };
        let level = |&ArrayPlan { shape, factor, chunk, shard }: &ArrayPlan| {
            let encoder_bytes =
                plan.compressor.state_bytes(voxel_count(&chunk) * metadata.dtype.bytes() as u64);
            let storage = Storage::Chunked { chunk, shard, latency, encoder_bytes };
            Level {
                shape,
                factor,
                storage,
                is_labels: plan.metadata.is_labels,
                converted_dtype: None,
            }
        };
        Ok(plan.arrays.iter().map(level).collect())
    }

    fn start(&mut self, job: &Job<'_>, metadata: &Metadata) -> Result<Vec<Box<dyn Target>>> {
        let plan = self.plan(metadata)?;
        let target = |(index, array): (usize, &ArrayPlan)| -> Box<dyn Target> {
            Box::new(ChunkedTarget {
                store: ArrayStore {
                    place: self.place(),
                    plan: plan.clone(),
                    index,
                    path: self.output.path.clone(),
                    runtime: job.runtime.clone(),
                },
                shape: array.shape,
                chunk: array.chunk,
                order: Order::ending_in(plan.slots.clone()),
                voxel_bytes: metadata.dtype.bytes(),
                is_sparse: true,
            })
        };
        let targets = plan.arrays.iter().enumerate().map(target).collect();
        self.plan = Some(plan);
        Ok(targets)
    }

    fn read_back(&self, _: &Job<'_>, level: usize, metadata: Metadata) -> Result<Stream> {
        let plan = self.plan.as_ref().expect("it has been written");
        let root = match self.place() {
            Place::Folder(folder) => Location::Folder(folder.draft_path().into()),
            Place::Remote(bucket, prefix) => Location::Remote(bucket, prefix),
        };
        let stored = metadata::parse(&plan.array_json(level)).expect("it is our own");
        let stored_axis = |slot: usize| {
            plan.slots.iter().position(|&own| own == slot).expect("each axis is stored")
        };
        let axes = Axes {
            stored_count: plan.slots.len(),
            kept: metadata.slots().into_iter().map(stored_axis).collect(),
        };
        let coding = stored.coding.clone();
        let array = ZarrArray::of_draft(root, plan.path(level), stored, axes);
        Ok(Stream::chunked(metadata, &self.output.path, Arc::new(array), coding))
    }

    fn is_resumable(&self) -> bool {
        self.output.is_resumed
    }

    fn journal(&self) -> Option<&Journal> {
        if let Claim::Folder(claim) = self.claim.as_ref()? { claim.journal() } else { None }
    }
}

impl Draft for StoreDraft {
    fn path(&self) -> &Path {
        &self.output.path
    }

    fn is_label_image(&self) -> bool {
        self.parent.is_some()
    }

    fn require_folder_replaceable(&self) -> std::io::Result<()> {
        require_replaceable(&self.output.path)
    }

    fn claim(&mut self, job: &Job<'_>, fingerprint: Option<u64>) -> Result<()> {
        let path = &self.output.path;
        if !is_address(path) {
            let labels = path.parent().filter(|_| self.parent.is_some() && job.is_head());
            // If it cannot be made, the draft in it fails with the cause.
            self._labels_folder = labels
                .filter(|labels| std::fs::create_dir(labels).is_ok())
                .map(|labels| NewFolder(labels.into()));
            let claim = FolderClaim::new(job, path, require_replaceable, fingerprint)?;
            self.claim = Some(Claim::Folder(Box::new(claim)));
            return Ok(());
        }
        let location =
            job.agree(Location::of(job, path).map_err(|problem| failure(job, path, &problem)))?;
        let Location::Remote(bucket, root) = location else { unreachable!("it is an address") };
        let upload = Upload { bucket, root };
        let ticket =
            job.at_head(|| upload.claim().map_err(|problem| failure(job, path, &problem)))?;
        self.claim = Some(Claim::Remote(upload, ticket));
        Ok(())
    }

    fn commit(mut self: Box<Self>, job: &Job<'_>) -> Result<()> {
        let plan = self.plan.as_ref().expect("it has been written");
        let path = &self.output.path;
        match self.claim.take().expect("it has been claimed") {
            Claim::Folder(claim) => {
                let write = |(name, content)| {
                    claim.folder.write_at(name, 0, format!("{content:#}\n").as_bytes())
                };
                job.at_head(|| {
                    plan.files().into_iter().try_for_each(write).map_err(as_unwritable)
                })?;
                claim.publish(job)?;
            }
            Claim::Remote(upload, ticket) => {
                job.at_head(|| {
                    upload
                        .commit(&ticket, plan.files())
                        .map_err(|problem| failure(job, path, &problem))
                })?;
            }
        }
        if self.parent.is_some() { list_label_image(job, path, plan.version) } else { Ok(()) }
    }
}

/// Adds the label image at `path` to the list of its group. *Collective.*
fn list_label_image(job: &Job<'_>, path: &Path, version: u8) -> Result<()> {
    let folder = path.parent().expect("it lies in a group");
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let list = || {
        let labels = Location::of(job, folder)?;
        let files = listing_files(&labels, version, &name)?.into_iter();
        let files = Vec::from_iter(files.map(|(name, content)| (name, format!("{content:#}\n"))));
        let Location::Remote(bucket, key) = &labels else { return Ok(files) };
        files
            .into_iter()
            .try_for_each(|(name, text)| bucket.put(&join_keys(key, &name), text.into()))?;
        Ok(Vec::new())
    };
    for (name, text) in job.at_head(|| list().map_err(|problem| failure(job, path, &problem)))? {
        let file = File::create(job.world, folder.join(name))?;
        job.at_head(|| file.write_at(0, text.as_bytes()))?;
        if job.runtime.is_synced { file.close_synced() } else { file.close() }?;
    }
    Ok(())
}

/// Where the chunks go.
enum Place {
    Folder(Arc<Folder>),
    Remote(Arc<dyn Bucket>, String),
}

struct ArrayStore {
    place: Place,
    plan: StorePlan,
    index: usize,
    /// The output, for errors.
    path: PathBuf,
    runtime: Runtime,
}

/// A file that is being written: a shard, or a single chunk.
struct OpenFile {
    key: String,
    /// The offset and the length of each chunk.
    index: Vec<[u64; 2]>,
    missing_count: u64,
    len: u64,
    /// All its bytes, if it is remote.
    held: Vec<u8>,
}

impl ArrayStore {
    fn array(&self) -> &ArrayPlan {
        &self.plan.arrays[self.index]
    }

    /// Starts the file at `place` in the grid of files.
    fn open(&self, place: Shape) -> OpenFile {
        let &ArrayPlan { shape, chunk, shard, .. } = self.array();
        let prefix = if self.plan.version == 3 { "c" } else { "" };
        let indices = Vec::from_iter(self.plan.stored(place).iter().map(u64::to_string)).join("/");
        OpenFile {
            key: join_keys(&self.plan.path(self.index), &join_keys(prefix, &indices)),
            index: vec![[ABSENT; 2]; voxel_count(&tile_counts(shard, chunk)) as usize],
            missing_count: voxel_count(
                &Region::tile_at(place, shard, shape).touched(chunk).extent(),
            ),
            len: 0,
            held: Vec::new(),
        }
    }

    fn append(&self, file: &mut OpenFile, bytes: &[u8]) -> Result<()> {
        match &self.place {
            Place::Folder(folder) => {
                folder.write_at(&file.key, file.len, bytes).map_err(as_unwritable)?
            }
            Place::Remote(..) => file.held.extend_from_slice(bytes),
        }
        file.len += bytes.len() as u64;
        Ok(())
    }

    /// Ends a file whose chunks have all come. One without any is left out.
    fn close(&self, mut file: OpenFile) -> Result<()> {
        if file.len == 0 {
            return Ok(());
        }
        if self.array().shard != self.array().chunk {
            let mut index =
                Vec::from_iter(file.index.iter().flatten().flat_map(|word| word.to_le_bytes()));
            append_checksum(&mut index);
            self.append(&mut file, &index)?;
        }
        let Place::Remote(bucket, prefix) = &self.place else { return Ok(()) };
        let outcome = bucket.put(&join_keys(prefix, &file.key), file.held);
        self.runtime.check()?;
        outcome.map_err(|problem| unwritable(&self.path, problem.cause()))
    }
}

fn append_checksum(bytes: &mut Vec<u8>) {
    bytes.extend(crc32c::crc32c(bytes).to_le_bytes());
}

impl ChunkStore for ArrayStore {
    fn writer(&self) -> Result<ChunkWriter<'_>> {
        let plan = &self.plan;
        let &ArrayPlan { chunk, shard, .. } = self.array();
        let multiples = tile_counts(shard, chunk);
        let order = Order::ending_in(plan.slots.clone());
        let mut encoder = Encoder::new(plan.compressor, plan.metadata.dtype.bytes())?;
        if plan.version == 3 {
            encoder = encoder.without_checksum()?;
        }
        let mut files = HashMap::new();
        Ok(Box::new(move |place, voxels| {
            let file_place: Shape = from_fn(|axis| place[axis] / multiples[axis]);
            let mut file = files.remove(&file_place).unwrap_or_else(|| self.open(file_place));
            if let Some(voxels) = voxels {
                let packed = encoder.encode(voxels)?;
                if plan.version == 3 {
                    append_checksum(packed);
                }
                let within: Shape = from_fn(|axis| place[axis] % multiples[axis]);
                file.index[flatten(order.apply(&within), order.apply(&multiples)) as usize] =
                    [file.len, packed.len() as u64];
                self.append(&mut file, packed)?;
            }
            file.missing_count -= 1;
            if file.missing_count == 0 {
                return self.close(file);
            }
            files.insert(file_place, file);
            Ok(())
        }))
    }

    fn sync(&self) -> Result<()> {
        if let Place::Folder(folder) = &self.place { folder.sync() } else { Ok(()) }
    }
}
