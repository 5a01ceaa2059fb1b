//! An open input: its description, its files, and the watch on them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gabion::Result;
use gabion::io::{MAX_FILE_BYTES, Watch};

use super::handle::{Depth, Handle};
use super::{Description, Flat, Input, Original, Problem, StatedScale, Voxels};
use super::{wrong_axis_count, zarr};
use crate::engine::{FlatArray, Order, Stream, require_room};
use crate::error::{argument, unreadable};
use crate::job::Job;
use crate::metadata::{Naming, complete, letters, show_shape};
use crate::region::voxel_count;
use crate::{Axis, Metadata};

pub(crate) struct Opened {
    path: PathBuf,
    description: Description,
    /// The files that were opened. A flat array lies in the first.
    handles: Vec<Handle>,
    /// On rank 0, the files that the chunks read by themselves.
    watch: Option<Watch>,
}

/// Resolves the links in `path`, as far as it exists.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_default();
    let resolve = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
    path.ancestors().find_map(resolve).unwrap_or(path.clone()).components().collect()
}

impl Opened {
    /// Opens `input` as far as a plan needs it, and gives its warnings. *Collective.*
    pub(crate) fn header(job: &Job<'_>, input: &Input) -> Result<Self> {
        Self::open(job, input, Depth::Header)
    }

    fn open(job: &Job<'_>, input: &Input, depth: Depth) -> Result<Self> {
        let describe = || -> Result<Self> {
            let (handles, description) = input.describe(job, depth)?;
            Ok(Self { path: input.path.clone(), description, handles, watch: None })
        };
        let mut opened = describe()?;
        // Only a description says what to watch, so the one that counts is made under watch.
        if !opened.description.own_files().is_empty() {
            let own_files = opened.description.own_files();
            let started = if job.is_head() { Watch::start(own_files).map(Some) } else { Ok(None) };
            let watch = job.agree(started)?;
            let first_names = job.at_head(|| Ok(opened.own_names()))?;
            opened.close(job)?;
            opened = Self { watch, ..describe()? };
            let is_same = opened.own_names() == first_names;
            job.agree(if is_same {
                Ok(())
            } else {
                Err(opened.refusal("it changed while it was being read"))
            })?;
        }
        opened.check().map_err(|problem| opened.refusal(problem))?;
        opened.choose_scale(input.applies_scale)?;
        for warning in &opened.description.warnings {
            job.warn(&opened.path, warning);
        }
        Ok(opened)
    }

    /// Returns a number that stands for the names of the files that its chunks read by themselves.
    fn own_names(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for path in self.description.own_files() {
            path.file_name().hash(&mut hasher);
        }
        hasher.finish()
    }

    fn refusal(&self, problem: impl ToString) -> gabion::Error {
        let path = match (&self.description.voxels, self.handles.first()) {
            (Voxels::Flat(_), Some(handle)) => &handle.path,
            _ => &self.path,
        };
        unreadable(path, problem)
    }

    /// Checks that the description is that of a volume, and suits the size of the file.
    fn check(&self) -> Result<(), Problem> {
        let Description { shape, coding, voxels, .. } = &self.description;
        if !(1..=5).contains(&shape.len()) {
            return Err(wrong_axis_count(shape));
        }
        let claim = format!("{} {} voxels", show_shape(shape), coding.sample);
        // A length beside one of zero must still be one that can be computed with.
        let room_len =
            shape.iter().map(|&len| u128::from(len.max(1))).fold(1, u128::saturating_mul);
        let len = if shape.contains(&0) { 0 } else { room_len };
        match voxels {
            Voxels::Flat(flat) if self.handles[0].preview.is_none() => {
                check_size(
                    &claim,
                    len.saturating_mul(coding.sample.bytes() as u128),
                    *flat,
                    self.handles[0].bytes,
                )?;
            }
            Voxels::Chunked(chunks) if chunks.shape().contains(&0) => {
                return Err("its chunks are empty".into());
            }
            _ => {}
        }
        if room_len > (MAX_FILE_BYTES / 16).into() {
            return Err(format!("{claim} are too many").into());
        }
        Ok(())
    }

    /// Applies the file's scale if that is wanted, and else warns of it.
    fn choose_scale(&mut self, applies_scale: bool) -> Result<()> {
        const KEPT: &str = "the stored values are read";
        let description = &mut self.description;
        match (description.stated_scale.take(), applies_scale) {
            (None, _) => {}
            (Some(StatedScale { scale: Some(scale), .. }), true) => {
                description.coding.scale = Some(scale)
            }
            (Some(StatedScale { statement, scale: None }), true) => {
                let advice = "Gabion cannot apply that, so leave out --apply-scale";
                return Err(unreadable(&self.path, Problem::new(statement, advice)));
            }
            (Some(StatedScale { statement, scale }), false) => {
                let option = if scale.is_some() { ", unless you add --apply-scale" } else { "" };
                description.warnings.push(format!("{statement}; {KEPT}{option}"));
            }
        }
        Ok(())
    }

    /// Returns the scratch room that its voxels need, if they are a compressed stream or text.
    pub(crate) fn unpacked_bytes(&self) -> Option<u64> {
        let Description { shape, coding, voxels: Voxels::Flat(flat), .. } = &self.description
        else {
            return None;
        };
        let voxel_bytes = voxel_count(shape) * coding.sample.bytes() as u64;
        self.handles[0].preview.as_ref().map(|_| flat.offset.saturating_add(voxel_bytes))
    }

    /// Unpacks the input's voxels into scratch, if they need that. *Collective.*
    pub(crate) fn unpack(&mut self, job: &Job<'_>, input: &Input) -> Result<()> {
        let Some(bytes) = self.unpacked_bytes() else { return Ok(()) };
        require_room(job, bytes)?;
        // The first opening is watched for as long as the second takes.
        std::mem::replace(self, Self::open(job, input, Depth::Whole)?).close(job)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn format(&self) -> &'static str {
        self.description.format
    }

    pub(crate) fn is_offloaded(&self) -> bool {
        self.handles.iter().any(|handle| handle.file.concentrators().is_empty())
    }

    /// Returns the input's whole volume. Unless the input names its axes, it takes the names of the
    /// first of `models` that has its shape.
    pub(crate) fn stream(&self, input: &Input, models: &[Metadata]) -> Result<Stream> {
        let mut metadata = self.metadata(input, models)?;
        if let Some(sizes) = &input.voxel_size {
            metadata = metadata.with_voxel_size(sizes)?;
        }
        let coding = self.description.coding.clone();
        Ok(match &self.description.voxels {
            &Voxels::Flat(Flat { offset, is_fortran, .. }) => {
                let mut slots = metadata.slots();
                if is_fortran {
                    slots.reverse();
                }
                let file = self.handles[0].file.clone();
                let shape = metadata.full_shape();
                FlatArray { file, offset, shape, order: Order::ending_in(slots), coding }
                    .into_stream(metadata, &self.path)
            }
            Voxels::Chunked(chunks) => {
                metadata.chunks = Some(chunks.shape());
                Stream::chunked(metadata, &self.path, chunks.clone(), coding)
            }
        })
    }

    fn metadata(&self, input: &Input, models: &[Metadata]) -> Result<Metadata> {
        let Description { shape, names, coding, geometry, channels, .. } = &self.description;
        let stated = if names.is_empty() { vec![None; shape.len()] } else { names.clone() };
        let (own_axes, own_naming) = complete(&stated);
        let is_unnamed = stated.iter().all(Option::is_none);
        let model = models.iter().find(|model| is_unnamed && model.shape == *shape);
        let (axes, naming) = match (&input.axes, model) {
            (Some(axes), _) => (self.fit_axes(axes)?, Naming::Stated),
            (None, Some(model)) => (model.axes.clone(), model.naming),
            (None, None) => (own_axes.clone(), own_naming),
        };
        let spatial_axes =
            |axes: &[Axis]| Vec::from_iter((0..axes.len()).filter(|&axis| axes[axis].is_spatial()));
        let spatial = spatial_axes(&axes);
        let own_spatial = spatial_axes(&own_axes);
        // The entry in the file's lists of each spatial axis. One that it lacks gets none.
        let entry = |axis: usize| {
            let known = if own_naming == Naming::Guessed { &spatial } else { &own_spatial };
            let from_end = known.iter().rev().position(|&own| own == axis)?;
            geometry.spacing.len().checked_sub(from_end + 1)
        };
        let has_all = geometry.spacing.len() == shape.len();
        let entries = spatial
            .iter()
            .map(|&axis| if has_all { axis } else { entry(axis).unwrap_or(usize::MAX) });
        let mut geometry = geometry.clone().pick(&Vec::from_iter(entries));
        if spatial != own_spatial {
            geometry.original = Original::None;
        }
        let is_same = |axis: Axis| {
            axes.iter().zip(&own_axes).all(|(&new, &own)| (new == axis) == (own == axis))
        };
        Ok(Metadata {
            shape: shape.clone(),
            dtype: coding.dtype(),
            time_step_seconds: self.description.time_step_seconds.filter(|_| is_same(Axis::T)),
            time_origin_steps: self.description.time_origin_steps,
            first_time: 0,
            channels: if is_same(Axis::C) { channels.clone() } else { Vec::new() },
            is_labels: self.description.is_labels,
            chunks: None,
            geometry,
            axes,
            naming,
        })
    }

    /// Returns the user's names for the axes that are kept.
    fn fit_axes(&self, axes: &[Axis]) -> Result<Vec<Axis>> {
        let Description { shape, kept, .. } = &self.description;
        let fitted = match kept {
            Some(kept) if kept.stored_count == axes.len() => kept.pick(axes),
            _ => axes.into(),
        };
        if fitted.len() == shape.len() && Axis::are_valid(&fitted) {
            return Ok(fitted);
        }
        let names = letters(axes);
        let shape = show_shape(shape);
        let path = &self.path;
        Err(argument(format!("the axes {names} do not suit the {shape} voxels of {path:?}")))
    }

    /// Fails if writing `output` would change this input. A label image may lie in an OME image.
    pub(crate) fn protect(&self, output: &Path, is_label_image: bool) -> Result<()> {
        let is_input =
            || argument(format!("the output {output:?} is the input; choose another name"));
        let is_inside = || {
            argument(format!("the output {output:?} is inside the input; choose another folder"))
        };
        if zarr::is_address(&self.path) || zarr::is_address(output) {
            return match (self.path.starts_with(output), output.starts_with(&self.path)) {
                (true, _) => Err(is_input()),
                (_, true) if !is_label_image => Err(is_inside()),
                _ => Ok(()),
            };
        }
        // Only the job's offload service sees such a file, so its name must tell.
        if gabion::io::is_served(output) && real_path(output) == real_path(&self.path) {
            return Err(is_input());
        }
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let own_files = self.description.own_files().iter();
        let files = [&self.path]
            .into_iter()
            .chain(self.handles.iter().map(|handle| &handle.path))
            .chain(own_files.clone());
        let holds_a_file = |output| {
            files.clone().any(|file| {
                real_path(file).ancestors().any(|holder| identity(holder) == Some(output))
            })
        };
        let would_replace = output.is_file()
            || zarr::is_node(output)
            || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        if would_replace && identity(output).is_some_and(holds_a_file) {
            return Err(is_input());
        }
        let real_output = real_path(output);
        let mut folders = own_files.take(1).chain((!is_label_image).then_some(&self.path));
        if folders.any(|folder| real_output.starts_with(real_path(folder))) {
            Err(is_inside())
        } else {
            Ok(())
        }
    }

    /// Returns, on rank 0, a number that stands for the state of the input's files.
    pub(crate) fn fingerprint(&self) -> Result<u64> {
        if zarr::is_address(&self.path) {
            return Err(argument("--resume cannot tell whether a store at an address has changed"));
        }
        let mut hasher = DefaultHasher::new();
        self.watch.as_ref().map(Watch::fingerprint).hash(&mut hasher);
        for handle in &self.handles {
            handle.fingerprint.hash(&mut hasher);
        }
        Ok(hasher.finish())
    }

    /// Fails if the input has changed. All ranks must have read what they need. *Collective.*
    pub(crate) fn close(self, job: &Job<'_>) -> Result<()> {
        let Self { path, description, handles, watch } = self;
        job.at_head(|| {
            if let Voxels::Chunked(chunks) = &description.voxels {
                chunks.require_unchanged().map_err(|problem| unreadable(&path, problem))?;
            }
            watch.as_ref().map_or(Ok(()), Watch::check)
        })?;
        drop(description);
        handles.into_iter().try_for_each(Handle::close)
    }
}

fn check_size(claim: &str, needed: u128, flat: Flat, file_bytes: u64) -> Result<(), Problem> {
    let held = u128::from(file_bytes.saturating_sub(flat.offset));
    // NumPy and most other libraries ignore what follows an array.
    if needed == held || (needed < held && !flat.is_all) {
        return Ok(());
    }
    let need = format!("{claim} need {needed} bytes");
    Err(match flat.offset {
        0 => Problem::new(format!("{need}, but it has {held}"), "check its shape and type"),
        _ if needed < held => format!("{need}, but {held} follow the header").into(),
        _ => format!("it is truncated: {need}, but {held} follow the header").into(),
    })
}
