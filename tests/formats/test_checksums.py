"""A flipped bit under a checksum is an error, or else changes no voxel."""

import bz2
import gzip
import io
import random
from pathlib import Path

import h5py
import hdf5plugin
import nrrd
import numcodecs
import numpy as np
import pytest
import tifffile
import zarr
from zarr import codecs

FLIP_COUNT = 100
ARRAY = np.random.default_rng(1).integers(0, 16, (2, 20, 30), "u2")


def assert_flips_are_noticed(gabion, path, damaged_path, offsets):
    gabion.reads(path, ARRAY)
    clean, dice = Path(damaged_path).read_bytes(), random.Random(1)
    refused_count = 0
    for _ in range(FLIP_COUNT):
        damaged = bytearray(clean)
        damaged[dice.choice(offsets)] ^= 1 << dice.randrange(8)
        Path(damaged_path).write_bytes(damaged)
        status = gabion.run("convert", path, "read.npy").returncode
        assert status == 1 or (status == 0 and np.array_equal(np.load("read.npy"), ARRAY))
        refused_count += status
    assert refused_count > FLIP_COUNT * 0.8


@pytest.mark.parametrize("options", [{}, {"tile": (32, 32)}])
def test_deflate_in_tiff(gabion, options):
    tifffile.imwrite("a.tif", ARRAY, compression="zlib", **options)
    with tifffile.TiffFile("a.tif") as file:
        start, count = file.pages[1].dataoffsets[0], file.pages[1].databytecounts[0]
    assert_flips_are_noticed(gabion, "a.tif", "a.tif", range(start, start + count))


@pytest.mark.parametrize(
    "options", [{"compression": "gzip"}, {"fletcher32": True}, hdf5plugin.BZip2()]
)
def test_a_chunk_of_hdf5(gabion, options):
    with h5py.File("a.h5", "w") as file:
        data = file.create_dataset("a", data=ARRAY, chunks=(2, 20, 30), **options)
        chunk = data.id.get_chunk_info(0)
    offsets = range(chunk.byte_offset, chunk.byte_offset + chunk.size)
    assert_flips_are_noticed(gabion, "a.h5", "a.h5", offsets)


@pytest.mark.parametrize("maxshape", [None, (None, 20, 30), (None, None, 30)])
def test_the_metadata_of_hdf5(gabion, maxshape):
    with h5py.File("a.h5", "w", libver="latest") as file:
        file.create_dataset("a", data=ARRAY, chunks=(1, 10, 10), maxshape=maxshape)
    metadata = Path("a.h5").read_bytes()[:2048]
    offsets = [offset for offset, byte in enumerate(metadata) if byte]
    assert_flips_are_noticed(gabion, "a.h5", "a.h5", offsets)


@pytest.mark.parametrize(
    "codec",
    [
        numcodecs.Adler32(),
        numcodecs.BZ2(),
        numcodecs.CRC32(),
        numcodecs.Fletcher32(),
        numcodecs.GZip(),
        numcodecs.JenkinsLookup3(),
        numcodecs.Zlib(),
        numcodecs.Zstd(checksum=True),
        codecs.Crc32cCodec(),
    ],
    ids=str,
)
def test_a_chunk_of_zarr(gabion, codec):
    version = 3 if isinstance(codec, codecs.Crc32cCodec) else 2
    options = {"chunks": (2, 32, 32), "compressors": codec, "zarr_format": version}
    zarr.create_array("a.zarr", data=ARRAY, **options)
    chunk = Path("a.zarr/c/0/0/0" if version == 3 else "a.zarr/0.0.0")
    assert_flips_are_noticed(gabion, "a.zarr", chunk, range(chunk.stat().st_size))


@pytest.mark.parametrize("module", [gzip, bz2])
def test_a_whole_file(gabion, module):
    plain = io.BytesIO()
    np.save(plain, ARRAY)
    count = Path("a").write_bytes(module.compress(plain.getvalue() + b"more"))
    assert_flips_are_noticed(gabion, "a", "a", range(count))


@pytest.mark.parametrize("encoding", ["gzip", "bzip2"])
def test_the_data_of_nrrd(gabion, encoding):
    nrrd.write("a.nrrd", ARRAY, {"encoding": encoding})
    content = Path("a.nrrd").read_bytes()
    offsets = range(content.index(b"\n\n") + 2, len(content))
    assert_flips_are_noticed(gabion, "a.nrrd", "a.nrrd", offsets)
