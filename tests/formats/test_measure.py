"""The table of `measure` against scikit-image, and the pictures of `--preview`."""

import csv
from pathlib import Path

import numpy as np
import pytest
import zarr
from conftest import LAYOUTS
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage import measure

SHAPE_PROPERTIES = [
    *["label", "num_pixels", "area", "centroid", "bbox", "equivalent_diameter_area"],
    *["inertia_tensor_eigvals", "axis_major_length", "axis_minor_length"],
]
INTENSITY_PROPERTIES = [
    *["intensity_min", "intensity_max", "intensity_mean", "intensity_std", "centroid_weighted"]
]


def measured(gabion, labels, *options):
    """The columns of the table, which is the same in every layout."""
    texts = set()
    for layout in LAYOUTS:
        report = gabion("measure", gabion.saved(labels), "t.csv", *options, *layout)
        texts.add(Path("t.csv").read_text())
    (text,) = texts
    names, *rows = csv.reader(text.splitlines())
    assert report["objects"] == len(rows)
    columns = {name: [row[index] for row in rows] for index, name in enumerate(names)}
    labels = [int(label) for label in columns["label"]]
    return {name: np.array(column, float) for name, column in columns.items()} | {"label": labels}


def blobs(shape, seed=1):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), 1.3)
    return ndimage.label(field > field.std())[0]


@pytest.mark.parametrize("shape, spacing", [((60, 75), (1, 1)), ((21, 30, 47), (2, 0.5, 0.75))])
def test_the_columns_equal_regionprops_in_every_type_of_intensity(gabion, shape, spacing, dtype):
    labels, intensity = blobs(shape), gabion.noise(dtype, shape)
    options = ["--intensity", gabion.saved(intensity, "i.npy")]
    ours = measured(gabion, labels, *options, "--voxel-size", ",".join(map(str, spacing)))
    with np.errstate(all="ignore"):
        theirs = measure.regionprops_table(
            labels, intensity.astype("f8"), SHAPE_PROPERTIES + INTENSITY_PROPERTIES, spacing=spacing
        )
    own_columns = ["touches_border", "surface_area", "sphericity"]
    assert [name for name in ours if name not in own_columns] == list(theirs)
    has_weight = theirs["intensity_mean"] != 0
    for name, expected in theirs.items():
        rows = has_weight if "weighted" in name else slice(None)
        # The root of an eigenvalue that is zero but for rounding has half the digits.
        tolerance = 1e-6 if name == "axis_minor_length" else 1e-9
        assert_allclose(np.array(ours[name])[rows], expected[rows], 1e-9, tolerance, err_msg=name)
    inner = labels[(slice(1, -1),) * labels.ndim]
    touches = np.bincount(labels.ravel()) > np.bincount(inner.ravel(), minlength=labels.max() + 1)
    assert_array_equal(ours["touches_border"], touches[1:])


@pytest.mark.parametrize("dtype", ["u8", "i8", "f8"])
def test_sparse_labels_come_in_order(gabion, dtype):
    dice = np.random.default_rng(2)
    names = (
        dice.integers(-(2**63), 2**63 - 1, 9000).astype("i8").view("i8" if dtype == "f8" else dtype)
    )
    names = (names >> 20).astype(dtype) if dtype == "f8" else names
    labels = dice.choice(names, (20, 30, 40))
    values, counts = np.unique(labels, return_counts=True)
    ours = measured(gabion, labels)
    assert ours["label"] == [int(value) for value in values]
    assert_array_equal(ours["num_pixels"], counts)
    places = np.broadcast_to(np.arange(40), labels.shape)
    numbers = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    assert_allclose(ours["centroid-2"], ndimage.mean(places, numbers, np.arange(len(values))))


def test_the_surface_of_a_plane_is_croftons_perimeter(gabion):
    labels = blobs((80, 90))
    perimeters = [
        measure.perimeter_crofton(region.image, 4) for region in measure.regionprops(labels)
    ]
    assert_allclose(measured(gabion, labels)["surface_area"], perimeters, 1e-8)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2, 0.5, 0.7)])
def test_a_ball_has_its_true_surface(gabion, spacing):
    axes = np.ix_(*[np.arange(-22.1, 22, size) for size in spacing])
    ball = sum(axis**2 for axis in axes) <= 20**2
    ours = measured(gabion, ball, "--voxel-size", ",".join(map(str, spacing)))
    assert_allclose(ours["surface_area"], 4 * np.pi * 20**2, 0.005)
    assert_allclose(ours["sphericity"], 1, 0.005)
    assert_allclose([ours["axis_major_length"], ours["axis_minor_length"]], 40, 0.005)


def test_a_line_longer_than_a_run_is_measured(gabion):
    labels = np.repeat(np.array([0, 3, 1], "u1"), [5, 40_000, 7])
    ramp = gabion.saved(np.arange(labels.size, dtype="u2"), "i.npy")
    ours = measured(gabion, labels, "--intensity", ramp)
    places = np.arange(5, 40_005)
    assert_allclose(ours["centroid-0"], [40_008, places.mean()])
    assert_allclose(ours["inertia_tensor_eigvals-0"], [0, 0])
    assert_allclose(ours["axis_major_length"][1], (12 * places.var()) ** 0.5)
    assert_allclose(ours["intensity_std"][1], places.std())
    assert_allclose(ours["centroid_weighted-0"][1], np.average(places, weights=places))
    assert_allclose(ours["surface_area"], [2, 2])


def test_a_small_deviation_beside_a_large_mean_is_kept_and_nan_spreads(gabion):
    labels = np.repeat([1, 2, 3], 1000).reshape(30, 100)
    intensity = 1e7 + np.random.default_rng(3).random(labels.shape) / 100
    intensity[12, 5], intensity[20:] = np.nan, 0.1
    ours = measured(gabion, labels, "--intensity", gabion.saved(intensity, "i.npy"))
    assert_allclose(ours["intensity_std"], [(intensity[:10] - 1e7).std(), np.nan, 0], 1e-5)
    assert np.isnan([ours[f"intensity_{name}"][1] for name in ["min", "max", "mean"]]).all()


def test_an_object_that_crosses_a_periodic_boundary_is_measured_in_one_piece(gabion):
    shape, shift = (24, 30, 40), (9, 17, 31)
    labels = np.zeros(shape, "u2")
    labels[1:-1, 1:-1, 1:-1] = blobs((22, 28, 38), 4)
    labels[3, 2:28, 2:38] = 999
    intensity = gabion.noise("f4", shape) + 70
    whole = measured(gabion, labels, "--intensity", gabion.saved(intensity, "i.npy"))
    gabion.saved(np.roll(intensity, shift, (0, 1, 2)), "i.npy")
    rolled = measured(
        gabion, np.roll(labels, shift, (0, 1, 2)), "--intensity", "i.npy", "--periodic"
    )
    for name, expected in whole.items():
        if name.startswith(("centroid", "bbox")):
            axis = int(name[-1]) % 3
            start = whole[f"bbox-{axis}"] if name.startswith("bbox") else expected
            expected = expected - start + (start + shift[axis]) % shape[axis]
        assert_allclose(rolled[name], expected, 1e-9, 1e-6, err_msg=name)


def test_measure_is_a_step_of_a_chain_and_goes_through_the_frames(gabion):
    series = np.stack([blobs((20, 30), seed) > 0 for seed in range(3)])
    gabion.saved(series)
    gabion("run", "in.npy", "a.csv", "label", "!", "measure", "--axes", "tyx")
    gabion("run", "in.npy", "l.npy", "label", "!", "measure", "--table", "b.csv", "--axes", "tyx")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    table = np.genfromtxt("a.csv", delimiter=",", names=True)
    for time, labels in enumerate(np.load("l.npy")):
        assert_array_equal(table["num_pixels"][table["t"] == time], np.bincount(labels.ravel())[1:])


def test_labels_without_channels_are_measured_in_a_chosen_channel(gabion):
    labels, image = blobs((20, 30)), gabion.noise("u2", (3, 20, 30))
    gabion.write(image, "image.ome.zarr", "--axes", "cyx")
    for channel in [1, -1]:
        ours = measured(gabion, labels, "--intensity", "image.ome.zarr", "--channel", channel)
        assert_allclose(ours["intensity_mean"], ndimage.mean(image[channel], labels, ours["label"]))
    words = ["measure", "in.npy", "t.csv", "--channel", 3]
    gabion.fails("they are 0 to 2", *words, "--intensity", "image.ome.zarr")
    gabion.fails("there is no channel", *words)


@pytest.mark.parametrize("step", [["clear-border"], ["measure", "--table", "t.csv"]])
def test_what_a_step_takes_for_labels_is_not_averaged_in_a_pyramid(gabion, step):
    labels = blobs((40, 50)) * 100
    gabion("run", gabion.saved(labels), "out.ome.zarr", *step, "--levels", 2)
    coarse = zarr.open_group("out.ome.zarr")["1"][:]
    assert coarse.any() and not (coarse % 100).any()


def test_what_measure_cannot_do_is_refused_and_leaves_no_table(gabion):
    gabion.saved(np.array([1, 2.5]))
    gabion.fails("labels are whole numbers, and one is 2.5", "measure", "in.npy", "t.csv")
    gabion.fails("is no .csv file", "measure", "in.npy", "t.npy")
    gabion.fails("do not apply", "measure", "in.npy", "t.csv", "--chunks", 4)
    gabion.fails("needs --table", "run", "in.npy", "t.csv", "measure", "!", "label")
    gabion.saved(np.ones(3), "i.npy")
    gabion.fails(
        "measure: the file of --intensity", "measure", "in.npy", "t.csv", "--intensity", "i.npy"
    )
    assert not Path("t.csv").exists()
    assert measured(gabion, np.zeros((4, 5), "u1"))["label"] == []


def picture(gabion, *words):
    """The one panel of the preview of a square plane, with a pixel for each voxel."""
    pictures = set()
    for layout in LAYOUTS:
        gabion(*words, "--preview", "p.png", *layout)
        pictures.add(Path("p.png").read_bytes())
    assert len(pictures) == 1
    return np.asarray(Image.open("p.png"))[8:-8:12, 8:-8:12].astype(int)


def test_a_preview_shows_any_output_and_draws_labels_over_the_input(gabion):
    image = np.add.outer(np.arange(32), 3 * np.arange(32)).astype("u1")
    gabion.saved(image)
    grey = picture(gabion, "convert", "in.npy", "out.zarr")
    assert_allclose(grey, np.dstack([image / image.max() * 255] * 3), atol=1)
    mask = picture(gabion, "threshold", "in.npy", "out.tif", "--above", 90)
    assert_array_equal(mask[..., 0], 255 * (image > 90))
    chain = ["threshold", "--above", 90, "!", "label"]
    for words in [["out.h5", *chain], ["out.csv", *chain, "!", "measure"]]:
        overlay = picture(gabion, "run", "in.npy", *words)
        assert_array_equal(np.ptp(overlay, axis=2) > 0, image > 90)
        assert_allclose(overlay[..., 0][image <= 90], (grey[..., 0] * 2 / 3)[image <= 90], atol=2)
