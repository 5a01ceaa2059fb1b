import os
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image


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
    gabion.refuses(save("a.tif", array, compression="jpeg"), "JPEG")
    gabion.refuses(save("a.tif", array.astype("c8")), "complex")
    save("a.tif", array, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    os.truncate("a.tif", 9000)
    gabion.refuses("a.tif", "truncated")


def test_pages_that_were_appended_one_by_one_are_a_stack(gabion):
    for page in gabion.noise():
        save("a.tif", page, append=True)
    gabion.reads("a.tif", gabion.noise())
    os.truncate("a.tif", 20_000)
    gabion.refuses("a.tif", "truncated")


def test_a_description_that_leaves_out_planes_is_refused(gabion):
    text = tifffile.tiffcomment(save("a.tif", gabion.noise(), ome=True, metadata={"axes": "ZYX"}))
    tifffile.tiffcomment("a.tif", text.replace('IFD="0"', 'IFD="0" FirstZ="3"'))
    gabion.refuses("a.tif", "leaves out some planes")


@pytest.mark.parametrize("names", [("z0.25", "z0.5"), ("z-1", "z0"), ("-1", "1")])
def test_slices_with_fractions_or_signs_are_refused(gabion, names):
    os.mkdir("slices")
    for name in names:
        save(f"slices/{name}.tif", gabion.noise()[0])
    gabion.refuses("slices", "is not clear")


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        ("z1 z2 z4", 'gap between "z2.tif" and "z4.tif"'),
        ("z0 z5 z10", None),
        ("s3_z09 s3_z10 s3_z11", None),
        ("dapi_1 dapi_2 gfp_1", "channels"),
        ("t1 t2 t3", "time points"),
    ],
)
def test_names_that_do_not_count_slices_get_a_warning(gabion, names, warning):
    array = gabion.noise()[:3]
    os.mkdir("slices")
    for name, page in zip(names.split(), array):
        save(f"slices/{name}.tif", page)
    gabion.reads("slices", array, warning=warning)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_tiles_that_were_never_written_are_zero(gabion, compression):
    array = gabion.noise(shape=(3, 16, 16))
    tiles = iter([array[0], None, array[2]])
    save("a.tif", tiles, shape=(16, 48), dtype="u2", tile=(16, 16), compression=compression)
    array[1] = 0
    gabion.reads("a.tif", np.hstack(list(array)))


@pytest.mark.parametrize("shape", ["(11, 37, 70)", "(11,37,70,1)", "(11L, 37L, 70L)"])
def test_the_old_note_of_tifffile_gives_the_shape(gabion, shape):
    save("a.tif", gabion.noise(), truncate=True)
    tifffile.tiffcomment("a.tif", f"shape={shape}")
    gabion.reads("a.tif", gabion.noise())


def calibrated(array, calibration, **options):
    description = f"ImageJ=1.54f\nimages=11\nslices=11\n{calibration}\nvunit=Gray Value\n"
    return save("a.tif", array, description=description, metadata=None, **options)


@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"compression": "zlib"}])
def test_fijis_signed_values_lose_their_bias(gabion, options):
    array = gabion.noise("i2")
    stored = (array.astype("i4") + 32768).astype("u2")
    gabion.reads(calibrated(stored, "cf=0\nc0=-32768.0\nc1=1.0", **options), array)


def test_another_calibration_is_applied_only_on_request(gabion):
    array = gabion.noise()
    calibrated(array, "cf=0\nc0=-1024.0\nc1=0.5")
    gabion.reads("a.tif", array, warning="--apply-scale")
    gabion.reads("a.tif", array * 0.5 - 1024, "--apply-scale")
    calibrated(array, "cf=1\nc0=1\nc1=2\nc2=3")
    gabion.reads("a.tif", array, warning="curve")
    gabion.refuses("a.tif", "cannot apply", "--apply-scale")


def test_pages_with_different_calibrations_are_refused(gabion):
    with tifffile.TiffWriter("a.tif") as file:
        for page, note in zip(gabion.noise(), ["cf=0\nc0=-32768.0\nc1=1.0", ""]):
            file.write(page, metadata=None, description=f"ImageJ=1.54f\n{note}")
    gabion.refuses("a.tif", "in page 1: its values are calibrated otherwise")


def test_gdals_scale_is_applied_only_on_request(gabion):
    items = '<Item role="offset">10</Item><Item role="scale">0.5</Item>'
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>"), (42113, "s", 0, "7")]
    array = gabion.noise()[0]
    gabion.reads(save("a.tif", array, extratags=tags), array, warning="GDAL")
    gabion.reads("a.tif", np.where(array == 7, np.nan, array * 0.5 + 10), "--apply-scale")


def test_a_sparse_tile_holds_gdals_no_data_value(gabion):
    tile, fill = np.ones((16, 16), "i8"), 2 - 2**63
    options = {"tile": (16, 16), "extratags": [(42113, "s", 0, str(fill))]}
    save("a.tif", iter([tile, None]), shape=(32, 16), dtype="i8", **options)
    gabion.reads("a.tif", np.vstack([tile, tile * fill]))


def test_a_predictor_without_lzw_or_deflate_is_taken_as_its_writer_takes_it(gabion):
    array = gabion.noise()[0]
    for compression in ["raw", "packbits"]:
        Image.fromarray(array).save("a.tif", compression=compression, tiffinfo={317: 2})
        gabion.reads("a.tif", array, warning="ignored as in libtiff")
    save("a.tif", array, compression="packbits", predictor=True)
    gabion.reads("a.tif", array, warning="undone as in tifffile")


def test_a_slice_may_keep_the_description_of_its_stack(gabion):
    os.mkdir("slices")
    for index, page in enumerate(gabion.noise()):
        save(f"slices/{index}.tif", page, description="ImageJ=1.54f\nimages=11", metadata=None)
    gabion.reads("slices", gabion.noise())
    gabion.refuses("slices/0.tif", "truncated")
    save("slices/0.tif", gabion.noise(), imagej=True, truncate=True, metadata={"axes": "ZYX"})
    gabion.refuses("slices", "it is a stack")


def save_metamorph(array, z_distance, strip_row_count, compression=1):
    """No library writes this format, but tifffile reads it."""
    depth, height, width = array.shape
    content = bytearray(b"II*\0\0\0\0\0" + array.tobytes())

    def add(*words):
        content.extend(struct.pack(f"<{len(words)}I", *words))
        return len(content) - 4 * len(words)

    rows = range(0, height, strip_row_count)
    unit = add(3, int.from_bytes(b"um", "little"))
    tags = [
        (256, 4, 1, width),
        (257, 4, 1, height),
        (258, 3, 1, 16),
        (259, 3, 1, compression),
        (262, 3, 1, 1),
        (273, 4, len(rows), add(*[8 + 2 * width * row for row in rows])),
        (278, 4, 1, strip_row_count),
        (279, 4, len(rows), add(*[2 * width * min(strip_row_count, height - y) for y in rows])),
        (33628, 4, 4, add(3, 1, 4, add(1, 4), 5, add(1, 2), 6, unit)),
        (33629, 5, depth, add(*[z_distance, 1, 2455000, 0, 2455000, 0] * depth)),
    ]
    content[4:8] = struct.pack("<I", len(content))
    entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
    with open("a.stk", "wb") as file:
        file.write(content + struct.pack("<H", len(tags)) + entries + bytes(4))
    return "a.stk"


def test_a_metamorph_stack_has_all_its_planes_and_its_voxel_size(gabion):
    array = gabion.noise()
    with tifffile.TiffFile(save_metamorph(array, 3, 8)) as file:
        np.testing.assert_array_equal(file.asarray(), array)
        assert file.stk_metadata["XCalibration"] == 0.25
    gabion.reads("a.stk", array)
    assert gabion.spacing("a.stk") == ([3, 0.5, 0.25], "micrometer")
    gabion.reads(save_metamorph(array, 0, 8), array, warning="may be times")
    gabion.refuses(save_metamorph(array, 3, 8, compression=5), "compressed MetaMorph")
