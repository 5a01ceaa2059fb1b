import h5py
import hdf5plugin
import numpy as np
import pytest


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
    gabion.refuses("a.h5", '--dataset: ["/angles", "/scan/raw", "/title"]')
    gabion.refuses("a.h5", 'no dataset "raw"', "--dataset", "raw")
    gabion.refuses("a.h5", "text", "--dataset", "title")
    gabion.reads("a.h5", array, "--dataset", "scan/raw")
    gabion.reads("a.h5", np.arange(5.0), "--dataset", "/angles")


def test_a_set_is_read_in_place(gabion):
    save(gabion.noise(), compression="gzip")
    gabion("split", "a.h5", "set.h5", "--subfiles", 3, "--stripe-size", 1000)
    gabion.reads("set.h5", gabion.noise())


def test_what_cannot_be_read_is_named(gabion):
    gabion.refuses(save(gabion.noise(), **hdf5plugin.BZip2()), "filter 307")
    gabion.refuses(save(gabion.noise("c8")), "complex")
    gabion.refuses(save(gabion.noise(shape=(2, 3, 4, 5))), "4 axes")
    with h5py.File("b.h5", "w") as file:
        layout = h5py.VirtualLayout((4, 5), "u2")
        layout[:] = h5py.VirtualSource("a.h5", "scan/raw", (2, 3, 4, 5))[0, 0]
        file.create_virtual_dataset("a", layout)
    gabion.refuses("b.h5", "virtual", "--dataset", "a")


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("maxshape", [(40, 37, 70), (11, 99, 70), (None, 99, 99), (11, None, 99)])
def test_room_to_grow_never_changes_a_voxel(gabion, libver, maxshape):
    save(gabion.noise(), {"libver": libver}, chunks=(4, 16, 32), maxshape=maxshape)
    if (libver, maxshape) == ("latest", (11, 99, 70)):
        gabion.refuses("a.h5", "fixed maximum shape")
    else:
        gabion.reads("a.h5", gabion.noise())
