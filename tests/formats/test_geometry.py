"""Voxel size and orientation carry over."""

from itertools import pairwise

import h5py
import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose

AFFINE = np.array([[0, -1.5, 0, 10], [1.6, 0, 1.8, -20], [-1.2, 0, 2.4, 30], [0, 0, 0, 1]])


@pytest.mark.parametrize("codes", [(1, 0), (0, 4), (1, 2)])
def test_nifti_keeps_both_its_forms(gabion, codes):
    image = nibabel.Nifti1Image(gabion.noise(), None)
    image.set_qform(AFFINE, codes[0])
    image.set_sform(AFFINE, codes[1])
    image.header.set_xyzt_units("mm")
    image.to_filename("a.nii")
    gabion("label", "a.nii", "b.nii.gz", "--threshold", 100)
    found = nibabel.load("b.nii.gz")
    assert_allclose(found.affine, AFFINE, atol=1e-5)
    assert (found.header["qform_code"], found.header["sform_code"]) == codes
    assert found.header.get_xyzt_units()[0] == "mm"


def test_nrrd_is_turned_into_niftis_space(gabion):
    lps = np.diag([-1, -1, 1]) @ AFFINE[:3]
    header = {"space": "LPS", "space directions": lps[:, :3].T, "space origin": lps[:, 3]}
    nrrd.write("a.nrrd", gabion.noise(), header)
    gabion("smooth", "a.nrrd", "b.nii", "--sigma", 1)
    assert_allclose(nibabel.load("b.nii").affine, AFFINE, atol=1e-5)
    assert_allclose(nibabel.load("b.nii").header.get_zooms(), [2, 1.5, 3], atol=1e-5)


def test_mrc_keeps_its_cell_through_nifti(gabion):
    with mrcfile.new("a.mrc", gabion.noise("f4")) as file:
        file.voxel_size = (1.5, 2, 3)
        file.header.origin = (4, 5, 6)
    for source, target in [("a.mrc", "b.mrc"), ("b.mrc", "c.nii"), ("c.nii", "d.mrc")]:
        gabion("convert", source, target)
    for name in ["b.mrc", "d.mrc"]:
        with mrcfile.open(name) as file:
            assert_allclose(file.voxel_size.tolist(), [1.5, 2, 3], rtol=1e-5)
            assert_allclose(file.header.origin.tolist(), [4, 5, 6], rtol=1e-5)
            assert (file.header.mapc, file.header.maps) == (1, 3)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (4, 2), "metadata": {"spacing": 3, "unit": "um"}},
        {
            "ome": True,
            "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3},
        },
    ],
)
def test_a_voxel_size_passes_through_every_format(gabion, options):
    metadata = {"axes": "ZYX", **options["metadata"]}
    tifffile.imwrite("a.tif", gabion.noise(), **{**options, "metadata": metadata})
    names = ["a.tif", "b.ome.zarr", "c.mrc", "d.nii", "e.tif"]
    for source, target in pairwise(names):
        gabion("convert", source, target)
    group = zarr.open_group("b.ome.zarr")
    pyramid = group.attrs["ome"]["multiscales"][0]
    assert pyramid["axes"][0] == {"name": "z", "type": "space", "unit": "micrometer"}
    assert pyramid["datasets"][0]["coordinateTransformations"][0]["scale"] == [3, 0.5, 0.25]
    np.testing.assert_array_equal(group["0"], gabion.noise())
    with mrcfile.open("c.mrc") as file:
        assert_allclose(file.voxel_size.tolist(), [2500, 5000, 30_000], rtol=1e-5)
    with tifffile.TiffFile("e.tif") as file:
        assert file.imagej_metadata["unit"] == "micron"
        found = [file.imagej_metadata["spacing"], *file.pages[0].resolution]
        assert_allclose(found, [3, 4, 2], rtol=1e-5)


@pytest.mark.parametrize(("unit", "micrometres"), [("centimeter", 1e4), ("inch", 25_400)])
def test_tiffs_resolution_gives_the_size_of_a_pixel(gabion, unit, micrometres):
    resolution = (micrometres * 4, micrometres * 2)
    tifffile.imwrite("a.tif", gabion.noise()[0], resolution=resolution, resolutionunit=unit)
    assert gabion.spacing("a.tif") == ([0.5, 0.25], "micrometer")
    tifffile.imwrite("a.tif", gabion.noise(), resolution=resolution, resolutionunit=unit)
    assert gabion("info", "a.tif")["voxel_size"] == [None, 0.5, 0.25]
    assert "not known" in gabion("convert", "a.tif", "b.nii")["warnings"][0]


def test_a_screens_resolution_is_no_voxel_size(gabion):
    tifffile.imwrite("a.tif", gabion.noise(), resolution=(72, 72), resolutionunit="inch")
    assert gabion.spacing("a.tif") == ([1, 1, 1], None)


def test_hdf5s_element_size_is_the_voxel_size(gabion):
    with h5py.File("a.h5", "w") as file:
        file["a"] = gabion.noise()[None]
        file["a"].attrs["element_size_um"] = np.array([3, 0.5, 0.25], ">f4")
    assert gabion.spacing("a.h5") == ([3, 0.5, 0.25], "micrometer")


def test_each_axis_of_nrrd_has_a_unit_of_its_own(gabion):
    nrrd.write("a.nrrd", gabion.noise(), {"spacings": [100, 50, 2], "units": ["nm", "nm", "um"]})
    assert gabion.spacing("a.nrrd") == ([0.1, 0.05, 2], "micrometer")


def test_a_size_that_is_not_stated_stays_unknown(gabion):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1}
    tifffile.imwrite("a.tif", gabion.noise(), ome=True, metadata=metadata)
    nrrd.write("a.nrrd", gabion.noise(), {"spacings": [0.1, 0.1, np.nan], "units": ["um"] * 3})
    for name in ["a.tif", "a.nrrd"]:
        gabion("convert", name, "b.ome.zarr")
        axes = zarr.open_group("b.ome.zarr").attrs["ome"]["multiscales"][0]["axes"]
        assert [axis.get("unit") for axis in axes].count("micrometer") == 2
        assert gabion("info", "b.ome.zarr")["voxel_size"] == gabion("info", name)["voxel_size"]
        assert gabion("info", name)["voxel_size"].count(None) == 1
        gabion("convert", name, "b.mrc")
        with mrcfile.open("b.mrc") as file:
            assert_allclose(sorted(file.voxel_size.tolist()), [0, 1000, 1000], rtol=1e-5)
        assert gabion("convert", name, "b.npy")["warnings"] == []
