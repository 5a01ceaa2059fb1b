//! An array's metadata, of either version, as one plan for decoding its chunks.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::codecs::Step;
use super::fields::{REWRITE, field, name_of};
use super::location::Location;
use crate::coding::{Coding, Sample};
use crate::dtype::with_sample;
use crate::format::Problem;
use crate::format::problem::{foreign_values, missing};

/// The most chunks in a shard, whose index is in memory.
const MAX_SHARD_COUNT: u64 = 1 << 20;

pub(super) struct Stored {
    pub(super) shape: Vec<u64>,
    pub(super) coding: Coding,
    /// A sample, in the chunks' byte order.
    pub(super) fill: Vec<u8>,
    /// What one file holds.
    pub(super) file_shape: Vec<u64>,
    pub(super) key_prefix: Option<&'static str>,
    /// The separators under which a chunk is looked for. There are two only where nothing tells
    /// which it is.
    pub(super) separators: Vec<String>,
    pub(super) is_version_3: bool,
    /// Whether the metadata names the separator.
    is_separator_stated: bool,
    pub(super) chunk: Chunk,
    pub(super) shard: Option<Shard>,
}

#[derive(Default)]
pub(super) struct Chunk {
    pub(super) shape: Vec<u64>,
    /// The array's axis behind each of the chunk's, slowest first.
    pub(super) order: Vec<usize>,
    pub(super) is_big_endian: bool,
    /// The filters and compressors, in the order in which they were applied.
    pub(super) codecs: Vec<Step>,
}

pub(super) struct Shard {
    pub(super) index: Chunk,
    pub(super) is_index_first: bool,
}

/// Which separator the chunks of an array really have.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Separator {
    AsStated,
    Slash,
    Dot,
    /// The store cannot be listed.
    Unknown,
}

pub(super) fn parse(metadata: &Value) -> Result<Stored, Problem> {
    let mut stored = match metadata["zarr_format"].as_u64() {
        Some(2) => parse_2(metadata)?,
        Some(3) => parse_3(metadata)?,
        _ => {
            return Err(
                format!("it has the unknown Zarr version {}", metadata["zarr_format"]).into()
            );
        }
    };
    let Stored { shape, file_shape, chunk, .. } = &stored;
    let fits = |(&file, &chunk): (&u64, &u64)| file > 0 && chunk > 0 && file.is_multiple_of(chunk);
    if [file_shape.len(), chunk.shape.len()] != [shape.len(); 2]
        || !file_shape.iter().zip(&chunk.shape).all(fits)
    {
        return Err("its chunks do not suit its shape or its shards".into());
    } else if stored.shard_counts().fold(1, u64::saturating_mul) > MAX_SHARD_COUNT {
        return Err(format!("its shards have over {MAX_SHARD_COUNT} chunks").into());
    }
    let Coding { sample, .. } = stored.coding;
    stored.fill = fill(&metadata["fill_value"], sample).ok_or("its \"fill_value\" is not valid")?;
    sample.swap_if(stored.coding.is_swapped(), &mut stored.fill);
    Ok(stored)
}

impl Stored {
    /// Returns how many chunks a file has along each axis.
    pub(super) fn shard_counts(&self) -> impl Iterator<Item = u64> {
        self.file_shape.iter().zip(&self.chunk.shape).map(|(file, chunk)| file / chunk)
    }

    /// Finds the separator that the chunks at `location` really have, as a chunk that is looked for
    /// under another name would count as never written. Old programs nest chunks without saying so.
    pub(super) fn find_separator(&self, location: &Location) -> Result<Separator, Problem> {
        let part_count = self.shape.len() + usize::from(self.key_prefix.is_some());
        // Keys that may read a remote store need not be allowed to list it.
        let is_trusted = self.is_separator_stated && matches!(location, Location::Remote(..));
        if part_count < 2 || is_trusted {
            return Ok(Separator::AsStated);
        }
        let Some(names) = location.children()? else { return Ok(Separator::Unknown) };
        let is_index = |part: &str| part.parse::<u64>().is_ok();
        let (mut has_nested, mut has_flat) = (false, false);
        for name in names {
            let parts = Vec::from_iter(name.split('.'));
            let starts_key =
                self.key_prefix.map_or(is_index(parts[0]), |prefix| parts[0] == prefix);
            if starts_key && parts[1..].iter().all(|part| is_index(part)) {
                has_nested |= parts.len() == 1;
                has_flat |= parts.len() == part_count;
            }
        }
        match (has_nested, has_flat) {
            (true, false) => Ok(Separator::Slash),
            (false, true) => Ok(Separator::Dot),
            (true, true) if !self.is_separator_stated => {
                let cause = "it has chunks both in folders and beside its metadata";
                Err(Problem::new(cause, "state its \"dimension_separator\""))
            }
            _ => Ok(Separator::AsStated),
        }
    }

    /// Takes the separator that has been found. Returns a warning if the metadata says otherwise.
    pub(super) fn set_separator(&mut self, separator: Separator) -> Option<String> {
        let found: &[&str] = match separator {
            Separator::AsStated => return None,
            Separator::Slash => &["/"],
            Separator::Dot => &["."],
            Separator::Unknown => &[".", "/"],
        };
        let stated =
            std::mem::replace(&mut self.separators, found.iter().map(|&own| own.into()).collect());
        let (stated, found) = (&stated[0], found[0]);
        let warning = format!(
            "it states the separator {stated:?}, but its chunks have {found:?}, and are read so"
        );
        (self.is_separator_stated && stated != found).then_some(warning)
    }
}

pub(super) fn coding(name: &Value) -> Result<Coding, Problem> {
    Coding::parse(name_of(name)).map_err(|_| foreign_values(format!("values of type {name}")))
}

fn parse_2(metadata: &Value) -> Result<Stored, Problem> {
    let coding = coding(&metadata["dtype"])?;
    let (shape, file_shape): (Vec<_>, Vec<_>) =
        (field(metadata, "shape")?, field(metadata, "chunks")?);
    let filters = metadata["filters"].as_array().into_iter().flatten();
    let codecs = filters.chain([&metadata["compressor"]]).filter(|codec| !codec.is_null());
    let codecs = codecs.map(|codec| Step::parse(codec, codec)).collect::<Result<_, _>>()?;
    let order = match field(metadata, "order")? {
        'C' => (0..shape.len()).collect(),
        'F' => (0..shape.len()).rev().collect(),
        other => return Err(format!("its order cannot be {other:?}").into()),
    };
    let separator = separator(&metadata["dimension_separator"], ".")?;
    let chunk =
        Chunk { shape: file_shape.clone(), order, is_big_endian: coding.is_big_endian, codecs };
    Ok(Stored {
        shape,
        coding,
        fill: Vec::new(),
        file_shape,
        key_prefix: None,
        separators: vec![separator],
        is_version_3: false,
        is_separator_stated: metadata["dimension_separator"].is_string(),
        chunk,
        shard: None,
    })
}

fn separator(given: &Value, default: &str) -> Result<String, Problem> {
    match given.as_str().unwrap_or(default) {
        known @ ("." | "/") => Ok(known.into()),
        other => Err(format!("its separator cannot be {other:?}").into()),
    }
}

fn parse_3(metadata: &Value) -> Result<Stored, Problem> {
    let (grid, keys) = (&metadata["chunk_grid"], &metadata["chunk_key_encoding"]);
    let transformer = metadata["storage_transformers"].get(0).map(name_of);
    let (key_prefix, default) = match (name_of(grid), transformer, name_of(keys)) {
        ("regular", None, "default") => (Some("c"), "/"),
        ("regular", None, "v2") => (None, "."),
        ("", ..) | (.., "") => return Err("it lacks a chunk grid or a key encoding".into()),
        ("regular", None, name) | ("regular", Some(name), _) | (name, ..) => {
            return Err(missing(format!("the extension {name:?}"), REWRITE));
        }
    };
    let (file_shape, codecs): (Vec<u64>, Vec<Value>) =
        (field(&grid["configuration"], "chunk_shape")?, field(metadata, "codecs")?);
    let (chunk, shard) = match &codecs[..] {
        [only] if name_of(only) == "sharding_indexed" => {
            let inner = &only["configuration"];
            let index = pipeline(Vec::new(), &field::<Vec<_>>(inner, "index_codecs")?)?;
            let shard = Shard { index, is_index_first: inner["index_location"] == "start" };
            (
                pipeline(field(inner, "chunk_shape")?, &field::<Vec<_>>(inner, "codecs")?)?,
                Some(shard),
            )
        }
        _ => (pipeline(file_shape.clone(), &codecs)?, None),
    };
    Ok(Stored {
        shape: field(metadata, "shape")?,
        coding: Coding::new(coding(&metadata["data_type"])?.sample, chunk.is_big_endian),
        fill: Vec::new(),
        file_shape,
        key_prefix,
        separators: vec![separator(&keys["configuration"]["separator"], default)?],
        is_version_3: true,
        is_separator_stated: true,
        chunk,
        shard,
    })
}

fn pipeline(shape: Vec<u64>, codecs: &[Value]) -> Result<Chunk, Problem> {
    let mut chunk = Chunk { order: (0..shape.len()).collect(), shape, ..Chunk::default() };
    for codec in codecs {
        match name_of(codec) {
            "bytes" | "endian" => chunk.is_big_endian = codec["configuration"]["endian"] == "big",
            "transpose" => {
                let order: Vec<usize> = field(&codec["configuration"], "order")?;
                if order.len() != chunk.order.len()
                    || !(0..order.len()).all(|axis| order.contains(&axis))
                {
                    return Err(format!("its axes cannot be in the order {order:?}").into());
                }
                chunk.order = order.iter().map(|&axis| chunk.order[axis]).collect();
            }
            "sharding_indexed" => {
                return Err(Problem::new(
                    "its shards are nested, or wrapped in other codecs",
                    REWRITE,
                ));
            }
            _ => chunk.codecs.push(Step::parse(codec, &codec["configuration"])?),
        }
    }
    // Version 3 takes the differences of values, before it gives them a byte order.
    for step in &mut chunk.codecs {
        if let Step::Delta(delta) = step {
            if !chunk.order.is_sorted() {
                return Err(missing("the delta filter with transposed chunks", REWRITE));
            }
            delta.set_big_endian(chunk.is_big_endian)?;
        }
    }
    Ok(chunk)
}

/// Returns the sample that `value` stands for, in this machine's byte order.
fn fill(value: &Value, sample: Sample) -> Option<Vec<u8>> {
    let whole = value.as_i64().map(i128::from).or(value.as_u64().map(i128::from));
    if let (Sample::Plain(dtype), Some(number)) = (sample, whole) {
        // A float64 would not hold every 64-bit integer.
        return Some(with_sample!(dtype, T => (number as T).to_ne_bytes().into()));
    }
    if let Some(digits) = value.as_str().and_then(|text| text.strip_prefix("0x")) {
        let bits = u64::from_str_radix(digits, 16).ok()?;
        let mut bytes = Vec::from(&bits.to_le_bytes()[..sample.bytes()]);
        sample.swap_if(cfg!(target_endian = "big"), &mut bytes);
        return Some(bytes);
    }
    Some(sample.encode(match value {
        Value::Null => 0.0,
        Value::Bool(is_true) => f64::from(*is_true),
        Value::String(text) => text.parse().ok()?,
        _ => value.as_f64()?,
    }))
}
