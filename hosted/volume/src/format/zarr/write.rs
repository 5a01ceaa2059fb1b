//! Writes a Zarr 3 array with zstd, alone or as the one level of an OME-Zarr 0.5 image.

use std::path::Path;

use gabion::io::Folder;
use gabion::{Rank, Result};
use serde_json::{Value, json};

use crate::Dtype;
use crate::array::Array;
use crate::error::as_unwritable;
use crate::format::Geometry;
use crate::frame::Region;
use crate::job::Job;
use crate::stage::pack;

/// By the number of axes, so that a chunk has 2^18 voxels.
const CHUNK_WIDTHS: [u64; 3] = [1 << 18, 512, 64];
const LEVEL: i32 = 1;

pub(in crate::format) fn chunk_shape(shape: &[u64]) -> Vec<u64> {
    shape.iter().map(|&width| width.clamp(1, CHUNK_WIDTHS[shape.len() - 1])).collect()
}

/// Fills `folder`. An `image` makes it OME-Zarr.
pub(in crate::format) fn write(
    job: &Job<'_>,
    array: &Array,
    folder: &Folder,
    image: Option<&Geometry>,
) -> Result<()> {
    let put = |name: &Path, bytes: &[u8]| folder.write(name, bytes).map_err(as_unwritable);
    let count = array.shape.len();
    let chunk = chunk_shape(&array.shape);
    let level = Path::new(if image.is_some() { "0" } else { "" });
    let names = &["z", "y", "x"][3 - count..];
    if job.world.rank() == Rank::HEAD {
        let mut metadata = json!({
            "zarr_format": 3,
            "node_type": "array",
            "shape": array.shape,
            "data_type": array.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": if array.dtype == Dtype::Bool { json!(false) } else { json!(0) },
            "codecs": [
                {"name": "bytes", "configuration": {"endian": if cfg!(target_endian = "big") { "big" } else { "little" }}},
                {"name": "zstd", "configuration": {"level": LEVEL, "checksum": false}},
            ],
        });
        if let Some(geometry) = image {
            metadata["dimension_names"] = json!(names);
            put(Path::new("zarr.json"), format!("{:#}\n", group(names, geometry)).as_bytes())?;
        }
        put(&level.join("zarr.json"), format!("{metadata:#}\n").as_bytes())?;
    }
    pack(job, array, &chunk, |whole: &Region, bytes| {
        if bytes.iter().all(|&byte| byte == 0) {
            return Ok(());
        }
        let places = whole.0[3 - count..]
            .iter()
            .map(|range| (range.start / (range.end - range.start)).to_string());
        put(
            &places.fold(level.join("c"), |key, place| key.join(place)),
            &zstd::bulk::compress(bytes, LEVEL)?,
        )
    })
}

fn group(names: &[&str], geometry: &Geometry) -> Value {
    let axis = |name| match geometry.unit_names() {
        Some([unit, _]) => json!({"name": name, "type": "space", "unit": unit}),
        None => json!({"name": name, "type": "space"}),
    };
    let scale = Vec::from_iter(
        (0..names.len()).map(|axis| geometry.spacing.get(axis).copied().unwrap_or(1.0)),
    );
    let pyramid = json!({
        "axes": Vec::from_iter(names.iter().map(axis)),
        "datasets": [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}],
    });
    json!({"zarr_format": 3, "node_type": "group", "attributes": {"ome": {"version": "0.5", "multiscales": [pyramid]}}})
}
