from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from numcodecs import JenkinsLookup3


def save(array, file_options=None, **options):
    with h5py.File("a.h5", "w", **(file_options or {})) as file:
        file.create_dataset("scan/raw", data=array, **options)
    return "a.h5"


def test_every_type_is_read(gabion, dtype):
    array = gabion.noise(np.dtype(dtype).newbyteorder(">"))
    gabion.reads(save(array), array)
    gabion.reads(save(array, chunks=(4, 16, 32)), array)


@pytest.mark.parametrize("file_options", [{"libver": "latest"}, {"userblock_size": 1024}])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "gzip", "shuffle": True, "fletcher32": True},
        {"compression": "lzf"},
        {"chunks": (3, 64, 9), "maxshape": (None, None, 70)},
        {"chunks": (1, 37, 70), "maxshape": (None, 37, 70)},
        {"scaleoffset": 0},
        hdf5plugin.Blosc(),
        hdf5plugin.Zstd(),
        hdf5plugin.LZ4(),
    ],
)
def test_each_layout_is_read(gabion, file_options, options):
    gabion.reads(save(gabion.noise(), file_options, **options), gabion.noise())


@pytest.mark.parametrize("chunks", [None, (1, 2, 8, 8)])
def test_what_was_never_written_has_the_fill_value(gabion, chunks):
    with h5py.File("a.h5", "w") as file:
        data = file.create_dataset("a", (1, 5, 20, 30), "i2", chunks=chunks, fillvalue=-3)
        if chunks:
            data[0, 3, 9] = 7
        expected = data[0]
    gabion.reads("a.h5", expected)


def test_a_name_is_needed_only_for_one_of_several(gabion):
    array = gabion.noise()
    with h5py.File(save(array), "a") as file:
        file["scan/circle"] = file["scan"]
    gabion.reads("a.h5", array)
    with h5py.File("a.h5", "a") as file:
        file["angles"] = np.arange(5.0)
        file["title"] = "a scan"
    gabion.refuses("a.h5", '--dataset: ["/angles", "/scan/raw"]')
    gabion.refuses("a.h5", 'no dataset "raw"', "--dataset", "raw")
    gabion.refuses("a.h5", "text", "--dataset", "title")
    gabion.reads("a.h5", array, "--dataset", "scan/raw")
    gabion.reads("a.h5", np.arange(5.0), "--dataset", "/angles")


def test_a_set_is_read_in_place(gabion):
    save(gabion.noise(), compression="gzip")
    gabion("split", "a.h5", "set.h5", "--subfiles", 3, "--stripe-size", 1000)
    gabion.reads("set.h5", gabion.noise())


def test_what_cannot_be_read_is_named(gabion):
    gabion.refuses(save(gabion.noise("f4"), **hdf5plugin.Zfp()), "filter 32013")
    gabion.refuses(save(gabion.noise(), external=[("a.raw", 0, 1 << 20)]), "external")
    gabion.refuses(save(gabion.noise("c8")), "complex")
    gabion.refuses(save(gabion.noise(shape=(2, 2, 2, 3, 4, 5))), "6 axes")


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("maxshape", [(40, 37, 70), (11, 99, 70), (None, 99, 99), (11, None, 99)])
def test_room_to_grow_never_changes_a_voxel(gabion, libver, maxshape):
    save(gabion.noise(), {"libver": libver}, chunks=(4, 16, 32), maxshape=maxshape)
    gabion.reads("a.h5", gabion.noise())


@pytest.mark.parametrize("compression", [None, "lzf"])
@pytest.mark.parametrize(
    ("libver", "maxshape"),
    [("earliest", None), ("latest", None), ("latest", (40, None, 70)), ("latest", (None,) * 3)],
)
def test_an_index_of_many_chunks_is_read_with_its_holes(gabion, libver, maxshape, compression):
    """B-trees get three levels, and arrays get pages of which some are never written."""
    array = gabion.noise("u1", (40, 60, 70))
    options = {"chunks": (1, 1, 1), "maxshape": maxshape, "compression": compression}
    with h5py.File("a.h5", "w", libver=libver) as file:
        data = file.create_dataset("a", array.shape, "u1", fillvalue=200, **options)
        for part in [np.s_[:10, :10], np.s_[38:, 55:], np.s_[20, ::2]]:
            data[part] = array[part]
        expected = data[...]
    gabion.reads("a.h5", expected)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_dataset_is_found_among_many_links_and_attributes(gabion, libver):
    with h5py.File(save(gabion.noise(), {"libver": libver}), "a", libver=libver) as file:
        file["kind"] = np.dtype("f4")
        for index in range(2000):
            file[f"scan/note {index}"] = index
        attributes = file["scan/raw"].attrs
        attributes.update({f"note {index}": "x" * index for index in range(200)})
        attributes.create("scale_factor", 2, dtype=file["kind"])
    gabion.reads("a.h5", gabion.noise() * 2.0, "--apply-scale")


def save_as(datatype, array, is_packed):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if is_packed:
        properties.set_chunk((4, 16, 32))
        properties.set_filter(h5py.h5z.FILTER_NBIT)
    # HDF5 allows many unused bits only in a header with a checksum.
    with h5py.File("a.h5", "w", libver="v108") as file:
        space = h5py.h5s.create_simple(array.shape)
        data = h5py.h5d.create(file.id, b"a", datatype, space, properties)
        data.write(h5py.h5s.ALL, h5py.h5s.ALL, array)
    with h5py.File("a.h5") as file:
        return file["a"][...]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("code", ["<i2", ">i2", "<u2", ">i4", "<u8"])
@pytest.mark.parametrize(("bit_count", "offset"), [(12, 0), (12, 4), (9, 3)])
def test_only_the_bits_of_the_precision_count(gabion, code, bit_count, offset, is_packed):
    array = gabion.noise(code)
    datatype = h5py.h5t.py_create(code).copy()
    datatype.set_precision(bit_count)
    datatype.set_offset(offset)
    datatype.set_size(array.itemsize)
    datatype.set_pad(h5py.h5t.PAD_ONE, h5py.h5t.PAD_ONE)
    np.testing.assert_array_equal(save_as(datatype, array, is_packed), array)
    gabion.reads("a.h5", array)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_float_of_its_own_layout_is_read(gabion, is_packed):
    datatype = h5py.h5t.IEEE_F32BE.copy()
    datatype.set_fields(26, 20, 6, 7, 13)
    datatype.set_offset(7)
    datatype.set_precision(20)
    datatype.set_size(4)
    datatype.set_ebias(31)
    gabion.reads("a.h5", save_as(datatype, gabion.noise("f4"), is_packed))


def test_netcdfs_scale_is_applied_only_on_request(gabion):
    array = gabion.noise("i2")
    with h5py.File(save(array), "a") as file:
        file["z"] = np.arange(11.0)
        file["z"].make_scale("z")
        packing = {"scale_factor": [0.25], "add_offset": [3.0], "_FillValue": np.int16([-7])}
        file["scan/raw"].attrs.update(packing)
    gabion.reads("a.h5", array, warning="scale_factor 0.25")
    gabion.reads("a.h5", np.where(array == -7, np.nan, array * 0.25 + 3), "--apply-scale")


def test_imaris_loses_its_padding_and_keeps_its_voxel_size(gabion):
    def note(group, **values):
        for name, value in values.items():
            group.attrs[name] = np.frombuffer(str(value).encode(), "S1")

    array = gabion.noise()
    with h5py.File("a.ims", "w") as file:
        for level in range(2):
            group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint 0/Channel 0")
            padded = np.pad(array, [(0, 5), (0, 27), (0, 58)])
            group.create_dataset("Data", data=padded, chunks=(8, 32, 32), compression="gzip")
            group["Histogram"] = np.arange(256)
            note(group, ImageSizeZ=11, ImageSizeY=37, ImageSizeX=70)
        info = file.create_group("DataSetInfo/Image")
        note(
            info, ExtMin0=10, ExtMax0=45, ExtMin1=0, ExtMax1=37, ExtMin2=-11, ExtMax2=22, Unit="um"
        )
    gabion.reads("a.ims", array, warning="padded")
    assert gabion.spacing("a.ims") == ([3, 1, 0.5], "micrometer")


def test_a_file_that_is_being_written_gets_a_warning(gabion):
    with h5py.File("a.h5", "w", libver="latest") as file:
        file["a"] = gabion.noise()
        file.flush()
        gabion.reads("a.h5", gabion.noise(), warning="still open for writing")


@pytest.mark.parametrize(
    ("stored", "attributes", "meant"),
    [
        (np.int8([1, -56, -1]), {"_Unsigned": np.bytes_("true")}, [1, 200, 255]),
        (np.int16([-2, -1]), {"_Unsigned": "true", "_FillValue": -1}, [65534, np.nan]),
        (np.float32([1, 1e20]), {"missing_value": 1e20}, [1, np.nan]),
        (np.uint16([1, 9]), {"scale_factor": 1, "_FillValue": 9}, [1, np.nan]),
    ],
)
def test_netcdfs_other_marks_count_without_a_scale(gabion, stored, attributes, meant):
    with h5py.File(save(stored), "a") as file:
        file["scan/raw"].attrs.update(attributes)
    gabion.reads("a.h5", stored, warning="--apply-scale")
    gabion.reads("a.h5", np.float64(meant), "--apply-scale")


def test_a_float_of_a_vast_size_is_refused(gabion):
    path = Path(save(gabion.noise("<f4"), {"libver": "earliest"}))
    float_class = b"\x11\x20\x1f\x00"
    path.write_bytes(
        path.read_bytes().replace(float_class + b"\4\0\0\0", float_class + b"\xff" * 4)
    )
    gabion.refuses("a.h5", "floats of 4294967295 bytes")


def test_a_heap_whose_ids_have_no_length_is_refused(gabion):
    with h5py.File("a.h5", "w", libver="latest") as file:
        file.update({str(index): index for index in range(20)})
    content = bytearray(Path("a.h5").read_bytes())
    start = content.index(b"FRHP")
    header = memoryview(content)[start : start + 146]
    header[5:7] = bytes(2)
    header[:] = JenkinsLookup3().encode(bytes(header[:-4]))
    Path("a.h5").write_bytes(content)
    gabion.refuses("a.h5", "IDs of a heap")
