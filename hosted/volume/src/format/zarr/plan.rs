//! The arrays that a Zarr output has, and its metadata.

use std::array::from_fn;

use gabion::Result;
use serde_json::{Value, json};

use super::labels::Parent;
use super::location::{is_address, join_keys};
use crate::format::compressor::Kind;
use crate::format::output::default_chunk;
use crate::format::{Compressor, Levels, Output};
use crate::metadata::{Channel, Naming};
use crate::region::{C, Shape, T, X, Y, Z, one_frame, spatial, tile_counts, voxel_count};
use crate::{Axis, Dtype, Metadata};

/// Default shards grow until an array has at most this many files, or they reach their limits.
const FILE_COUNT: u64 = 64;
const MAX_SHARD_DEPTH: u64 = 1024;
/// A worker holds one layer of a shard's chunks, so width costs memory, and depth does not. Only an
/// array that would have very many files gets the larger of these layers.
const MAX_LAYER_LEN: u64 = 1 << 20;
const MAX_WIDE_LAYER_LEN: u64 = 1 << 22;
const MANY_FILES_COUNT: u64 = 1 << 16;
/// A remote shard stays in memory until it is whole.
const MAX_REMOTE_SHARD_LEN: u64 = 1 << 21;
const MAX_SHARD_CHUNK_COUNT: u64 = 1 << 20;
const MAX_LEVEL_COUNT: u32 = 64;
const IS_BIG_ENDIAN: bool = cfg!(target_endian = "big");
const COLOURS: [&str; 6] = ["00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000", "0000FF"];

/// One array of a store.
#[derive(Clone)]
pub(super) struct ArrayPlan {
    pub(super) shape: Shape,
    /// How much coarser it is than the level before.
    pub(super) factor: [u64; 3],
    pub(super) chunk: Shape,
    /// The shape of a shard, or that of a chunk where there are no shards.
    pub(super) shard: Shape,
}

#[derive(Clone)]
pub(super) struct StorePlan {
    pub(super) metadata: Metadata,
    pub(super) version: u8,
    pub(super) compressor: Compressor,
    /// The slot of each stored axis.
    pub(super) slots: Vec<usize>,
    pub(super) arrays: Vec<ArrayPlan>,
    pub(super) is_image: bool,
    /// The image whose labels it has.
    parent: Option<Parent>,
}

impl StorePlan {
    pub(super) fn new(
        output: &Output,
        metadata: &Metadata,
        is_image: bool,
        parent: Option<&Parent>,
    ) -> Result<Self> {
        let version = output.zarr_version.or(parent.map(|parent| parent.version)).unwrap_or(3);
        let compressor = output.compressor.unwrap_or(Compressor::ZSTD);
        let has_shards = output.shards.as_ref().is_some_and(|shards| !shards.is_empty());
        for (is_wrong, problem) in [
            (!matches!(version, 2 | 3), "the versions of Zarr are 2 and 3"),
            (version == 2 && has_shards, "only Zarr 3 has shards"),
            (
                compressor.kind == Kind::Lzw,
                "the compressors of Zarr are zstd, gzip, blosc and none",
            ),
            (
                is_image && metadata.spatial_count() < 2,
                "an OME image has two or three axes in space",
            ),
            (
                parent.is_some_and(|parent| parent.version != version),
                "a label image has the Zarr version of its image",
            ),
            (
                parent.is_some() && output.levels.is_some_and(|levels| levels != Levels::Auto),
                "a label image has the levels of its image",
            ),
            (
                parent.is_some() && metadata.dtype.is_float(),
                "a label image has integers; add the step threshold, label or cast",
            ),
        ] {
            if is_wrong {
                return Err(output.refusal(problem));
            }
        }
        let (mut metadata, mut slots) = (metadata.clone(), metadata.slots());
        if is_image {
            metadata.require_named_axes()?;
            slots.sort_unstable();
        }
        if let Some(parent) = parent {
            slots = parent.slots_for(&metadata).map_err(|problem| output.refusal(&problem))?;
            metadata.is_labels = true;
            // The standard has no bool, and its bytes are those of uint8.
            if metadata.dtype == Dtype::Bool {
                metadata.dtype = Dtype::U8;
            }
        }
        let levels = match parent {
            Some(parent) => parent.levels_for(metadata.full_shape()),
            None => pyramid(output, &metadata)?,
        };
        let array = |(shape, factor)| {
            // The full resolution gets just the chunks that were asked for, even if it is smaller.
            let is_as_asked = output.chunks.is_some() && shape == metadata.full_shape();
            let chunk = output.chunk(&metadata, if is_as_asked { [u64::MAX; 5] } else { shape })?;
            let shard = if version == 2 { chunk } else { shard(output, &metadata, shape, chunk)? };
            Ok(ArrayPlan { shape, factor, chunk, shard })
        };
        let arrays = levels.into_iter().map(array).collect::<Result<_>>()?;
        Ok(Self { metadata, version, compressor, slots, arrays, is_image, parent: parent.cloned() })
    }

    /// Returns the path of the array with this `index` in the store.
    pub(super) fn path(&self, index: usize) -> String {
        if self.is_image { index.to_string() } else { String::new() }
    }

    /// Picks the stored axes.
    pub(super) fn stored<V: Copy>(&self, values: [V; 5]) -> Vec<V> {
        self.slots.iter().map(|&slot| values[slot]).collect()
    }

    /// Returns the name of each stored axis, unless a plain array's are only the usual ones.
    fn names(&self) -> Option<Vec<String>> {
        let Metadata { axes, naming, .. } = &self.metadata;
        if let Some(parent) = &self.parent {
            return Some(parent.names());
        }
        let is_known =
            *naming == Naming::Stated || (*naming == Naming::Usual && self.metadata.is_series());
        let names = self.stored(self.metadata.expand(axes, Axis::X));
        (is_known || self.is_image).then(|| names.iter().map(Axis::to_string).collect())
    }

    /// Returns the metadata of the array with this `index`.
    pub(super) fn array_json(&self, index: usize) -> Value {
        let array = &self.arrays[index];
        if self.version == 2 { self.array_json_2(array) } else { self.array_json_3(array) }
    }

    fn fill_value(&self) -> Value {
        if self.metadata.dtype == Dtype::Bool { json!(false) } else { json!(0) }
    }

    fn array_json_2(&self, &ArrayPlan { shape, chunk, .. }: &ArrayPlan) -> Value {
        let (dtype, level) = (self.metadata.dtype, self.compressor.level);
        let order = if dtype.bytes() == 1 {
            '|'
        } else if IS_BIG_ENDIAN {
            '>'
        } else {
            '<'
        };
        let compressor = match self.compressor.kind {
            Kind::Zstd => json!({"id": "zstd", "level": level}),
            Kind::Gzip => json!({"id": "gzip", "level": level}),
            Kind::Blosc => json!({
                "id": "blosc", "cname": "lz4", "clevel": level, "shuffle": 1, "blocksize": 0,
            }),
            _ => Value::Null,
        };
        json!({
            "zarr_format": 2, "shape": self.stored(shape), "chunks": self.stored(chunk),
            "dtype": format!("{order}{}", dtype.code()), "compressor": compressor,
            "fill_value": self.fill_value(), "order": "C", "filters": null,
            "dimension_separator": "/",
        })
    }

    fn array_json_3(&self, &ArrayPlan { shape, chunk, shard, .. }: &ArrayPlan) -> Value {
        let (dtype, level) = (self.metadata.dtype, self.compressor.level);
        let endian = if IS_BIG_ENDIAN { "big" } else { "little" };
        let mut codecs = vec![configured("bytes", json!({"endian": endian}))];
        codecs.extend(match self.compressor.kind {
            Kind::Zstd => Some(configured("zstd", json!({"level": level, "checksum": false}))),
            Kind::Gzip => Some(configured("gzip", json!({"level": level}))),
            Kind::Blosc => {
                let configuration = json!({
                    "cname": "lz4", "clevel": level, "shuffle": "shuffle",
                    "typesize": dtype.bytes(), "blocksize": 0,
                });
                Some(configured("blosc", configuration))
            }
            _ => None,
        });
        codecs.push(json!({"name": "crc32c"}));
        if shard != chunk {
            let index_codecs =
                json!([configured("bytes", json!({"endian": "little"})), {"name": "crc32c"}]);
            let sharding = json!({
                "chunk_shape": self.stored(chunk), "codecs": codecs,
                "index_codecs": index_codecs, "index_location": "end",
            });
            codecs = vec![configured("sharding_indexed", sharding)];
        }
        let mut array = json!({
            "zarr_format": 3, "node_type": "array", "shape": self.stored(shape), "data_type": dtype,
            "chunk_grid": configured("regular", json!({"chunk_shape": self.stored(shard)})),
            "chunk_key_encoding": configured("default", json!({"separator": "/"})),
            "fill_value": self.fill_value(), "codecs": codecs,
        });
        if let Some(names) = self.names() {
            array["dimension_names"] = json!(names);
        }
        array
    }

    /// Lists each file of metadata, with its path. The one that makes the store visible is the
    /// last.
    pub(super) fn files(&self) -> Vec<(String, Value)> {
        let mut files = Vec::new();
        for index in 0..self.arrays.len() {
            let path = |name| join_keys(&self.path(index), name);
            if let Some(names) = self.names().filter(|_| self.version == 2) {
                files.push((path(".zattrs"), json!({"_ARRAY_DIMENSIONS": names})));
            }
            files.push((
                path(if self.version == 2 { ".zarray" } else { "zarr.json" }),
                self.array_json(index),
            ));
        }
        if self.is_image {
            files.extend(group_files(self.version, self.ome()));
        }
        files
    }

    /// Returns what OME says about the image.
    fn ome(&self) -> Value {
        let first_time = self.metadata.first_time;
        let own =
            self.parent.as_ref().and_then(|parent| parent.pyramid_for(&self.arrays, first_time));
        let mut pyramid = own.unwrap_or_else(|| self.pyramid_json());
        let mut ome = json!({});
        if self.parent.is_some() {
            ome["image-label"] = json!({"source": {"image": "../../"}});
        } else if !self.metadata.is_labels
            && self.metadata.channels.iter().any(|channel| channel.name.is_some())
        {
            let channels = self
                .metadata
                .channels
                .iter()
                .enumerate()
                .map(|(index, channel)| self.channel_json(index, channel));
            ome["omero"] = json!({"channels": Vec::from_iter(channels)});
        } else if self.metadata.is_labels {
            ome["image-label"] = json!({});
        }
        if self.version == 2 {
            pyramid["version"] = json!("0.4");
            if let Some(label) = ome.get_mut("image-label") {
                label["version"] = json!("0.4");
            }
        }
        ome["multiscales"] = json!([pyramid]);
        ome
    }

    fn channel_json(&self, index: usize, channel: &Channel) -> Value {
        let [least, greatest] = self.metadata.dtype.range().map(|end| end as f64);
        let [start, end] = channel.window.unwrap_or([least, greatest]);
        let usual_colour = if self.metadata.channels.len() == 1 {
            "FFFFFF"
        } else {
            COLOURS[index % COLOURS.len()]
        };
        json!({
            "label": channel.name.clone().unwrap_or(index.to_string()),
            "color": channel.colour.as_deref().unwrap_or(usual_colour),
            "active": true,
            "window": {
                "min": least.min(start), "max": greatest.max(end), "start": start, "end": end,
            },
        })
    }

    fn pyramid_json(&self) -> Value {
        let Metadata { geometry, time_step_seconds, .. } = &self.metadata;
        let first_slot = 5 - self.metadata.spatial_count();
        let (mut sizes, mut origin) = ([None; 5], [0.0; 5]);
        sizes[first_slot..].copy_from_slice(&geometry.spacing);
        origin[first_slot..].copy_from_slice(&geometry.origin);
        sizes[T] = *time_step_seconds;
        if self.slots.contains(&T) {
            let steps = self.metadata.time_origin_steps + self.metadata.first_time as f64;
            origin[T] = steps * time_step_seconds.unwrap_or(1.0);
        }
        let axis = |(&slot, name): (&usize, String)| {
            let (kind, unit) = match slot {
                T => ("time", Some("second".into())),
                C => ("channel", None),
                _ => ("space", geometry.unit.map(|unit| unit.to_string())),
            };
            match unit.filter(|_| sizes[slot].is_some()) {
                Some(unit) => json!({"name": name, "type": kind, "unit": unit}),
                None => json!({"name": name, "type": kind}),
            }
        };
        let axes =
            Vec::from_iter(self.slots.iter().zip(self.names().unwrap_or_default()).map(axis));
        let mut datasets = Vec::new();
        let mut scale = sizes.map(|size| size.unwrap_or(1.0));
        let is_moved = self.arrays.len() > 1 || origin != [0.0; 5];
        for (index, array) in self.arrays.iter().enumerate() {
            let factor = one_frame(array.factor).map(|factor| factor as f64);
            origin = from_fn(|slot| origin[slot] + (factor[slot] - 1.0) / 2.0 * scale[slot]);
            scale = from_fn(|slot| scale[slot] * factor[slot]);
            let mut steps = vec![json!({"type": "scale", "scale": self.stored(scale)})];
            steps.extend(
                is_moved
                    .then(|| json!({"type": "translation", "translation": self.stored(origin)})),
            );
            datasets.push(json!({"path": self.path(index), "coordinateTransformations": steps}));
        }
        let method = if self.metadata.is_labels || self.metadata.dtype == Dtype::Bool {
            "mode"
        } else {
            "mean"
        };
        json!({"axes": axes, "datasets": datasets, "type": method})
    }
}

/// Returns the files of a group in which OME says `ome`. The one that makes it a group is the last.
pub(super) fn group_files(version: u8, mut ome: Value) -> Vec<(String, Value)> {
    if version == 2 {
        return vec![(".zattrs".into(), ome), (".zgroup".into(), json!({"zarr_format": 2}))];
    }
    ome["version"] = json!("0.5");
    vec![(
        "zarr.json".into(),
        json!({"zarr_format": 3, "node_type": "group", "attributes": {"ome": ome}}),
    )]
}

/// Returns the shape and the factor of each level. An axis is halved once it is about as fine as
/// the finest.
fn pyramid(output: &Output, metadata: &Metadata) -> Result<Vec<(Shape, [u64; 3])>> {
    let mut levels = vec![(metadata.full_shape(), [1; 3])];
    let mut sizes: [Option<f64>; 3] = from_fn(|axis| metadata.geometry.size_from_end(2 - axis));
    loop {
        let (shape, _) = levels[levels.len() - 1];
        let is_done = match output.levels {
            None => true,
            Some(Levels::Count(count)) => levels.len() >= count.min(MAX_LEVEL_COUNT) as usize,
            Some(Levels::Auto) => {
                (Z..5).all(|slot| shape[slot] <= default_chunk(metadata)[slot])
                    || levels.len() >= MAX_LEVEL_COUNT as usize
            }
        };
        if is_done {
            return Ok(levels);
        }
        let is_long = spatial(&shape).map(|len| len > 1);
        let finest = (0..3)
            .filter(|&axis| is_long[axis])
            .filter_map(|axis| sizes[axis])
            .fold(f64::MAX, f64::min);
        let is_fine =
            |axis: usize| sizes[axis].is_none_or(|size| size / std::f64::consts::SQRT_2 < finest);
        let factor: [u64; 3] = from_fn(|axis| if is_long[axis] && is_fine(axis) { 2 } else { 1 });
        if factor == [1; 3] {
            return Err(output.refusal(&format!("it can have at most {} levels", levels.len())));
        }
        sizes = from_fn(|axis| sizes[axis].map(|size| size * factor[axis] as f64));
        levels.push((tile_counts(shape, one_frame(factor)), factor));
    }
}

/// Returns a codec, a grid or a key encoding of Zarr 3.
fn configured(name: &str, configuration: Value) -> Value {
    json!({"name": name, "configuration": configuration})
}

/// Returns the shards of an array of this `shape` that has these chunks.
fn shard(output: &Output, metadata: &Metadata, shape: Shape, chunk: Shape) -> Result<Shape> {
    let counts = tile_counts(shape, chunk).map(|count| count.max(1));
    let multiples = match output.shards.as_deref() {
        None => default_multiples(counts, chunk, is_address(&output.path)),
        Some([]) => [1; 5],
        Some(lengths) => {
            let wanted = output.spread(metadata, lengths, "--shards")?;
            // Along an axis that one chunk covers, a default chunk may have been cut to the array.
            if (0..5).any(|axis| counts[axis] > 1 && !wanted[axis].is_multiple_of(chunk[axis])) {
                return Err(output.refusal(&format!(
                    "a shard must be a multiple of the chunks, {:?}",
                    metadata.contract(&chunk)
                )));
            }
            let is_as_asked = shape == metadata.full_shape();
            let limits = if is_as_asked { [u64::MAX; 5] } else { counts };
            from_fn(|axis| wanted[axis].div_ceil(chunk[axis]).min(limits[axis]))
        }
    };
    if voxel_count(&multiples) > MAX_SHARD_CHUNK_COUNT {
        return Err(output.refusal(&format!("a shard has at most {MAX_SHARD_CHUNK_COUNT} chunks")));
    }
    Ok(from_fn(|axis| chunk[axis] * multiples[axis]))
}

/// Returns how many chunks a default shard has along each axis, of the `counts` of the whole array.
fn default_multiples(counts: Shape, chunk: Shape, is_remote: bool) -> Shape {
    const MAX_CHUNK_COUNT: u64 = 1 << 12;
    let mut multiples = [1; 5];
    loop {
        let file_counts = tile_counts(counts, multiples);
        let shard: Shape = from_fn(|axis| chunk[axis] * multiples[axis]);
        let is_full = voxel_count(&multiples) >= MAX_CHUNK_COUNT
            || (is_remote && 2 * voxel_count(&shard) > MAX_REMOTE_SHARD_LEN);
        let max_layer_len = match voxel_count(&file_counts) {
            file_count if is_full || file_count <= FILE_COUNT => break,
            ..=MANY_FILES_COUNT => MAX_LAYER_LEN,
            _ => MAX_WIDE_LAYER_LEN,
        };
        let narrowest = [X, Y]
            .into_iter()
            .filter(|&axis| file_counts[axis] > 1)
            .min_by_key(|&axis| shard[axis]);
        match narrowest {
            _ if file_counts[Z] > 1 && 2 * shard[Z] <= MAX_SHARD_DEPTH => multiples[Z] *= 2,
            Some(axis) if 2 * voxel_count(&shard) / multiples[Z] <= max_layer_len => {
                multiples[axis] *= 2
            }
            _ => break,
        }
    }
    // Shards of one size share the work more evenly.
    from_fn(|axis| counts[axis].div_ceil(counts[axis].div_ceil(multiples[axis])))
}
