"""Writes a random volume with each format's own library, over all options that Gabion reads.

A writer puts its file into the current folder. What it expects is what the library reads back.
"""

import bz2
import gzip
import math
import os
import random
from dataclasses import dataclass
from pathlib import Path

import h5py
import hdf5plugin
import mrcfile
import nibabel
import nrrd
import numcodecs
import numpy as np
import tifffile
import zarr
from PIL import Image
from zarr import codecs

INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
FLOATS = ["f2", "f4", "f8"]
ALL_TYPES = ["?", *INTEGERS, *FLOATS]


@dataclass
class Written:
    path: str
    expected: np.ndarray
    options: object


class Dice(random.Random):
    def __init__(self, seed, max_width=70):
        super().__init__(seed)
        self.max_width = max_width

    def chance(self, probability=0.5):
        return self.random() < probability

    def shape(self, axis_counts=(1, 2, 3, 3, 3)):
        widths = [max(self.max_width // 6, 3), self.max_width // 2, self.max_width]
        return tuple(self.randint(2, width) for width in widths[-self.choice(axis_counts) :])

    def chunks(self, shape):
        return tuple(self.randint(max(1, width // 6), width) for width in shape)

    def dtype(self, names):
        return np.dtype(self.choice(names)).newbyteorder(self.choice("<>"))

    def array(self, dtype, shape):
        """Noise over the whole range of the type, or runs that a compressor can shorten."""
        dtype, count = np.dtype(dtype), math.prod(shape)
        numbers = np.random.default_rng(self.getrandbits(32))
        if dtype.kind == "b":
            values = numbers.random(count) < self.random()
        elif dtype.kind == "f":
            values = numbers.normal(0, 100, count)
        else:
            values = np.frombuffer(numbers.bytes(count * dtype.itemsize), dtype)
            values = values >> self.choice([0, 8 * dtype.itemsize - 5])
        values = np.repeat(values, self.choice([1, 1, 3, 40]))[:count]
        return values.astype(dtype).reshape(shape)

    def pack(self, path):
        """Perhaps compresses the whole file."""
        suffix, module = self.choice([("", None), ("", None), (".gz", gzip), (".bz2", bz2)])
        if module:
            Path(path + suffix).write_bytes(module.compress(Path(path).read_bytes()))
        return path + suffix


def write_npy(dice):
    array = dice.array(dice.dtype(ALL_TYPES), dice.shape())
    order, version = dice.choice("CF"), dice.choice([(1, 0), (2, 0), (3, 0)])
    with open("a.npy", "wb") as file:
        np.lib.format.write_array(file, np.asarray(array, order=order), version)
    return Written(dice.pack("a.npy"), np.load("a.npy"), (order, version))


def hdf5_filters(dice, dtype, chunks):
    names = ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
    choices = [
        {},
        {"compression": "gzip", "compression_opts": dice.randint(0, 9)},
        {"compression": "lzf"},
        hdf5plugin.Bitshuffle(dice.choice([0, 8, 64]), dice.choice(["none", "lz4", "zstd"])),
        hdf5plugin.Blosc(dice.choice([*names, "snappy"]), dice.randint(0, 9), dice.randint(0, 2)),
        hdf5plugin.Blosc2(dice.choice(names), dice.randint(0, 9), dice.randint(0, 3)),
        hdf5plugin.BZip2(),
        hdf5plugin.LZ4(dice.choice([0, 64, 1000])),
        hdf5plugin.Zstd(),
    ]
    if math.prod(chunks) >= 32 and dtype.kind != "b":
        coding = (dice.choice(["ec", "nn"]), dice.choice([8, 16, 32]))
        choices.append({"compression": "szip", "compression_opts": coding})
    options = {**dice.choice(choices), "shuffle": dice.chance(0.3), "fletcher32": dice.chance(0.3)}
    can_scale = dtype.kind != "b" and dtype.str[1:] != "f2" and options.get("compression") != "szip"
    if can_scale and dice.chance(0.15):
        options |= {"scaleoffset": 2 if dtype.kind == "f" else 0, "fletcher32": False}
    return options


def write_hdf5(dice):
    array = dice.array(dice.dtype(ALL_TYPES), dice.shape())
    file_options = {
        "libver": dice.choice(["earliest", "v108", "v110", "v114", "latest"]),
        "userblock_size": dice.choice([0, 0, 0, 512, 2048]),
        "track_order": dice.chance(0.3),
    }
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options = {"fillvalue": dice.choice([None, array.flat[0]]), "track_times": dice.chance()}
    layout = dice.choice(["contiguous", "compact", "early", *["chunked"] * 7])
    if layout == "compact" and array.nbytes < 60_000:
        properties.set_layout(h5py.h5d.COMPACT)
    if layout in ["early", "chunked"]:
        options["chunks"] = dice.choice([array.shape, *[dice.chunks(array.shape)] * 4])
        growth = dice.choice([[0], [0, 9], [0, 9, None]])
        extras = [dice.choice(growth) for _ in array.shape]
        options["maxshape"] = [e if e is None else w + e for w, e in zip(array.shape, extras)]
    if layout == "early":
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    if layout == "chunked":
        options |= hdf5_filters(dice, array.dtype, options["chunks"])
    written = tuple(slice(dice.choice([0, 0, 0, width // 2]), None) for width in array.shape)
    with h5py.File("a.h5", "w", **file_options) as file:
        data = file.create_dataset("data", array.shape, array.dtype, dcpl=properties, **options)
        data[written] = array[written]
        for index in range(dice.choice([0, 1, 12])):
            data.attrs[f"note {index}"] = dice.choice(["text", 1.5, [1, 2]])
    with h5py.File("a.h5") as file:
        return Written("a.h5", file["data"][...], (file_options, layout, options))


def write_virtual(dice):
    """Sources with types and chunks of their own, each in a random grid of a virtual dataset."""
    shape, dtype = dice.shape(), dice.dtype(["u2", "i4", "f4", "f8"])
    layout = h5py.VirtualLayout(shape, dtype)
    options, mapped_count = [], 0
    with h5py.File("a.h5", "w", libver=dice.choice(["v110", "latest"])) as file:
        for index in range(dice.randint(1, 5)):
            starts = [dice.randrange(width) for width in shape]
            target = [slice(start, None, dice.choice([1, 1, 2, 3])) for start in starts]
            counts = list(np.empty(shape)[tuple(target)].shape)
            if len(shape) > 1 and dice.chance():
                axis = dice.randrange(len(shape))
                target[axis] = starts[axis]
                del counts[axis]
            steps = [dice.choice([1, 1, 1, 2]) for _ in counts]
            margin = dice.choice([0, 0, 2])
            # In a foreign byte order, HDF5 wraps some integers and misreads -0.5 as an integer.
            names = ["u1", "i2", "u4", "f4" if dtype.isnative or dtype.kind == "f" else "u2"]
            other_type = np.dtype(dtype.byteorder + dice.choice(names))
            array = dice.array(
                dice.choice([dtype, dtype.newbyteorder(), other_type]),
                [margin + count * step for count, step in zip(counts, steps)],
            )
            storage = dice.choice([{}, {"chunks": dice.chunks(array.shape), "compression": 1}])
            source = h5py.VirtualSource(file.create_dataset(f"{index}", data=array, **storage))
            if margin or max(steps) > 1:
                source = source[tuple(slice(margin, None, step) for step in steps)]
            layout[tuple(target)] = source
            mapped_count += math.prod(counts)
            options.append((target, array.dtype, margin, steps, storage))
        # HDF5 fills nothing if mappings that overlap add up to the whole.
        fill = 7 if mapped_count < math.prod(shape) else 0
        file.create_virtual_dataset("data", layout, fillvalue=fill)
    with h5py.File("a.h5") as file:
        return Written("a.h5", file["data"][...], options)


def tiff_coding(dice, dtype, width):
    options = {"byteorder": dice.choice("<>"), "photometric": "minisblack"}
    options["compression"] = dice.choice([None, "lzw", "zlib", "deflate", "packbits", "zstd"])
    if dice.chance():
        options["tile"] = (dice.choice([16, 32]), dice.choice([16, 48, 96]))
    elif dice.chance():
        options["rowsperstrip"] = dice.randint(1, width)
    has_predictor = dtype.kind != "b" and dtype.str[1:] not in ["u8", "i8"]
    if options["compression"] not in [None, "packbits"] and has_predictor:
        options["predictor"] = dice.chance()
    if dice.chance(0.2):
        options["photometric"] = "miniswhite"
    return options


def write_tiff(dice):
    kind = dice.choice(["shaped", "bare", "imagej", "ome", "slabs", "palette", "packed", "volume"])
    names = {
        "imagej": ["u1", "u2", "i2", "f4"],
        "ome": ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"],
        "palette": ["u1"],
        "packed": ["u1", "u2"],
    }
    shape = dice.shape([3] if kind in ["slabs", "volume"] else [2, 3, 3])
    array = dice.array(dice.choice(names.get(kind, ALL_TYPES)), shape)
    options = tiff_coding(dice, array.dtype, shape[-2])
    options["bigtiff"] = kind != "imagej" and dice.chance(0.3)
    if kind in ["imagej", "ome"]:
        options |= {kind: True, "metadata": {"axes": "ZYX"[-array.ndim :]}}
    if kind == "bare":
        options["metadata"] = None
    if kind == "palette":
        options |= {"photometric": "palette", "colormap": dice.array("u2", (3, 256))}
    if kind == "packed":
        bit_count = 8 * array.itemsize - dice.randint(1, 6)
        array >>= 8 * array.itemsize - bit_count
        options |= {"bitspersample": bit_count, "compression": None, "predictor": None}
        if array.itemsize > 1:
            # tifffile would swap the bytes before it packs them, and so lose bits.
            options["byteorder"] = "<"
    if kind == "volume":
        options["volumetric"] = True
        if "tile" in options:
            options["tile"] = (dice.randint(1, 4), *options["tile"])
    slabs = np.array_split(array, 2) if kind == "slabs" else [array]
    for slab in slabs:
        tifffile.imwrite("a.tif", slab, append=kind == "slabs", **options)
    options.pop("colormap", None)
    return Written("a.tif", array, (kind, options))


def write_libtiff(dice):
    """Pillow writes compressed files through libtiff."""
    array = dice.array(dice.choice(["?", "u1", "u2", "i4", "f4"]), dice.shape([3]))
    names = ["raw", "packbits", "tiff_lzw", "tiff_adobe_deflate"]
    options = {"compression": dice.choice(names), "strip_size": dice.choice([200, 65536])}
    if options["compression"].startswith("tiff") and array.dtype.kind != "b" and dice.chance():
        predictor_tag = 317
        options["tiffinfo"] = {predictor_tag: dice.choice([2, 3]) if array.dtype == "f4" else 2}
    first, *rest = map(Image.fromarray, array)
    first.save("a.tif", save_all=True, append_images=rest, **options)
    return Written("a.tif", array, options)


def write_tiff_folder(dice):
    array = dice.array(dice.choice(ALL_TYPES), dice.shape([3]))
    options = [tiff_coding(dice, array.dtype, array.shape[1]) for _ in array]
    os.mkdir("slices")
    for index, page in enumerate(array):
        tifffile.imwrite(f"slices/z{index}.tif", page, **options[index])
    return Written("slices", array, options)


def numcodecs_chain(dice, dtype):
    """Filters of the values, and then codecs of the bytes, each as its name and configuration."""
    filters = [("delta", {"dtype": dtype.str})] if dtype.kind != "b" and dice.chance(0.3) else []
    if dtype.kind == "f" and dtype.isnative and not filters and dice.chance(0.2):
        filters.append(("bitround", {"keepbits": 5}))
    chain = [("shuffle", {"elementsize": dtype.itemsize})] if dice.chance(0.3) else []
    blosc = {
        "cname": dice.choice(["blosclz", "lz4", "lz4hc", "zlib", "zstd"]),
        "clevel": dice.randint(0, 9),
        "shuffle": dice.randint(0, 2),
        "blocksize": dice.choice([0, 256]),
    }
    simple = [(name, {}) for name in ["bz2", "gzip", "lz4", "zlib", "zstd"]]
    chain += dice.sample([("blosc", blosc), ("blosc", blosc), *simple], dice.choice([0, 1, 1, 1]))
    if dice.chance(0.3):
        sums = ["adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"]
        chain.append((dice.choice(sums), {}))
    return filters, chain


def write_zarr_2(dice):
    array = dice.array(dice.dtype(ALL_TYPES), dice.shape())
    filters, chain = numcodecs_chain(dice, array.dtype)
    steps = [numcodecs.get_codec({"id": name, **own}) for name, own in filters + chain]
    options = {
        "zarr_format": 2,
        "chunks": dice.chunks(array.shape),
        "order": dice.choice("CF"),
        "chunk_key_encoding": {"name": "v2", "separator": dice.choice("./")},
        "compressors": steps.pop() if chain else None,
        "filters": steps or None,
    }
    return store(dice, array, options)


def write_zarr_3(dice):
    array = dice.array(dice.choice(ALL_TYPES), dice.shape())
    chunks = dice.chunks(array.shape)
    own = [
        codecs.BloscCodec(
            cname=dice.choice(["blosclz", "lz4", "zlib", "zstd"]),
            shuffle=dice.choice(["noshuffle", "shuffle", "bitshuffle"]),
        ),
        codecs.GzipCodec(),
        codecs.ZstdCodec(checksum=dice.chance()),
    ]
    options = {
        "chunks": chunks,
        "chunk_key_encoding": {
            "name": dice.choice(["default", "v2"]),
            "separator": dice.choice("./"),
        },
        "filters": [],
        "serializer": codecs.BytesCodec(endian=dice.choice(["little", "big"])),
        "compressors": dice.sample(own, dice.randint(0, 1)),
    }
    if dice.chance(0.3):
        options["filters"].append(
            codecs.TransposeCodec(order=dice.sample(range(array.ndim), array.ndim))
        )
    if dice.chance():
        filters, chain = numcodecs_chain(dice, array.dtype)
        if filters:
            # zarr cannot read its own delta filter in another byte order.
            options |= {"filters": [], "serializer": codecs.BytesCodec(endian="little")}
        named = [
            {"name": f"numcodecs.{name}", "configuration": own} for name, own in filters + chain
        ]
        options["filters"] += named[: len(filters)]
        options["compressors"] = named[len(filters) :]
    if dice.chance(0.3):
        options["compressors"].append(codecs.Crc32cCodec())
    if dice.chance(0.4):
        shape = [width * dice.randint(1, 3) for width in chunks]
        options["shards"] = {"shape": shape, "index_location": dice.choice(["start", "end"])}
    return store(dice, array, options)


def store(dice, array, options):
    fill = dice.choice([0, array.flat[0], *[np.nan, -np.inf] * (array.dtype.kind == "f")])
    data = zarr.create_array(
        "a.zarr", shape=array.shape, dtype=array.dtype, fill_value=fill, **options
    )
    written = tuple(slice(dice.choice([width, width, width // 2])) for width in array.shape)
    data[written] = array[written]
    return Written("a.zarr", zarr.open_array("a.zarr")[...], options)


def write_nifti(dice):
    single = [nibabel.Nifti1Image, nibabel.Nifti2Image]
    analyze = [nibabel.AnalyzeImage, nibabel.Spm99AnalyzeImage, nibabel.Spm2AnalyzeImage]
    kind = dice.choice([*single, *single, nibabel.Nifti1Pair, nibabel.Nifti2Pair, *analyze])
    stored = dice.choice(
        ["u1", "i2", "i4", "f4", "f8"] if kind in analyze else [*INTEGERS, "f4", "f8"]
    )
    is_scaled = kind is not nibabel.AnalyzeImage and stored in ["i2", "i4"] and dice.chance()
    array = dice.array("f8" if is_scaled else stored, dice.shape())
    header = kind.header_class(endianness=dice.choice("<>"))
    header.set_data_dtype(stored)
    suffix = dice.choice(["", ".gz", ".bz2"])
    name = ("a.nii" if kind in single else dice.choice(["a.hdr", "a.img"])) + suffix
    kind(array, np.eye(4), header).to_filename(name)
    image = nibabel.load(name)
    expected = image.get_fdata() if is_scaled else np.asarray(image.dataobj)
    return Written(name, expected, (kind, header.endianness, stored, is_scaled))


def write_mrc(dice):
    array = dice.array(dice.dtype(["i1", "i2", "u2", "f2", "f4"]), dice.shape([2, 3, 3]))
    extra_count = dice.choice([0, 25])
    with mrcfile.new("a.mrc", array) as file:
        file.set_extended_header(np.zeros(extra_count, "V4"))
        if array.ndim == 3 and dice.chance():
            file.set_image_stack()
    return Written(dice.pack("a.mrc"), mrcfile.read("a.mrc"), extra_count)


def write_nrrd(dice):
    array = dice.array(dice.dtype([*INTEGERS, "f4", "f8"]), dice.shape())
    name, order = dice.choice(["a.nrrd", "a.nrrd", "a.nhdr"]), dice.choice("CF")
    header = {"encoding": dice.choice(["raw", "gzip", "bzip2", "ascii"]), "a note": "b: c"}
    if header["encoding"] == "ascii" and array.dtype.str[1:] in ["i8", "u8"]:
        # pynrrd would write longer numbers with an exponent, and fail to read them.
        array >>= 12
    if dice.chance():
        header |= {"space dimension": array.ndim, "space directions": np.eye(array.ndim) * 1.5}
    nrrd.write(name, array, header, index_order=order)
    return Written(name, nrrd.read(name)[0], header)


WRITERS = {
    name.removeprefix("write_"): writer
    for name, writer in list(globals().items())
    if name.startswith("write_")
}
