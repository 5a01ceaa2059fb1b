"""The formats that are a header and one array: NumPy's, raw, NIfTI, MRC and NRRD."""

import gzip
from pathlib import Path

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest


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


def test_what_is_no_volume_is_refused(gabion):
    series = gabion.noise("f4", (2, 3, 4, 5))
    nibabel.Nifti1Image(series, np.eye(4)).to_filename("a.nii")
    gabion.refuses("a.nii", "time series of 5")
    rgb = np.zeros((3, 4, 5), [(name, "u1") for name in "RGB"])
    nibabel.Nifti1Image(rgb, np.eye(4)).to_filename("a.nii")
    gabion.refuses("a.nii", "colour")
    mrcfile.write("a.mrc", series)
    gabion.refuses("a.mrc", "several volumes")
    mrcfile.write("b.mrc", series[0].astype("c8"))
    gabion.refuses("b.mrc", "complex")
    nrrd.write("a.nrrd", series[0], {"kinds": ["RGB-color", "domain", "domain"]})
    gabion.refuses("a.nrrd", "colour")
    nrrd.write("a.nrrd", series[0], {"encoding": "bzip2"})
    gabion.refuses("a.nrrd", '"bzip2"')
    Path("a.nii.gz").write_bytes(gzip.compress(Path("a.nii").read_bytes())[:-9])
    gabion.refuses("a.nii.gz", "gzip stream is damaged or cut off")
