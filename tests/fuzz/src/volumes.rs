//! The volume formats, as `gabion convert` reads them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gabion::World;
use gabion_volume::{Axis, Compressor, Convert, Cutoff, Dtype, Input, Runtime, Spacing};

use crate::{accepts, folder, stored, write};

const VOXELS: &[u8; 48] = b"abcdefghijklmnopqrstuvwxyzabcdefghijklmnopqrstuv";
/// A few bytes can rightly describe a vast volume, so work that makes progress is called off.
const MAX_WORK_TIME: Duration = Duration::from_millis(200);

fn read(input: &Input) -> bool {
    let scratch = folder();
    let started = Instant::now();
    let is_late = Arc::new(AtomicBool::new(false));
    let outcome = World::builder().interrupt(is_late.clone()).run(|world| {
        let is_late = is_late.clone();
        let watch = move |_| is_late.store(started.elapsed() > MAX_WORK_TIME, Relaxed);
        let runtime = Runtime::new(world).threads(1).memory_bytes(16 << 20).progress(watch);
        Convert::new().run(&runtime, input, scratch.path().join("out.npy"))
    });
    accepts(outcome) || is_late.load(Relaxed)
}

fn raw(folder: &Path) -> Input {
    Input::new(write(folder.join("in.raw"), VOXELS)).shape([2, 3, 4]).dtype(Dtype::I16)
}

fn convert(folder: &Path, name: &str) {
    let input = raw(folder);
    World::builder()
        .run(|world| Convert::new().run(&Runtime::new(world), &input, folder.join(name)))
        .unwrap();
}

pub(crate) fn samples(extensions: &[&str]) -> Vec<Vec<u8>> {
    let folder = folder();
    let names = extensions.iter().map(|extension| format!("out.{extension}"));
    names
        .inspect(|name| convert(folder.path(), name))
        .map(|name| std::fs::read(folder.path().join(name)).unwrap())
        .collect()
}

/// Adds these files of `tests/data/cases` to `samples`.
fn with_cases(mut samples: Vec<Vec<u8>>, names: &str) -> Vec<Vec<u8>> {
    samples.extend(names.split_whitespace().map(|name| stored::data(&format!("cases/{name}"))));
    samples
}

pub(crate) fn mrc_samples() -> Vec<Vec<u8>> {
    with_cases(samples(&["mrc"]), "imod_unsigned.mrc")
}

pub(crate) fn tiff_samples() -> Vec<Vec<u8>> {
    let names = "appended.tif fiji_signed.tif half.tif metamorph.stk palette.tif sparse.tif \
        tiled_lzw.tif twelve_bits.tif";
    with_cases(samples(&["tif", "ome.tif"]), names)
}

pub(crate) fn hdf5_samples() -> Vec<Vec<u8>> {
    let names = "bitshuffle.h5 lz4_blocks.h5 packed.nc twelve_bits.h5 typed_attribute.h5";
    with_cases([stored::hdf5_samples(), samples(&["h5"])].concat(), names)
}

pub(crate) fn nrrd_samples() -> Vec<Vec<u8>> {
    let header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 4 3 2\nendian: little\n\
        encoding: raw\n\
        space: left-posterior-superior\nspace directions: (1,0,0) (0,2,0) (0,0,3)\n\
        space origin: (0,0,1)\n\
        space units: \"mm\" \"mm\" \"mm\"\nbyte skip: 0\nline skip: 0\n\n";
    with_cases(vec![[header.as_bytes(), VOXELS].concat()], "ascii.nrrd colon_keys.nrrd")
}

pub(crate) fn file(input: &[u8]) -> bool {
    let folder = folder();
    read(&Input::new(write(folder.path().join("in"), input)))
}

pub(crate) fn hdf5(input: &[u8]) -> bool {
    let folder = folder();
    read(&Input::new(write(folder.path().join("in"), input)).dataset("data")) || file(input)
}

pub(crate) fn zarr_samples() -> Vec<Vec<u8>> {
    let folder = folder();
    convert(folder.path(), "out.zarr");
    let [metadata, chunk] = ["zarr.json", "c/0/0/0"]
        .map(|name| std::fs::read(folder.path().join("out.zarr").join(name)).unwrap());
    let old = br#"{"zarr_format":2,"shape":[2,3,5],"chunks":[2,3,4],"dtype":"<i2",
        "compressor":null,"fill_value":7,"order":"F","filters":null}"#;
    let sharded = br#"{"zarr_format":3,"node_type":"array","shape":[2,3,4],
        "data_type":"int16","fill_value":0,
        "chunk_grid":{"name":"regular","configuration":{"chunk_shape":[2,3,4]}},
        "chunk_key_encoding":{"name":"default"},
        "codecs":[{"name":"sharding_indexed","configuration":{"chunk_shape":[2,3,4],
        "codecs":[{"name":"bytes"}],"index_codecs":[{"name":"bytes"}]}}]}"#;
    let shard = [&VOXELS[..], [0u64, 48].map(u64::to_le_bytes).as_flattened()].concat();
    [[&metadata[..], &chunk], [old, VOXELS], [sharded, &shard]].map(|parts| parts.join(&0)).into()
}

/// Returns the metadata, a zero, and the first chunk.
pub(crate) fn zarr(input: &[u8]) -> bool {
    let folder = folder();
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let [metadata, chunk] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let is_version_3 = String::from_utf8_lossy(metadata).contains("node_type");
    write(folder.path().join(if is_version_3 { "zarr.json" } else { ".zarray" }), metadata);
    std::fs::create_dir_all(folder.path().join("c/0/0")).unwrap();
    for key in ["0.0", "0.0.0", "c/0/0/0"] {
        write(folder.path().join(key), chunk);
    }
    read(&Input::new(folder.path()))
}

pub(crate) fn image_samples() -> Vec<Vec<u8>> {
    let group = br#"{"zarr_format":3,"node_type":"group","attributes":{"ome":{"version":"0.5",
        "multiscales":[{"axes":[{"name":"c","type":"channel"},
        {"name":"y","type":"space","unit":"nanometer"},{"name":"x","type":"space","unit":"meter"}],
        "datasets":[{"path":"0","coordinateTransformations":
        [{"type":"scale","scale":[1,2,0.5]},{"type":"translation","translation":[0,-7,3]}]}]}],
        "omero":{"channels":[{"label":"a","color":"00FF00","window":{"start":0,"end":9}},{}]}}}}"#;
    vec![group.into()]
}

/// Returns the metadata of an OME-Zarr image, whose array is sound.
pub(crate) fn image(input: &[u8]) -> bool {
    let folder = folder();
    convert(folder.path(), "out.ome.zarr");
    let image = folder.path().join("out.ome.zarr");
    write(image.join("zarr.json"), input);
    read(&Input::new(image))
}

pub(crate) fn option_samples() -> Vec<Vec<u8>> {
    vec![b"1:,-3:20,:|2,0.5,0.5um|zyx|p99.5|zstd:5|2,0.5,0.5".into()]
}

/// Returns the texts of `--crop`, `--voxel-size`, `--axes`, `--above`, `--compressor` and
/// `--spacing`, with bars between.
pub(crate) fn options(input: &[u8]) -> bool {
    let folder = folder();
    let text = String::from_utf8_lossy(input);
    let [crop, sizes, axes, cutoff, compressor, spacing] = Vec::from_iter(text.split('|'))[..]
    else {
        return false;
    };
    let are_known = [
        cutoff.parse::<Cutoff>().is_ok(),
        compressor.parse::<Compressor>().is_ok(),
        spacing.parse::<Spacing>().is_ok(),
    ];
    let (Ok(crop), Ok(sizes), Ok(axes)) = (crop.parse(), sizes.parse(), Axis::parse_all(axes))
    else {
        return false;
    };
    read(&raw(folder.path()).crop(crop).voxel_size(sizes).axes(axes)) && are_known == [true; 3]
}
