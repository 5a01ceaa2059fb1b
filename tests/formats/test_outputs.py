"""HDF5, OME-TIFF, compressed TIFF and folders of slices, read back by their Python libraries."""

import os
from xml.etree import ElementTree

import h5py
import hdf5plugin  # noqa: F401 (it gives h5py the zstd filter)
import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

SERIES = (2, 3, 5, 17, 23)


def test_hdf5_is_written_in_every_type(gabion, dtype):
    array = gabion.noise(dtype)
    with h5py.File(gabion.write(array, "a.h5", "--chunks", "4,16,32")) as file:
        (dataset,) = file.values()
        assert (dataset.dtype, dataset.chunks) == (array.dtype, (4, 16, 32))
        assert_array_equal(dataset, array)
    gabion.reads("a.h5", array)


@pytest.mark.parametrize("compressor", ["none", "gzip", "zstd:5"])
@pytest.mark.parametrize("chunks", [2, 900])
def test_hdf5_is_written_with_one_chunk_and_with_thousands(gabion, compressor, chunks):
    array = gabion.noise()
    array[:4] = 0
    gabion.write(array, "a.h5", "--chunks", chunks, "--compressor", compressor)
    with h5py.File("a.h5", "r+") as file:
        assert_array_equal(file["data"], array)
        file["data"][0], file["more"] = 7, [1, 2]
    array[0] = 7
    gabion.reads("a.h5", array, "--dataset", "data")


def test_hdf5_keeps_its_axes_and_its_voxel_size(gabion):
    array = gabion.noise(shape=SERIES)
    gabion.write(array, "a.h5", "--axes", "tczyx", "--voxel-size", "3,0.5,0.25um")
    with h5py.File("a.h5") as file:
        assert [dimension.label for dimension in file["data"].dims] == list("tczyx")
        assert file["data"].attrs["element_size_um"].tolist() == [3, 0.5, 0.25]
        assert_array_equal(file["data"], array)


@pytest.mark.parametrize("axes", ["tczyx", "ztcyx", "ctzyx"])
@pytest.mark.parametrize("compressor", ["none", "zstd"])
def test_an_ome_tiff_has_its_axes_and_its_voxel_size(gabion, axes, compressor):
    array = gabion.noise(shape=SERIES)
    options = ["--axes", axes, "--voxel-size", "3,0.5,0.25um", "--compressor", compressor]
    with tifffile.TiffFile(gabion.write(array, "a.ome.tif", *options)) as file:
        assert file.is_ome and file.series[0].axes == axes.upper()
        assert_array_equal(file.asarray(), array)
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
    assert [float(pixels.get(f"PhysicalSize{axis}")) for axis in "ZYX"] == [3, 0.5, 0.25]
    gabion.reads("a.ome.tif", array)


def test_the_name_of_a_channel_stays_text(gabion):
    names = ['a"/><b', "µ & <c>", "x\\y"]
    metadata = {"axes": "CYX", "Channel": {"Name": ["A", "B", "C"]}}
    array = gabion.noise()[:3]
    tifffile.imwrite("a.ome.tif", array, metadata=metadata, photometric="minisblack")
    tree = ElementTree.fromstring(tifffile.tiffcomment("a.ome.tif"))
    for channel, name in zip(tree.findall(".//{*}Channel"), names):
        channel.set("Name", name)
    ElementTree.register_namespace("", tree.tag[1:].split("}")[0])
    tifffile.tiffcomment("a.ome.tif", ElementTree.tostring(tree))
    gabion("convert", "a.ome.tif", "b.ome.zarr")
    gabion("convert", "b.ome.zarr", "c.ome.tif")
    tree = ElementTree.fromstring(tifffile.tiffcomment("c.ome.tif"))
    assert [channel.get("Name") for channel in tree.findall(".//{*}Channel")] == names


def test_a_hyperstack_is_written_as_imagej_orders_it(gabion):
    array = gabion.noise(shape=SERIES)
    with tifffile.TiffFile(gabion.write(array, "a.tif", "--axes", "tzcyx")) as file:
        assert file.is_imagej and file.series[0].axes == "TZCYX"
        assert_array_equal(file.asarray(), array)
    report = gabion("convert", "source.npy", "a.tif", "--axes", "tczyx")
    assert "stored as tzcyx" in report["warnings"][0]
    assert_array_equal(tifffile.imread("a.tif"), array.swapaxes(1, 2))


@pytest.mark.parametrize(("compressor", "code"), [("gzip", 8), ("lzw", 5), ("zstd", 50_000)])
@pytest.mark.parametrize("shape", [(11, 37, 70), (3, 700, 900), (1, 5)])
def test_a_tiff_is_compressed(gabion, compressor, code, shape):
    array = gabion.noise(shape=shape) // 32
    array[0] = 0
    with tifffile.TiffFile(gabion.write(array, "a.tif", "--compressor", compressor)) as file:
        assert file.pages[0].compression == code
        assert_array_equal(file.asarray(), array)
    assert os.path.getsize("a.tif") < array.nbytes / 2 + 1000
    gabion.reads("a.tif", array)


@pytest.mark.parametrize("compressor", ["none", "lzw"])
def test_a_folder_gets_one_file_for_each_slice(gabion, compressor):
    array = gabion.noise()
    gabion.write(array, "slices/", "--compressor", compressor, "--voxel-size", "3,0.5,0.5um")
    names = sorted(os.listdir("slices"))
    assert_array_equal([tifffile.imread(f"slices/{name}") for name in names], array)
    assert gabion("info", "slices")["voxel_size"][1:] == [0.5, 0.5]
    array = gabion.noise(shape=SERIES)
    gabion.write(array, "series/", "--axes", "tczyx")
    gabion.reads("series", array, warning="its names count")


def test_a_folder_with_other_files_is_not_replaced(gabion):
    os.mkdir("slices")
    tifffile.imwrite("slices/scan_0001.tif", gabion.noise()[0])
    gabion.fails("slices", "convert", gabion.saved(gabion.noise()), "slices/")
    assert os.listdir("slices") == ["scan_0001.tif"]


def test_ome_zarr_moves_only_the_time_of_a_nifti_series(gabion):
    array = gabion.noise(shape=(23, 17, 5, 2))
    nibabel.Nifti1Image(array, np.diag([0.5, 1, 2, 1])).to_filename("a.nii")
    gabion("convert", "a.nii", "b.nii.gz")
    assert_array_equal(nibabel.load("b.nii.gz").dataobj, array)
    report = gabion("convert", "a.nii", "c.ome.zarr")
    info = gabion("info", "c.ome.zarr")
    assert (info["axes"], info["voxel_size"]) == (list("txyz"), [0.5, 1, 2])
    assert "order" in report["warnings"][0]
    gabion.reads("c.ome.zarr", np.moveaxis(array, 3, 0))


@pytest.mark.parametrize("name", ["a.npy", "a.mrc"])
def test_an_option_that_a_format_lacks_is_refused(gabion, name):
    for option in [("--chunks", 8), ("--levels", 2), ("--shards", 64), ("--compressor", "lzw")]:
        gabion.fails(option[0][2:-1], "convert", gabion.saved(gabion.noise()), name, *option)
