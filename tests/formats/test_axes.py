"""Time points and channels, in every format that has them."""

import os
import uuid

import h5py
import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

LENGTHS = {"t": 2, "c": 3, "z": 5, "y": 17, "x": 23}


def volume(gabion, axes):
    return gabion.noise("u2", [LENGTHS[axis] for axis in axes])


def check(gabion, path, array, axes, *options, warning=None):
    """The file is `array` with these `axes`, and one time point and channel can be taken."""
    info = gabion("info", path, *options)
    assert (info["shape"], "".join(info["axes"])) == (list(array.shape), axes)
    gabion.reads(path, array, *options, warning=warning)
    place = tuple({"t": 1, "c": 2}.get(axis, slice(None)) for axis in axes)
    selection = ["--time", 1] * ("t" in axes) + ["--channel", 2] * ("c" in axes)
    gabion.reads(path, array[place], *options, *selection, warning=warning)


@pytest.mark.parametrize("axes", ["tzcyx", "zcyx", "tyx", "cyx", "tzyx"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_an_imagej_hyperstack_is_read(gabion, axes, compression):
    array, metadata = volume(gabion, axes), {"axes": axes.upper()}
    tifffile.imwrite("a.tif", array, imagej=True, metadata=metadata, compression=compression)
    check(gabion, "a.tif", array, axes)


@pytest.mark.parametrize("axes", ["tczyx", "ztcyx", "ctzyx", "czyx", "tyx"])
@pytest.mark.parametrize("kind", ["ome", "shaped"])
def test_an_ome_tiff_is_read_in_each_order(gabion, axes, kind):
    array, metadata = volume(gabion, axes), {"axes": axes.upper()}
    tifffile.imwrite("a.tif", array, metadata=metadata, photometric="minisblack", **{kind: True})
    check(gabion, "a.tif", array, axes)


def ome_xml(pixels, own_id=None):
    identity = f'UUID="{own_id}"' if own_id else ""
    namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{namespace}" {identity}>{pixels}</OME>'


@pytest.mark.parametrize("has_companion", [False, True])
def test_an_ome_tiff_may_lie_in_several_files(gabion, has_companion):
    array = volume(gabion, "tczyx")
    ids = {place: uuid.UUID(int=sum(place) + 9 * place[0]).urn for place in np.ndindex(2, 3)}
    entries = [
        f'<TiffData FirstT="{t}" FirstC="{c}" IFD="0" PlaneCount="5">'
        f'<UUID FileName="a&amp;b_{t}{c}.ome.tif">{ids[t, c]}</UUID></TiffData>'
        for t, c in reversed(ids)
    ]
    channels = [f'<Channel ID="Channel:0:{c}" Name="{name}"/>' for c, name in enumerate("RGB")]
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" '
        f'SizeX="23" SizeY="17" SizeZ="5" SizeC="3" SizeT="2">{"".join(channels + entries)}'
        "</Pixels></Image>"
    )
    with open("a.companion.ome", "w") as file:
        file.write(ome_xml(image, uuid.UUID(int=99).urn))
    pointer = f'<BinaryOnly MetadataFile="a.companion.ome" UUID="{uuid.UUID(int=99).urn}"/>'
    for (t, c), own_id in ids.items():
        text = ome_xml(pointer if has_companion else image, own_id)
        options = {"description": text, "metadata": None, "photometric": "minisblack"}
        tifffile.imwrite(f"a&b_{t}{c}.ome.tif", array[t, c], **options)
    if not has_companion:
        assert_array_equal(tifffile.imread("a&b_01.ome.tif"), array)
    check(gabion, "a&b_01.ome.tif", array, "tczyx")
    gabion.reads("a&b_01.ome.tif", array[:, 1], "--channel", "G")
    os.remove("a&b_12.ome.tif")
    gabion.fails("a&b_12.ome.tif", "stats", "a&b_01.ome.tif")


@pytest.mark.parametrize("axes", ["tczyx", "czyx", "tyx"])
@pytest.mark.parametrize("chunks", [1, 2])
def test_an_ome_zarr_is_read_with_the_names_of_its_channels(gabion, axes, chunks):
    array = volume(gabion, axes)
    group = zarr.open_group("a.ome.zarr", zarr_format=2)
    group.create_array("0", data=array, chunks=[8 if axis in "zyx" else chunks for axis in axes])
    group.attrs["multiscales"] = [{"datasets": [{"path": "0"}], "axes": list(axes)}]
    group.attrs["omero"] = {"channels": [{"label": name} for name in ["DAPI", "GFP", "RFP"]]}
    check(gabion, "a.ome.zarr", array, axes)
    if "c" in axes:
        gabion.reads("a.ome.zarr", array.take(1, axes.index("c")), "--channel", "GFP")
        gabion.fails("DAPI", "stats", "a.ome.zarr", "--channel", "YFP")
    else:
        gabion.fails("channel", "stats", "a.ome.zarr", "--channel", 1)


@pytest.mark.parametrize("axes", ["tczyx", "zyxc", "ctyx"])
@pytest.mark.parametrize("options", [{}, {"chunks": True, "compression": "gzip"}])
def test_hdf5s_labels_name_its_axes(gabion, axes, options):
    array = volume(gabion, axes)
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("a", data=array, **options)
        for dimension, axis in zip(dataset.dims, axes):
            dimension.label = axis
    check(gabion, "a.h5", array, axes)


@pytest.mark.parametrize("axes", ["xyzt", "xyztc"])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_nifti_series_is_read(gabion, axes, name):
    array = volume(gabion, axes)
    nibabel.Nifti1Image(array, np.eye(4)).to_filename(name)
    check(gabion, name, array, axes)


def test_nrrds_kinds_name_its_axes(gabion):
    array = volume(gabion, "cxyzt")
    nrrd.write("a.nrrd", array, {"kinds": ["list", "domain", "domain", "domain", "time"]})
    check(gabion, "a.nrrd", array, "cxyzt")


@pytest.mark.parametrize("axes", ["tczyx", "zyxc", "zctyx"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_user_names_the_axes_of_npy(gabion, axes, order):
    array = volume(gabion, axes)
    gabion.reads(gabion.saved(np.asarray(array, order=order)), array)
    check(gabion, "in.npy", array, axes, "--axes", axes)
    gabion.fails("--axes", "smooth", "in.npy", "a.npy", "--sigma", 1)
    gabion.fails("axes", "stats", "in.npy", "--axes", "zyx")


@pytest.mark.parametrize("pattern", ["s_t{t:02}_z{z}_ch{c}.tif", "C{c}-T{t}-Z{z:03}.tif"])
def test_the_names_in_a_folder_count_channels_and_time(gabion, pattern):
    array = volume(gabion, "tczyx")
    os.mkdir("slices")
    for t, c, z in np.ndindex(2, 3, 5):
        tifffile.imwrite("slices/" + pattern.format(t=t + 1, c=c, z=z + 8), array[t, c, z])
    check(gabion, "slices", array, "tczyx", warning="its names count")
    os.remove("slices/" + pattern.format(t=1, c=1, z=9))
    gabion.refuses("slices", "29")


def test_stats_has_figures_for_each_channel(gabion):
    array = volume(gabion, "czyx")
    summary = gabion("stats", gabion.saved(array), "--axes", "czyx")
    assert summary["sum"] == array.sum()
    assert [frame["mean"] for frame in summary["frames"]] == pytest.approx(array.mean((1, 2, 3)))
