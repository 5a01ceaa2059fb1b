import base64
import json
import os
import struct
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs


def save(array, path="a.zarr", **options):
    zarr.create_array(path, data=array, overwrite=True, **{"chunks": (4, 16, 32), **options})
    return path


def test_every_type_passes_both_ways(gabion, dtype):
    array = gabion.noise(dtype)
    for version in [2, 3]:
        gabion.reads(save(array, zarr_format=version), array)
    found = zarr.open_array(gabion.write(array, "out.zarr"))[...]
    assert found.dtype == array.dtype
    np.testing.assert_array_equal(found, array)


@pytest.mark.parametrize("shape", [(70, 130, 65), (600, 513), (300_000,), (0, 3)])
def test_a_store_of_many_chunks_is_written(gabion, shape):
    array = gabion.noise(shape=shape)
    array[:64] = 0
    np.testing.assert_array_equal(zarr.open_array(gabion.write(array, "out.zarr"))[...], array)


@pytest.mark.parametrize(
    "options",
    [
        *({"zarr_format": 2, "compressors": numcodecs.Blosc(name)} for name in ["lz4", "zlib"]),
        {"zarr_format": 2, "compressors": numcodecs.Blosc("blosclz", shuffle=2), "order": "F"},
        {"zarr_format": 2, "compressors": numcodecs.GZip()},
        {"zarr_format": 2, "compressors": numcodecs.Zlib()},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"compressors": None, "serializer": codecs.BytesCodec(endian="big")},
        {"compressors": codecs.BloscCodec(cname="zstd")},
        {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
        {"filters": codecs.TransposeCodec(order=(2, 0, 1))},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"chunks": (20, 40, 80)},
        {"shards": (8, 32, 64)},
        {"shards": {"shape": (8, 16, 96), "index_location": "start"}},
    ],
)
def test_each_layout_is_read_with_its_missing_chunks(gabion, options):
    array = gabion.noise("f4")
    array[4:8, 16:] = np.nan
    gabion.reads(save(array, fill_value=np.nan, **options), array)


def image(shape, axes, gabion):
    group = zarr.create_group("a.ome.zarr", zarr_format=2, overwrite=True)
    array = gabion.noise(shape=shape)
    group.create_array("s0", data=array, chunks=(1, 1, 4, 16, 16))
    group.create_array("s1", data=array[..., ::2, ::2])
    levels = [{"path": name} for name in ["s0", "s1"]]
    group.attrs["multiscales"] = [{"datasets": levels, **axes}]
    return array


@pytest.mark.parametrize("axes", [{}, {"axes": list("tczyx")}])
def test_an_ome_image_gives_its_full_resolution(gabion, axes):
    array = image((1, 1, 11, 37, 70), axes, gabion)
    gabion.reads("a.ome.zarr", array[0, 0])
    gabion.reads("a.ome.zarr", array[0, 0, :, ::2, ::2], "--dataset", "s1")
    array = image((5, 1, 1, 37, 70), axes, gabion)
    gabion.reads("a.ome.zarr/s0", array[3, 0, 0], "--time", 3)
    array = image((1, 2, 1, 37, 70), axes, gabion)
    gabion.reads("a.ome.zarr", array[0, 1, 0], "--channel", 1)


def test_a_group_needs_a_name_only_for_one_of_several(gabion):
    array, group = gabion.noise(">i2"), zarr.create_group("a.zarr", zarr_format=2)
    group.create_array("scan/raw", data=array[None, :, None])
    gabion.reads("a.zarr", array)
    group.create_array("mask", data=array > 0)
    gabion.refuses("a.zarr", '--dataset: ["mask", "scan/raw"]')
    gabion.refuses("a.zarr", 'no dataset "x"', "--dataset", "x")
    gabion.reads("a.zarr", array > 0, "--dataset", "/mask")


@pytest.mark.parametrize("version", [2, 3])
def test_attributes_may_hold_nan_and_a_scale(gabion, version):
    attributes = {"limits": [np.nan, -np.inf], "note": "NaN", "scale_factor": 0.5}
    save(gabion.noise(), zarr_format=version, attributes=attributes)
    gabion.reads("a.zarr", gabion.noise(), warning="scale_factor 0.5")
    gabion.reads("a.zarr", gabion.noise() * 0.5, "--apply-scale")


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_of_xarray_is_read_with_its_missing_values(gabion, version):
    group = zarr.create_group("a.zarr", zarr_format=version)
    array = np.float32([1, -9999, 3])
    if version == 2:
        options = {"attributes": {"_ARRAY_DIMENSIONS": ["x"]}, "fill_value": -9999}
    else:
        fill = base64.b64encode(struct.pack("<d", -9999)).decode()
        options = {"attributes": {"_FillValue": fill}, "dimension_names": ["x"]}
    for name in ["x", "depth"]:
        group.create_array(name, data=array, **options)
    gabion.reads("a.zarr", array, warning="_FillValue -9999")
    gabion.reads("a.zarr", np.array([1, np.nan, 3]), "--apply-scale")


def test_nested_chunks_are_found_without_a_dimension_separator(gabion):
    array = gabion.noise()
    array[:4] = 0
    save(array, zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    path = Path("a.zarr/.zarray")
    metadata = json.loads(path.read_text())
    del metadata["dimension_separator"]
    path.write_text(json.dumps(metadata))
    gabion.reads("a.zarr", array)


def test_what_cannot_be_read_is_named(gabion):
    array = gabion.noise()
    gabion.refuses(save(array, zarr_format=2, compressors=numcodecs.LZMA()), '"lzma"')
    gabion.refuses(save(array.astype("c8")), "complex64")
    for options in [{}, {"compressors": codecs.BloscCodec()}, {"shards": (4, 32, 64)}]:
        save(array, **options)
        os.truncate("a.zarr/c/1/0/0", 100)
        gabion.refuses("a.zarr", "chunk c/1/0/0 is damaged")


def test_an_output_replaces_one_volume_but_no_group(gabion):
    for _ in range(2):
        gabion.write(gabion.noise(), "a.ome.zarr")
    zarr.open_group("a.ome.zarr").create_array("notes", data=np.arange(3))
    assert "would be lost" in gabion.run("convert", "source.npy", "a.ome.zarr").stderr
    assert zarr.open_group("a.ome.zarr")["notes"].shape == (3,)
