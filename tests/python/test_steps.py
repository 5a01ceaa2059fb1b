"""Each step is the command's, with the same options."""

import json
import subprocess
import sys
from pathlib import Path

import gabion
import numpy as np
import pandas as pd
import pytest
import zarr
from conftest import assert_same, noise
from scipy import ndimage
from skimage import filters, measure

COMMAND = Path(sys.executable).with_name("gabion")

# The input, the step, its keywords, and the same as flags.
STEPS = [
    ("scan", "smooth", {"sigma": (1, 2, 0.5), "truncate": 3, "mode": "wrap"}, None),
    ("scan", "smooth", {"sigma": "1.5um"}, None),
    ("scan", "gradient", {"sigma": 1.5, "truncate": 2, "mode": "mirror"}, None),
    ("scan", "laplace", {"sigma": np.float32(2), "mode": "nearest"}, None),
    ("scan", "median", {"size": 3, "mode": "constant"}, None),
    ("scan", "minimum", {"size": (1, 3, 5)}, None),
    ("scan", "maximum", {"size": np.array([2, 3, 4])}, None),
    ("scan", "mean", {"size": 5}, None),
    ("scan", "tophat", {"size": 7}, None),
    ("scan", "threshold", {"above": "p20", "below": "otsu", "within": "mask.npy"}, None),
    ("scan", "threshold", {"below": 9000.5}, None),
    ("mask", "erode", {"radius": 2}, None),
    ("mask", "dilate", {"radius": "2um"}, None),
    ("mask", "opening", {"radius": (1, 2, 2)}, None),
    ("mask", "closing", {"radius": 3}, None),
    ("speckle", "fill_holes", {"connectivity": 18}, None),
    ("labels", "clear_border", {}, None),
    ("scan", "label", {"threshold": 11000, "sigma": 1, "connectivity": 26, "min_size": 9}, None),
    ("labels", "label", {"by_value": True, "max_size": 99}, "--by-value --max-size 99"),
    ("mask", "label", {"periodic": (0, 2)}, "--periodic=0,2"),
    ("mask", "label", {"periodic": (True, False, True)}, "--periodic=0,2"),
    ("mask", "label", {"periodic": True}, "--periodic"),
    ("mask", "distance", {"spacing": "auto"}, None),
    ("scan", "maxima", {"height": 500}, None),
    (
        "scan",
        "watershed",
        {"markers": "labels.npy", "mask": "speckle.npy", "connectivity": 26},
        None,
    ),
    (
        "mask",
        "separate",
        {"height": 0.5, "spacing": (2, 1, 1), "min_size": 5, "max_size": 900},
        None,
    ),
    ("scan", "mask", {"with_": "mask.npy"}, None),
    ("scan", "cast", {"to": "uint8", "range": (5000, 15000)}, None),
    ("scan", "downsample", {"factor": (1, 2, 3), "method": "max"}, None),
]


@pytest.fixture
def files(scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mask = scan > np.percentile(scan, 70)
    arrays = {"scan": scan, "mask": mask, "labels": ndimage.label(mask)[0]}
    arrays["speckle"] = noise(scan.shape) > 20
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return arrays


def command(line):
    return json.loads(subprocess.check_output([COMMAND, *line.split(), "--json"]))


@pytest.mark.parametrize(("source", "name", "keywords", "flags"), STEPS)
def test_a_step_equals_the_command(files, source, name, keywords, flags):
    if flags is None:
        flags = " ".join(
            f"--{key.strip('_').replace('_', '-')} {','.join(map(str, np.ravel(value)))}"
            for key, value in keywords.items()
        )
    command(f"{name.replace('_', '-')} {source}.npy out.npy {flags} --voxel-size 2,1,1um")
    expected = np.load("out.npy")
    assert expected.any() and not expected.all() or expected.dtype != bool
    in_memory = {k: np.load(v) if str(v).endswith(".npy") else v for k, v in keywords.items()}
    volume = getattr(gabion.asvolume(files[source], voxel_size="2,1,1um"), name)(**in_memory)
    assert (volume.shape, volume.dtype) == (expected.shape, expected.dtype)
    assert_same(volume, expected)
    of_files = getattr(gabion.open(f"{source}.npy", voxel_size="2,1,1um"), name)(**keywords)
    assert_same(of_files.compute(blocks=12, threads=3, memory="16MiB"), expected)


def test_every_step_of_the_command_is_a_method():
    text = subprocess.check_output([COMMAND, "run", "--help"], text=True)
    names = " ".join(text.split()).split("The steps are ")[1].split(".")[0].split(", ")
    assert {name.replace("-", "_") for name in names} == {step[1] for step in STEPS} | {"measure"}


def test_a_chain_equals_scipy_and_scikit_image(scan):
    clean = ndimage.median_filter(scan, 3)
    expected, _ = ndimage.label(clean > filters.threshold_otsu(clean))
    labels = gabion.asvolume(scan).median(size=3).threshold(above="otsu").label()
    assert_same(labels, expected.astype("uint32"))

    table = pd.DataFrame(labels.measure(intensity=scan))
    names = ["label", "num_pixels", "bbox", "centroid", "intensity_mean"]
    theirs = pd.DataFrame(measure.regionprops_table(expected, scan, properties=names))
    pd.testing.assert_frame_equal(table[theirs.columns], theirs, rtol=1e-12)


def test_a_table_keeps_sparse_labels_and_may_be_empty(tmp_path):
    labels = np.zeros((2, 4, 5), "uint64")
    assert len(gabion.asvolume(labels).measure()["area"]) == 0
    labels[1, 2, 3] = 2**64 - 3
    table = gabion.asvolume(labels, axes="tyx").measure(table=tmp_path / "one.csv")
    assert (table["t"].tolist(), table["label"].tolist()) == ([1], [2**64 - 3])
    assert list(pd.read_csv(tmp_path / "one.csv")) == list(table)


def test_stats_have_the_keys_of_the_command_and_keep_nan(files):
    ours = gabion.open("scan.npy").stats(bins=5, quantiles=[0.25])
    assert {**ours, "run": 0, "warnings": []} == {
        **command("stats scan.npy --bins 5 --quantiles 0.25"),
        "run": 0,
    }
    assert np.isnan(gabion.asvolume([np.nan]).stats()["mean"])
    assert gabion.asvolume([np.inf, 1]).stats()["max"] == np.inf


def test_write_takes_the_options_of_an_output(files):
    labels = gabion.open("scan.npy", voxel_size="6.5um").threshold(above="otsu")
    labels = labels.label(table="parts.csv", preview="parts.png")
    assert labels.write("out.ome.zarr", dry_run=True)["passes"][0]["description"] == "histogram"
    assert not Path("out.ome.zarr").exists()
    report = labels.write("out.ome.zarr", levels=2, chunks=16, shards="none", compressor="gzip")
    assert report["count"] == len(pd.read_csv("parts.csv"))
    assert report["findings"][0]["above"] == filters.threshold_otsu(files["scan"])
    assert Path("parts.png").read_bytes().startswith(b"\x89PNG")
    group = zarr.open_group("out.ome.zarr")
    assert (group["0"].chunks, group["0"].shards) == ((16, 16, 16), None)
    assert group["1"].shape == (15, 19, 21)
    again = gabion.open("out.ome.zarr")
    assert (again.voxel_size, again.unit, again.axes) == ((6.5,) * 3, "micrometer", "zyx")

    again.write("set.npy", subfiles=3, stripe_size="4KiB", resume=False, sync=True)
    assert len(list(Path().glob("set.npy.subfile_*_of_3"))) == 3
    assert_same(gabion.open("set.npy"), group["0"][:])


def test_open_selects_and_another_input_follows(tmp_path):
    series, mask = noise((2, 3, 6, 7, 8)), noise((6, 7, 8), "bool")
    np.save(tmp_path / "series.npy", series)
    assert gabion.open(tmp_path / "series.npy").axes is None
    part = gabion.open(
        tmp_path / "series.npy", axes="tczyx", time=-1, channel=1, crop=np.s_[1:4, ::2]
    )
    assert_same(part.mask(mask), (series[-1, 1] * mask)[1:4, ::2])
    series.astype(">i2").tofile(tmp_path / "series.raw")
    assert_same(
        gabion.open(tmp_path / "series.raw", shape=series.shape, dtype=">i2"), series.astype("i2")
    )
