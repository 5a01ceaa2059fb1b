"""The formats that are a header and one array: NumPy's, raw, NIfTI, MRC and NRRD."""

import gzip
from pathlib import Path

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest

IMOD = int.from_bytes(b"IMOD", "little")


def test_npy_and_raw_pass_both_ways(gabion, dtype):
    array = gabion.noise(dtype)
    np.save("a.npy", np.asfortranarray(array))
    gabion.reads("a.npy", array)
    name = f"a_b_70x37x11_{array.dtype}.raw"
    array.tofile(name)
    gabion.reads(name, array)
    assert Path(gabion.write(array, "out.raw")).read_bytes() == array.tobytes()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_passes_both_ways(gabion, dtype, name):
    array = gabion.noise(dtype)
    stored = array.view("u1") if dtype == "?" else array
    nibabel.Nifti1Image(stored, np.eye(4), dtype=stored.dtype).to_filename(name)
    gabion.reads(name, stored)
    found = np.asanyarray(nibabel.load(gabion.write(array, name)).dataobj)
    assert found.dtype == stored.dtype
    np.testing.assert_array_equal(found, stored)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image, nibabel.Nifti1Pair])
@pytest.mark.parametrize("order", "<>")
def test_nifti_is_scaled_as_nibabel_does(gabion, kind, order):
    header = kind.header_class(endianness=order)
    image = kind(gabion.noise("f8")[..., None], np.eye(4), header, dtype="i2")
    name = "a.hdr" if kind is nibabel.Nifti1Pair else "a.nii"
    image.to_filename(name)
    assert nibabel.load(name).dataobj.slope != 1
    gabion.reads(name, nibabel.load(name).get_fdata()[..., 0])


def test_a_long_axis_makes_nifti_2(gabion):
    array = gabion.noise(shape=(2, 40_000))
    np.testing.assert_array_equal(nibabel.load(gabion.write(array, "a.nii")).dataobj, array)


@pytest.mark.parametrize("name", ["i1", "i2", ">i2", "u2", "f2", "f4", ">f4"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_mrc_is_read(gabion, name, compression):
    array = gabion.noise(name)
    with mrcfile.new("a.map", array, compression=compression) as file:
        file.set_extended_header(np.zeros(25, "V4"))
    gabion.reads("a.map", array.astype("f4") if name == "f2" else array)


@pytest.mark.parametrize("shape", [(11, 37, 70), (37, 70)])
def test_mrc_is_written(gabion, dtype, shape):
    array = gabion.noise(dtype, shape)
    assert mrcfile.validate(gabion.write(array, "a.mrc"))
    np.testing.assert_array_equal(mrcfile.read("a.mrc"), array.astype("f4"))
    gabion.reads("a.mrc", mrcfile.read("a.mrc"))


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr"])
@pytest.mark.parametrize("encoding", ["raw", "gzip"])
@pytest.mark.parametrize("code", ["u1", "i1", ">u2", "i2", "u4", "i4", "u8", "i8", ">f4", "f8"])
def test_nrrd_is_read(gabion, name, encoding, code):
    nrrd.write(name, gabion.noise(code), {"encoding": encoding, "note": "a: b"})
    gabion.reads(name, nrrd.read(name)[0])


@pytest.mark.parametrize("code", ["<f2", ">f2"])
def test_raw_float16_gives_float32(gabion, code):
    array = gabion.noise(code)
    array.flat[:3] = [np.nan, -np.inf, 6e-8]
    array.tofile("a.raw")
    gabion.reads("a.raw", array.astype("f4"), "--shape", "11,37,70", "--dtype", code)


@pytest.mark.parametrize(
    ("stamp", "flags", "name"), [(0, 0, "i1"), (IMOD, 0, "u1"), (IMOD, 1, "i1")]
)
def test_imod_says_whether_bytes_have_a_sign(gabion, stamp, flags, name):
    mrcfile.write("a.mrc", gabion.noise("i1"))
    with open("a.mrc", "r+b") as file:
        file.seek(152)
        file.write(np.array([stamp, flags], "<i4").tobytes())
    gabion.reads("a.mrc", gabion.noise("i1").view(name))


@pytest.mark.parametrize(
    ("frame_count", "channel_count", "refusal"), [(1, 1, ""), (1, 2, "2 channels"), (3, 1, "time")]
)
def test_deltavision_is_one_volume_in_micrometres(gabion, frame_count, channel_count, refusal):
    array = gabion.noise(shape=(6, 7, 8))
    mrcfile.write("a.dv", array, voxel_size=0.25)
    with open("a.dv", "r+b") as file:
        for offset, number in [(96, -16224), (180, frame_count), (196, channel_count), (208, 0)]:
            file.seek(offset)
            file.write(np.array(number, "<i2").tobytes())
    if refusal:
        gabion.refuses("a.dv", refusal)
    else:
        gabion.reads("a.dv", array)
        assert gabion.spacing("a.dv") == ([0.25] * 3, "micrometer")


@pytest.mark.parametrize("axis", range(4))
def test_an_nrrd_axis_without_a_direction_leaves_the_others_theirs(gabion, axis):
    directions = np.insert(np.diag([2.0, 3.0, 4.0]), axis, np.nan, axis=0)
    header = {"space": "RAS", "space directions": directions}
    nrrd.write("a.nrrd", np.expand_dims(gabion.noise(), axis), header)
    assert b"none" in Path("a.nrrd").read_bytes()[:600]
    gabion.reads("a.nrrd", gabion.noise())
    gabion("convert", "a.nrrd", "a.nii")
    np.testing.assert_allclose(nibabel.load("a.nii").affine, np.diag([2, 3, 4, 1]))


def test_an_nrrd_axis_that_is_not_in_space_gets_a_warning(gabion):
    directions = [[np.nan] * 3, [0, 3, 0], [0, 0, 4]]
    nrrd.write("a.nrrd", gabion.noise(), {"space": "RAS", "space directions": directions})
    gabion.reads("a.nrrd", gabion.noise(), warning="axis 0 has no direction")


def test_what_is_no_volume_is_refused(gabion):
    series = gabion.noise("f4", (2, 3, 4, 5))
    rgb = np.zeros((3, 4, 5), [(name, "u1") for name in "RGB"])
    nibabel.Nifti1Image(rgb, np.eye(4)).to_filename("a.nii")
    gabion.refuses("a.nii", "colour")
    mrcfile.write("a.mrc", series)
    gabion.refuses("a.mrc", "several volumes")
    mrcfile.write("b.mrc", series[0].astype("c8"))
    gabion.refuses("b.mrc", "complex")
    Path("a.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 1\nsizes: 1\nencoding: zrl\n\na")
    gabion.refuses("a.nrrd", '"zrl"')
    Path("a.nii.gz").write_bytes(gzip.compress(Path("a.nii").read_bytes())[:-9])
    gabion.refuses("a.nii.gz", "gzip stream is damaged or cut off")
