import os

import numpy as np
import pytest
import tifffile


def save(path, array, **options):
    tifffile.imwrite(path, array, **{"photometric": "minisblack", **options})
    return path


def test_every_type_passes_both_ways(gabion, dtype):
    array = gabion.noise(dtype)
    tifffile.imwrite("a.tif", array)
    gabion.reads("a.tif", array)
    gabion.reads(save("b.tif", array, compression="zlib", byteorder=">"), array)
    np.testing.assert_array_equal(tifffile.imread(gabion.write(array, "out.tif")), array)


@pytest.mark.parametrize("name", ["u2", "f4"])
@pytest.mark.parametrize(
    "options",
    [
        {"bigtiff": True},
        {"byteorder": ">", "rowsperstrip": 5},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
        {"compression": "packbits"},
        {"compression": "zstd", "tile": (16, 32)},
        {"tile": (48, 96)},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
        {"truncate": True},
        {"ome": True, "metadata": {"axes": "ZYX"}},
        {"metadata": None},
    ],
)
def test_each_layout_is_read(gabion, name, options):
    gabion.reads(save("a.tif", gabion.noise(name), **options), gabion.noise(name))


def test_pages_may_lie_apart_with_thumbnails_between(gabion):
    array = gabion.noise()
    with tifffile.TiffWriter("a.tif") as file:
        for page in array:
            file.write(page, metadata=None, photometric="miniswhite", compression="lzw")
            file.write(page[::4, ::4], metadata=None, subfiletype=1)
    gabion.reads("a.tif", array)


@pytest.mark.parametrize("shape", [(37, 70), (1, 37, 70), (5, 1, 70)])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_axes_are_tifffiles(gabion, shape, compression):
    save("a.tif", gabion.noise(shape=shape), compression=compression)
    gabion.reads("a.tif", tifffile.imread("a.tif"))


def test_a_folder_is_read_in_natural_order(gabion):
    array = gabion.noise()
    os.mkdir("slices")
    for index, page in enumerate(array):
        compression = [None, "lzw"][index % 2]
        save(f"slices/z{index}.TIF", page, compression=compression, rowsperstrip=3 + index)
    for litter in ["._z0.TIF", "notes.txt"]:
        open(f"slices/{litter}", "w").close()
    gabion.reads("slices", array)
    save("slices/z11.tif", array[0, 1:])
    gabion.refuses("slices", 'in "z11.tif": it is 36 x 70 uint16, but the first is 37 x 70')
    save("slices/z11.tif", array)
    gabion.refuses("slices", "it is a stack")


def test_what_is_no_volume_is_refused(gabion):
    array = gabion.noise("u1")
    gabion.refuses(save("a.tif", array[..., :3], photometric="rgb"), "colour")
    for kind in ["imagej", "ome", "shaped"]:
        gabion.refuses(save("a.tif", array, metadata={"axes": "TYX"}, **{kind: True}), "time")
        gabion.refuses(save("a.tif", array, metadata={"axes": "CYX"}, **{kind: True}), "channels")
    gabion.refuses(save("a.tif", np.stack([array] * 2)), "4 axes")
    gabion.refuses(save("a.tif", array, compression="jpeg"), "JPEG")
    gabion.refuses(save("a.tif", array.astype("f2")), "float16")
    save("a.tif", array, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    os.truncate("a.tif", 9000)
    gabion.refuses("a.tif", "truncated")


def test_pages_that_were_appended_one_by_one_are_a_stack(gabion):
    for page in gabion.noise():
        save("a.tif", page, append=True)
    gabion.reads("a.tif", gabion.noise())
    os.truncate("a.tif", 20_000)
    gabion.refuses("a.tif", "truncated")


def test_planes_out_of_order_are_refused(gabion):
    text = tifffile.tiffcomment(save("a.tif", gabion.noise(), ome=True, metadata={"axes": "ZYX"}))
    tifffile.tiffcomment("a.tif", text.replace('IFD="0"', 'IFD="0" FirstZ="3"'))
    gabion.refuses("a.tif", "another order")


@pytest.mark.parametrize("names", [("z0.25", "z0.5"), ("z-1", "z0"), ("-1", "1")])
def test_slices_with_fractions_or_signs_are_refused(gabion, names):
    os.mkdir("slices")
    for name in names:
        save(f"slices/{name}.tif", gabion.noise()[0])
    gabion.refuses("slices", "is not clear")
