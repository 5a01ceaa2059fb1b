"""Each step, and chains of them, against NumPy, SciPy and scikit-image."""

import csv

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import filters


def two_phases(dtype, shape=(13, 40, 50), seed=1):
    """Two overlapping peaks of unequal size, as a scan of grains has."""
    dice = np.random.default_rng(seed)
    values = dice.normal(35, 7, shape) + 50 * (dice.random(shape) < 0.3)
    offset = 0 if np.dtype(dtype).kind == "u" else 50
    scale = 1 if np.dtype(dtype).itemsize == 1 else 100
    return ((values.clip(0, 127) - offset) * scale).astype(dtype)


def boxes(array, factors, reduce):
    shape = [-(-length // factor) for length, factor in zip(array.shape, factors)]
    result = np.empty(shape, array.dtype)
    for place in np.ndindex(*shape):
        box = tuple(slice(at * factor, (at + 1) * factor) for at, factor in zip(place, factors))
        result[place] = reduce(array[box])
    return result


def mean(box):
    value = box.mean(dtype="f8")
    return value if box.dtype.kind == "f" else np.rint(value)


def mode(box):
    values, counts = np.unique(box, return_counts=True)
    return values[counts.argmax()]


def test_a_threshold_compares_strictly(gabion, dtype):
    array = gabion.noise(dtype)
    mask, report = gabion.computes(gabion.saved(array), "threshold --above 0 --below 20.5")
    assert mask.dtype == bool and (report["above"], report["below"]) == (0, 20.5)
    assert_array_equal(mask, (array > 0) & (array < 20.5))


def test_a_threshold_is_exact_where_the_type_cannot_hold_it(gabion):
    array = np.array([0.1, np.nextafter(np.float32(0.1), 0), np.nan, np.inf], "f4")
    mask, _ = gabion.computes(gabion.saved(array), "threshold --above 0.1")
    assert mask.tolist() == [True, False, False, True]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("method", ["otsu", "li", "triangle", "p99", "p2.5"])
def test_a_computed_threshold_is_scikit_images(gabion, dtype, method):
    def reference(values):
        if method.startswith("p"):
            return np.percentile(values.astype("f8"), float(method[1:]))
        return getattr(filters, f"threshold_{method}")(values)

    array = two_phases(dtype)
    within = gabion.noise("?", array.shape)
    within[:, :20] &= array[:, :20] < np.median(array)
    gabion.saved(within, "within.npy")
    for option, values in [("", array), ("--within within.npy", array[within])]:
        mask, report = gabion.computes(gabion.saved(array), "threshold --above", method, option)
        assert_allclose(report["above"], reference(values), rtol=1e-5)
        assert_array_equal(mask, array.astype("f8") > report["above"])


@pytest.mark.parametrize("method", ["otsu", "li", "triangle", "p50"])
def test_a_computed_threshold_leaves_out_nan_and_takes_one_value(gabion, method):
    array = two_phases("f4")
    _, clean = gabion.computes(gabion.saved(array[1:]), "threshold --above", method)
    array[0] = np.nan
    mask, report = gabion.computes(gabion.saved(array), "threshold --above", method)
    assert report["above"] == clean["above"] and not mask[0].any()
    mask, report = gabion.computes(gabion.saved(np.full(9, 7, "u2")), "threshold --above", method)
    assert report["above"] == 7 and not mask.any()
    gabion.saved(np.zeros(9, bool), "none.npy")
    line = ["threshold", "in.npy", "a.npy", "--above", method, "--within", "none.npy"]
    gabion.fails("threshold", *line)


@pytest.mark.parametrize("target", ["u1", "i1", "u2", "i4", "u8", "f4", "f8"])
def test_a_cast_rounds_to_even_and_saturates(gabion, target):
    array = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 127.5, 300, -300, 70_000, -3e9, 5e9])
    found, _ = gabion.computes(gabion.saved(array), "cast --to", np.dtype(target).name)
    if np.dtype(target).kind != "f":
        array = np.rint(array).clip(np.iinfo(target).min, np.iinfo(target).max)
    assert found.dtype == target
    assert_array_equal(found, array.astype(target))


def test_a_cast_between_integers_keeps_every_bit(gabion):
    array = np.array([2**63 + 1, 2**62 + 1, 0], "u8")
    found, _ = gabion.computes(gabion.saved(array), "cast --to int64")
    assert found.tolist() == [2**63 - 1, 2**62 + 1, 0]


def test_a_cast_maps_a_range_onto_the_types(gabion, dtype):
    array = gabion.noise(dtype)
    fractions = (array.astype("f8") + 3) / 64
    found, _ = gabion.computes(gabion.saved(array), "cast --to uint8 --range -3,61")
    assert_array_equal(found, np.rint(fractions * 255).clip(0, 255))
    found, _ = gabion.computes("in.npy", "cast --to int16 --range -3,61")
    assert_array_equal(found, np.rint(fractions * 65_535 - 32_768).clip(-32_768, 32_767))


def test_a_mask_keeps_what_is_not_zero_in_it(gabion, dtype):
    array, mask = gabion.noise(dtype), two_phases("i1", (11, 37, 70)) // 20
    gabion.write(mask, "mask.zarr", "--chunks", "4,16,32")
    found, _ = gabion.computes(gabion.saved(array), "mask --with mask.zarr")
    assert found.dtype == array.dtype
    assert_array_equal(found, np.where(mask != 0, array, 0))


def test_a_mask_of_another_shape_is_refused_by_the_name_of_its_step(gabion):
    gabion.saved(gabion.noise("?", (11, 37, 71)), "mask.npy")
    line = f"run {gabion.saved(gabion.noise())} a.npy smooth --sigma 1 ! mask --with mask.npy"
    gabion.fails("mask", *line.split())


@pytest.mark.parametrize("factors", [(2, 2, 2), (1, 3, 4), (20, 5, 1)])
@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4", "f8"])
@pytest.mark.parametrize("method", [mean, mode, np.max])
def test_downsampling_takes_smaller_boxes_at_the_far_edges(gabion, factors, dtype, method):
    array = (gabion.noise(dtype, (11, 19, 34)) // 16).astype(dtype)
    options = f"--factor {','.join(map(str, factors))} --method {method.__name__}"
    found, _ = gabion.computes(gabion.saved(array), "downsample", options)
    assert found.dtype == array.dtype
    assert_allclose(found, boxes(array, factors, method), rtol=1e-6)


def test_the_spacing_and_the_origin_follow_a_downsampling(gabion):
    line = "downsample in.npy a.ome.zarr --factor 1,2,4 --voxel-size 3,1,0.5um --crop 2:,:,10:"
    gabion.saved(gabion.noise())
    gabion(*line.split())
    info = gabion("info", "a.ome.zarr")
    assert (info["voxel_size"], info["origin"]) == ([3, 2, 2], [6, 0.5, 5.75])


def test_a_sigma_may_have_a_unit(gabion):
    array = gabion.noise("f4")
    found, _ = gabion.computes(
        gabion.saved(array), "smooth --sigma 1.5um --voxel-size 3000,500,750nm"
    )
    assert_allclose(found, ndimage.gaussian_filter(array, (0.5, 3, 2)), atol=1e-4)
    gabion.fails("--voxel-size", "smooth", "in.npy", "a.npy", "--sigma", "1.5um")


def test_a_chain_gives_what_its_steps_give_one_by_one(gabion):
    steps = [
        "smooth --sigma 1,2,0.7 --mode wrap",
        "downsample --factor 1,2,3",
        "smooth --sigma 0.6 --mode constant",
        "cast --to int16",
        "threshold --above p95",
        "label --connectivity 18 --min-size 2",
        "downsample --factor 2 --method mode",
        "label",
    ]
    path = gabion.saved(two_phases("u2", (23, 60, 90)))
    chained, report = gabion.computes(path, " ! ".join(steps))
    for number, step in enumerate(steps):
        name, *options = step.split()
        last = gabion(name, path, f"{number}.npy", *options)
        path = f"{number}.npy"
    assert report["count"] == last["count"] > 1
    assert_array_equal(chained, np.load(path))


def test_each_time_point_and_channel_is_a_volume_of_its_own(gabion):
    array = two_phases("u2", (2, 3, 9, 30, 40))
    array[1] //= 2
    chain = "smooth --sigma 1 ! threshold --above otsu ! label --table t.csv --axes tczyx"
    labels, report = gabion.computes(gabion.saved(array), chain)
    with open("t.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    smooth, _ = gabion.computes("in.npy", "smooth --sigma 1 --axes tczyx")
    assert_allclose(smooth, ndimage.gaussian_filter(array.astype("f4"), (0, 0, 1, 1, 1)), rtol=1e-5)
    for t, c in np.ndindex(2, 3):
        found = [item for item in report["findings"] if (item["t"], item["c"]) == (t, c)]
        assert_allclose(found[0]["above"], filters.threshold_otsu(smooth[t, c]), rtol=1e-6)
        expected, count = ndimage.label(smooth[t, c].astype("f8") > found[0]["above"])
        assert_array_equal(labels[t, c], expected)
        own_rows = [row for row in rows if (row["t"], row["c"]) == (str(t), str(c))]
        assert [int(row["label"]) for row in own_rows] == list(range(1, count + 1))
        assert found[1]["count"] == count


def test_a_selection_applies_to_a_steps_file_unless_that_has_the_selected_shape(gabion):
    array, mask = gabion.noise(shape=(3, 11, 37, 70)), gabion.noise("?", (3, 11, 37, 70))[::-1]
    gabion.write(array, "in.ome.zarr", "--axes", "czyx")
    gabion.write(mask, "whole.ome.zarr", "--axes", "czyx")
    gabion.saved(mask[2], "channel.npy")
    gabion.saved(mask[2, 1:-1, :, 64:], "selected.npy")
    for name in ["whole.ome.zarr", "channel.npy", "selected.npy"]:
        found, _ = gabion.computes(
            "in.ome.zarr", "mask --with", name, "--channel 2 --crop 1:-1,:,64:"
        )
        assert_array_equal(found, (array * mask)[2, 1:-1, :, 64:])
    found, _ = gabion.computes("in.ome.zarr", "mask --with channel.npy")
    assert_array_equal(found, array * mask[2])


@pytest.mark.parametrize("crop", ["3:9,:,64:", ":-2,-5:,:900", "1:2,:,:", "2:"])
def test_a_crop_is_pythons_slices(gabion, crop):
    array = gabion.noise()
    parts = [part.split(":") for part in crop.split(",")]
    slices = tuple(slice(*(int(end) if end else None for end in ends)) for ends in parts)
    for path in [gabion.saved(array), gabion.write(array, "a.zarr", "--chunks", 8)]:
        gabion.reads(path, array[slices], "--crop", crop)


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("a.npy smooth --sigma 1 threshold --above 1", "put ! between the steps smooth and"),
        ("a.npy smooth --sigma 1 ! blur", "step 2 cannot be"),
        ("a.npy smooth --sigma 1 ! threshold", "threshold: give --above, --below or both"),
        ("a.npy downsample --factor 0", "downsample: a factor is"),
        ("a.npy mask --with two.zarr", "--with-dataset"),
        ("none/a.npy smooth --sigma 1 --dry-run", "its folder does not exist"),
        ("a.npy label --table none/a.csv --dry-run", "its folder does not exist"),
        ("two.zarr smooth --sigma 1 --dry-run", "would be lost"),
        ("two.zarr/ smooth --sigma 1 --dry-run", "would be lost"),
    ],
)
def test_a_mistake_in_a_chain_is_named(gabion, words, text):
    for name in "ab":
        zarr.open_group("two.zarr").create_array(name, data=gabion.noise())
    gabion.fails(text, "run", gabion.saved(gabion.noise()), *words.split())
