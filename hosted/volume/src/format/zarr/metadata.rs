//! An array's metadata, of either version, as one plan for decoding its chunks.

use serde::Deserialize;
use serde_json::Value;

use crate::Dtype;
use crate::dtype::with_sample;
use crate::format::codec::Codec;
use crate::format::{Problem, foreign_values};

/// The most chunks in a shard, whose index is in memory.
const MAX_SHARD_COUNT: u64 = 1 << 20;

pub(super) struct Stored {
    pub(super) shape: Vec<u64>,
    pub(super) dtype: Dtype,
    /// A voxel, in the chunks' byte order.
    pub(super) fill: Vec<u8>,
    /// What one file holds.
    pub(super) file_shape: Vec<u64>,
    pub(super) key_prefix: Option<&'static str>,
    pub(super) separator: String,
    pub(super) chunk: Chunk,
    pub(super) shard: Option<Shard>,
}

#[derive(Default)]
pub(super) struct Chunk {
    pub(super) shape: Vec<u64>,
    /// The array's axis behind each of the chunk's, slowest first.
    pub(super) order: Vec<usize>,
    pub(super) is_big_endian: bool,
    /// In the order in which they were applied.
    pub(super) codecs: Vec<Codec>,
}

pub(super) struct Shard {
    pub(super) index: Chunk,
    pub(super) is_index_first: bool,
}

fn field<'a, T: Deserialize<'a>>(owner: &'a Value, name: &str) -> Result<T, Problem> {
    T::deserialize(&owner[name])
        .map_err(|cause| format!("its {name:?} is not valid: {cause}").into())
}

fn name_of(extension: &Value) -> &str {
    extension["name"]
        .as_str()
        .or(extension["id"].as_str())
        .or(extension.as_str())
        .unwrap_or_default()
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
    stored.fill =
        fill(&metadata["fill_value"], stored.dtype).ok_or("its \"fill_value\" is not valid")?;
    stored
        .dtype
        .swap_if(stored.chunk.is_big_endian != cfg!(target_endian = "big"), &mut stored.fill);
    Ok(stored)
}

impl Stored {
    /// How many chunks a file has along each axis.
    pub(super) fn shard_counts(&self) -> impl Iterator<Item = u64> {
        self.file_shape.iter().zip(&self.chunk.shape).map(|(file, chunk)| file / chunk)
    }
}

fn dtype(name: &Value) -> Result<(Dtype, bool), Problem> {
    Dtype::parse_with_order(name_of(name))
        .map_err(|_| foreign_values(format!("values of type {name}")))
}

fn parse_2(metadata: &Value) -> Result<Stored, Problem> {
    let (dtype, is_big_endian) = dtype(&metadata["dtype"])?;
    let (shape, file_shape): (Vec<_>, Vec<_>) =
        (field(metadata, "shape")?, field(metadata, "chunks")?);
    let filters = metadata["filters"].as_array().into_iter().flatten();
    let codecs = filters.chain([&metadata["compressor"]]).filter(|codec| !codec.is_null());
    let codecs = codecs.map(|codec| Codec::named(name_of(codec))).collect::<Result<_, _>>()?;
    let order = match field(metadata, "order")? {
        'C' => (0..shape.len()).collect(),
        'F' => (0..shape.len()).rev().collect(),
        other => return Err(format!("its order cannot be {other:?}").into()),
    };
    let separator = separator(&metadata["dimension_separator"], ".")?;
    let chunk = Chunk { shape: file_shape.clone(), order, is_big_endian, codecs };
    Ok(Stored {
        shape,
        dtype,
        fill: Vec::new(),
        file_shape,
        key_prefix: None,
        separator,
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
            return Err(
                format!("it needs the extension {name:?}, which Gabion does not have").into()
            );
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
    let (shape, (dtype, _)) = (field(metadata, "shape")?, dtype(&metadata["data_type"])?);
    let separator = separator(&keys["configuration"]["separator"], default)?;
    Ok(Stored { shape, dtype, fill: Vec::new(), file_shape, key_prefix, separator, chunk, shard })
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
                return Err("its shards are nested, or wrapped in other codecs".into());
            }
            name => chunk.codecs.push(Codec::named(name)?),
        }
    }
    Ok(chunk)
}

fn fill(value: &Value, dtype: Dtype) -> Option<Vec<u8>> {
    let whole = value
        .as_i64()
        .map(i128::from)
        .or(value.as_u64().map(i128::from))
        .or(value.as_bool().map(i128::from));
    Some(match (value, whole) {
        (_, Some(number)) => with_sample!(dtype, T => (number as T).to_ne_bytes().into()),
        (Value::Null, _) => dtype.encode(0.0),
        (Value::String(text), _) => match text.strip_prefix("0x") {
            Some(digits) => {
                let mut bytes = Vec::from(
                    &u64::from_str_radix(digits, 16).ok()?.to_le_bytes()[..dtype.bytes()],
                );
                dtype.swap_if(cfg!(target_endian = "big"), &mut bytes);
                bytes
            }
            None => dtype.encode(text.parse().ok()?),
        },
        _ => dtype.encode(value.as_f64()?),
    })
}
