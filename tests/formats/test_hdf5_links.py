"""External links and virtual datasets, as detectors write them."""

import os
import resource
import shutil

import h5py
import numpy as np
import pytest


def save_frames(array, part_count):
    os.makedirs("scan", exist_ok=True)
    parts = np.array_split(array, part_count)
    for index, part in enumerate(parts):
        with h5py.File(f"scan/part{index}.h5", "w") as file:
            file.create_dataset("frames", data=part, compression=["gzip", None][index % 2])
    return parts


def save_stack(array, part_count):
    layout, start = h5py.VirtualLayout(array.shape, array.dtype), 0
    for index, part in enumerate(save_frames(array, part_count)):
        source = h5py.VirtualSource(f"part{index}.h5", "frames", part.shape)
        layout[start : start + len(part)] = source
        start += len(part)
    with h5py.File("scan/master.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    return "scan/master.h5"


def test_an_external_link_counts_among_the_arrays(gabion):
    save_frames(gabion.noise(), 1)
    with h5py.File("scan/master.h5", "w") as file:
        file["entry/data"] = h5py.ExternalLink("/where/it/was/part0.h5", "/frames")
        file["latest"] = h5py.SoftLink("/entry/data")
        file["circle"] = h5py.ExternalLink("master.h5", "/")
    gabion.reads("scan/master.h5", gabion.noise())
    with h5py.File("scan/master.h5", "a") as file:
        file["mask"] = gabion.noise("?")
    gabion.refuses("scan/master.h5", "holds 2 arrays")
    os.remove("scan/part0.h5")
    gabion.refuses("scan/master.h5", "/entry/data")
    gabion.refuses("scan/master.h5", 'part0.h5", which is missing', "--dataset", "latest")


def test_a_missing_source_is_never_read_as_the_fill_value(gabion, monkeypatch):
    gabion.reads(save_stack(gabion.noise(), 4), gabion.noise())
    os.mkdir("elsewhere")
    shutil.move("scan/part2.h5", "elsewhere")
    gabion.refuses("scan/master.h5", '"part2.h5", which is missing')
    monkeypatch.setenv("HDF5_VDS_PREFIX", "${ORIGIN}/../elsewhere")
    gabion.reads("scan/master.h5", gabion.noise())


def test_a_source_that_is_too_short_is_refused(gabion):
    save_stack(gabion.noise(), 2)
    save_frames(gabion.noise()[:-1], 2)
    gabion.refuses("scan/master.h5", "which has 5 x 37 x 70")


def test_an_output_may_not_replace_a_source(gabion):
    save_stack(gabion.noise(), 2)
    os.link("scan/part1.h5", "part1.npy")
    assert "is the input" in gabion.run("convert", "scan/master.h5", "part1.npy").stderr
    gabion.refuses("scan/master.h5", "would replace", "--trace", "scan/part1.h5")
    gabion.reads("scan/master.h5", gabion.noise())


def test_there_may_be_more_sources_than_a_shell_allows_open_files(gabion):
    array = gabion.noise(shape=(300, 5, 7))
    save_stack(array, 300)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        gabion.reads("scan/master.h5", array)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("name", ["part0.h5", "part%b.h5"])
def test_an_unlimited_mapping_grows_with_its_sources(gabion, name):
    array, is_series = gabion.noise(shape=(12, 37, 70)), "%b" in name
    save_frames(array, 4 if is_series else 1)
    target = h5py.h5s.create_simple((0, 37, 70), (h5py.h5s.UNLIMITED, 37, 70))
    target.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (3, 1, 1), (3, 37, 70))
    source = h5py.h5s.create_simple((3, 37, 70)) if is_series else target
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(target, name.encode(), b"frames", source)
    with h5py.File("scan/master.h5", "w") as file:
        h5py.h5d.create(file.id, b"data", h5py.h5t.STD_U16LE, target, properties)
    with h5py.File("scan/master.h5") as file:
        np.testing.assert_array_equal(file["data"], array)
    gabion.reads("scan/master.h5", array)


def test_a_virtual_dataset_that_maps_itself_is_refused(gabion):
    layout = h5py.VirtualLayout((4, 5), "u2")
    layout[:2] = h5py.VirtualSource(".", "data", (4, 5))[2:]
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    gabion.refuses("a.h5", "virtual")
