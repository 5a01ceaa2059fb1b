"""OME-Zarr as viewers expect it: valid by ome-zarr-models, and read by zarr and tensorstore."""

import json
import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tensorstore
import zarr
from numpy.testing import assert_array_equal
from ome_zarr_models import v04, v05
from test_steps import boxes, mean, mode

MODELS = {2: v04, 3: v05}


def attributes(path):
    found = zarr.open_group(path, mode="r").attrs.asdict()
    return found.get("ome", found)


def levels(path, version, model="Image"):
    """Validates an image, and returns its arrays, which both libraries read alike."""
    group = zarr.open_group(path, mode="r")
    assert group.metadata.zarr_format == version
    getattr(MODELS[version], model).from_zarr(group)
    arrays = []
    for dataset in attributes(path)["multiscales"][0]["datasets"]:
        arrays.append(group[dataset["path"]][...])
        place = {"driver": "file", "path": os.path.abspath(f"{path}/{dataset['path']}")}
        store = tensorstore.open({"driver": {2: "zarr", 3: "zarr3"}[version], "kvstore": place})
        assert_array_equal(store.result().read().result(), arrays[-1])
    return arrays


def transforms(path, kind):
    datasets = attributes(path)["multiscales"][0]["datasets"]
    steps = [step for dataset in datasets for step in dataset["coordinateTransformations"]]
    return [step[kind] for step in steps if step["type"] == kind]


def files(path):
    return {str(file): file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("compressor", ["zstd", "gzip:1", "blosc", "none"])
def test_each_version_and_compressor_is_valid(gabion, version, compressor):
    array = gabion.noise(shape=(2, 3, 11, 37, 70))
    options = ["--zarr-version", version, "--compressor", compressor, "--chunks", "4,16,32"]
    gabion.write(array, "a.ome.zarr", "--axes", "tczyx", *options)
    assert_array_equal(levels("a.ome.zarr", version), [array])
    assert zarr.open_array("a.ome.zarr/0").chunks == (1, 1, 4, 16, 32)
    gabion.reads("a.ome.zarr", array)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("layout", [(), ("--memory", "5MiB", "--chunks", 8)])
def test_a_pyramid_holds_means_and_halves_a_coarse_axis_last(gabion, version, layout):
    array = gabion.noise(shape=(13, 45, 70))
    options = ["--voxel-size", "4,1,1um", "--levels", 4, "--zarr-version", version]
    found = levels(gabion.write(array, "a.ome.zarr", *options, *layout), version)
    assert transforms("a.ome.zarr", "scale") == [[4, 1, 1], [4, 2, 2], [4, 4, 4], [8, 8, 8]]
    assert transforms("a.ome.zarr", "translation")[-1] == [2, 3.5, 3.5]
    assert_array_equal(found[0], array)
    for finer, coarser, depth in zip(found, found[1:], [1, 1, 2]):
        assert_array_equal(coarser, boxes(finer, (depth, 2, 2), mean))


def test_automatic_levels_end_with_a_small_one_and_the_large_ones_share_a_pass(gabion):
    gabion.saved(gabion.noise("u1", (70, 600, 600)))
    line = ["convert", "in.npy", "a.ome.zarr", "--levels", "auto"]
    assert "level 0 and 1" in gabion(*line, "--dry-run")["passes"][0]["description"]
    gabion(*line)
    found = levels("a.ome.zarr", 3)
    assert len(found) > 1 and max(found[-1].shape) <= 256


@pytest.mark.parametrize("version", [2, 3])
def test_a_label_image_gets_the_levels_of_its_image(gabion, version):
    array = gabion.noise(shape=(2, 13, 45, 70))
    options = ["--axes", "czyx", "--voxel-size", "2,1,1um", "--zarr-version", version]
    gabion.write(array, "a.ome.zarr", "--levels", 3, *options)
    for name in ["cells", "nuclei", "cells"]:
        gabion("label", "a.ome.zarr", f"a.ome.zarr/labels/{name}", "--threshold", 90)
    gabion("threshold", "a.ome.zarr", "a.ome.zarr/labels/mask", "--above", 90, "--channel", 1)
    assert attributes("a.ome.zarr/labels")["labels"] == ["cells", "nuclei", "mask"]
    assert_array_equal(levels("a.ome.zarr", version)[0], array)
    found = levels("a.ome.zarr/labels/cells", version, "ImageLabel")
    assert_array_equal(found[0] > 0, array > 90)
    for finer, coarser, depth in zip(found, found[1:], [1, 2]):
        assert_array_equal(coarser, boxes(finer, (1, depth, 2, 2), mode))
    assert transforms("a.ome.zarr/labels/cells", "scale") == transforms("a.ome.zarr", "scale")
    mask = levels("a.ome.zarr/labels/mask", version, "ImageLabel")[0]
    assert_array_equal(mask.squeeze(), array[1] > 90)


def test_a_label_image_needs_integers_and_a_place_in_its_image(gabion):
    gabion.write(gabion.noise(), "a.ome.zarr", "--voxel-size", "2um")
    before, labels = files("a.ome.zarr"), "a.ome.zarr/labels/a"
    gabion.fails("integers", "smooth", "a.ome.zarr", labels, "--sigma", 1)
    gabion.fails("another shape", "label", "source.npy", labels, "--crop", "1:")
    assert files("a.ome.zarr") == before
    assert "another shape" in gabion("label", "a.ome.zarr", labels, "--crop", "3:")["warnings"][0]
    assert transforms(labels, "translation") == [[6, 0, 0]]
    nibabel.Nifti1Image(gabion.noise(), np.eye(4)).to_filename("a.nii")
    assert "xyz" in gabion("label", "a.nii", labels)["warnings"][0]
    assert "xyz" in gabion("mask", "a.ome.zarr", "b.npy", "--with", "a.nii")["warnings"][0]


def test_labels_keep_their_modes_through_a_cast(gabion):
    line = "run in.npy a.ome.zarr label --threshold 90 ! cast --to uint16 --levels 2"
    gabion.saved(gabion.noise())
    gabion(*line.split())
    finer, coarser = levels("a.ome.zarr", 3)
    assert_array_equal(coarser, boxes(finer, (2, 2, 2), mode))


def test_a_time_point_keeps_its_moment(gabion):
    group = zarr.open_group("a.ome.zarr", zarr_format=2)
    group.create_array("0", data=gabion.noise())
    own = [
        {"type": "scale", "scale": [30, 1, 1]},
        {"type": "translation", "translation": [7, 0, 0]},
    ]
    axes = [{"name": "t", "type": "time", "unit": "second"}]
    axes += [{"name": name, "type": "space"} for name in "yx"]
    dataset = {"path": "0", "coordinateTransformations": own}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [dataset]}]
    gabion("convert", "a.ome.zarr", "b.ome.zarr")
    assert transforms("b.ome.zarr", "translation") == [pytest.approx([7, 0, 0])]
    gabion("label", "a.ome.zarr", "a.ome.zarr/labels/a", "--time", 2)
    assert transforms("a.ome.zarr/labels/a", "translation") == [[67, 0, 0]]


def test_shards_keep_the_files_few_and_checksums_find_damage(gabion):
    array = gabion.noise("u1", (130, 300, 400))
    gabion.write(array, "a.ome.zarr", "--chunks", 16, "--compressor", "none")
    assert len(files("a.ome.zarr")) < 70
    assert_array_equal(levels("a.ome.zarr", 3), [array])
    gabion.write(array, "a.ome.zarr", "--chunks", 32, "--shards", "64,128,512")
    assert zarr.open_array("a.ome.zarr/0").shards == (64, 128, 512)
    assert_array_equal(levels("a.ome.zarr", 3), [array])
    for options in [(), ("--shards", "none"), ("--zarr-version", 2)]:
        gabion.write(array, "b.zarr", *options)
        path, content = max(files("b.zarr").items(), key=lambda item: len(item[1]))
        Path(path).write_bytes(content[:999] + bytes([content[999] ^ 1]) + content[1000:])
        gabion.refuses("b.zarr", "damaged")
    gabion.fails("multiple", "convert", "source.npy", "c.zarr", "--chunks", 32, "--shards", 48)


def test_a_store_has_the_same_bytes_in_every_layout(gabion):
    gabion.saved(gabion.noise(shape=(70, 150, 140)))
    stores = []
    for layout in ["", "--ranks 3 --memory 24MiB", "--blocks 50 --threads 5", "--memory 6MiB"]:
        gabion(*f"smooth in.npy a.ome.zarr --sigma 1 --levels 3 --chunks 32 {layout}".split())
        stores.append(files("a.ome.zarr"))
    assert all(store == stores[0] for store in stores)


def test_the_translation_of_the_input_is_kept_and_a_crop_moves_it(gabion):
    group = zarr.open_group("a.ome.zarr", zarr_format=2)
    group.create_array("s0", data=gabion.noise())
    own = [
        {"type": "scale", "scale": [2, 0.5, 0.5]},
        {"type": "translation", "translation": [100, -20, 7]},
    ]
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    dataset = {"path": "s0", "coordinateTransformations": own}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [dataset]}]
    gabion("smooth", "a.ome.zarr", "b.ome.zarr", "--sigma", 1, "--crop", "3:,:,10:")
    levels("b.ome.zarr", 3)
    assert transforms("b.ome.zarr", "translation") == [[106, -20, 12]]
    assert attributes("b.ome.zarr")["multiscales"][0]["axes"] == axes


def test_the_first_axis_of_nifti_is_x(gabion):
    nibabel.Nifti1Image(gabion.noise(), np.diag([0.5, 1, 2, 1])).to_filename("a.nii")
    gabion("convert", "a.nii", "a.ome.zarr")
    assert_array_equal(levels("a.ome.zarr", 3), [gabion.noise()])
    axes = attributes("a.ome.zarr")["multiscales"][0]["axes"]
    assert [axis["name"] for axis in axes] == list("xyz")
    assert transforms("a.ome.zarr", "scale") == [[0.5, 1, 2]]
    nibabel.Nifti1Image(gabion.noise(), np.diag([-0.5, 1, 2, 1])).to_filename("a.nii")
    assert "flip" in gabion("convert", "a.nii", "a.ome.zarr")["warnings"][0]


def test_absent_chunks_are_neither_read_nor_written(gabion):
    array = zarr.create_array("a.zarr", shape=(1024, 1024, 512), chunks=(64, 64, 64), dtype="u1")
    array[70:80, 100:110, 3:9] = 5
    line = ["run", "a.zarr", "b.zarr", "threshold", "--above", 1, "!", "label", "--shards", "none"]
    assert gabion(*line, "--dry-run")["scratch_bytes"] == 0
    report = gabion(*line, "--memory", "64MiB", "--spill-dir", ".")
    assert (report["count"], report["run"]["spilled_bytes"]) == (1, 0)
    assert sorted(files("b.zarr")) == ["b.zarr/c/1/1/0", "b.zarr/zarr.json"]


def test_a_crop_reads_only_the_chunks_inside(gabion):
    array = gabion.noise()
    zarr.create_array("a.zarr", data=array, chunks=(4, 16, 32))
    for path in files("a.zarr/c"):
        if not path.startswith("a.zarr/c/1/1"):
            Path(path).write_bytes(b"damaged")
    gabion.reads("a.zarr", array[4:8, 20:32], "--crop", "4:8,20:32")
    assert gabion("info", "a.zarr")["chunks"] == [4, 16, 32]


def test_large_attributes_take_little_memory(gabion):
    zarr.create_array("a.zarr", data=gabion.noise())
    metadata = json.loads(Path("a.zarr/zarr.json").read_text())
    metadata["attributes"] = {"notes": [[0]] * 3_200_000}
    Path("a.zarr/zarr.json").write_text(json.dumps(metadata))
    assert os.path.getsize("a.zarr/zarr.json") > 15e6
    # The budget, and what `tests/cli/main.rs` allows a plain build besides it.
    assert gabion.peak_bytes("stats", "a.zarr", "--memory", "4MiB") < (4 + 40) << 20
