"""The global steps, against SciPy, scikit-image and cc3d."""

import heapq
import itertools

import cc3d
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import morphology, segmentation

SHAPES = [(500,), (45, 70), (19, 26, 37)]
REACHES = {6: 1, 18: 2, 26: 3}


def field(shape, seed, sigma=1.5):
    noise = np.random.default_rng(seed).standard_normal(shape)
    smooth = ndimage.gaussian_filter(noise, sigma)
    return smooth / smooth.std()


def structure(array, connectivity):
    return ndimage.generate_binary_structure(array.ndim, REACHES[connectivity])


def by_first_voxel(labels):
    """The same objects, numbered from 1 in the order of their first voxels."""
    values, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    numbers = np.zeros(len(values), "u4")
    order = [index for index in np.argsort(firsts) if values[index] != 0]
    numbers[order] = np.arange(len(order)) + 1
    return numbers[inverse].reshape(labels.shape)


def in_tiny_blocks(gabion, *steps):
    gabion("run", "in.npy", "tiny.npy", *" ".join(steps).split(), "--blocks", 900, "--ranks", 2)
    return np.load("tiny.npy")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("connectivity", REACHES)
def test_holes_are_filled_as_by_scipy(gabion, shape, connectivity):
    for mask in [abs(field(shape, 1)) < 0.8, np.zeros(shape, bool), np.ones(shape, bool)]:
        step = f"fill-holes --connectivity {connectivity}"
        result, _ = gabion.computes(gabion.saved(mask * np.float32(3)), step)
        assert result.dtype == bool
        assert_array_equal(result, ndimage.binary_fill_holes(mask, structure(mask, connectivity)))
        assert_array_equal(in_tiny_blocks(gabion, step), result)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_border_is_cleared_as_by_scikit_image(gabion, shape, dtype):
    values = (field(shape, 2, 1) * 1.5 - 1).clip(0).astype("u1").astype(dtype)
    result, _ = gabion.computes(gabion.saved(values), "clear-border")
    assert result.dtype == values.dtype and result.any()
    assert_array_equal(result, segmentation.clear_border(values.astype("i8")))
    assert_array_equal(in_tiny_blocks(gabion, "clear-border"), result)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("connectivity", REACHES)
@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", "f4"])
def test_labels_by_value_equal_cc3d(gabion, shape, connectivity, dtype):
    classes = np.random.default_rng(3).integers(0, 4, shape)
    # These differ only in bits that a float64 would lose.
    values = np.array([0, 2**63 + 1, 2**63 + 2, 5] if dtype == "u8" else [0, 3, 9, 5], dtype)
    step = f"label --by-value --connectivity {connectivity}"
    result, report = gabion.computes(gabion.saved(values[classes]), step)
    volume = classes.reshape((1,) * (3 - len(shape)) + shape)
    expected = by_first_voxel(cc3d.connected_components(volume, connectivity=connectivity))
    assert_array_equal(result, expected.reshape(shape))
    assert report["count"] == expected.max()
    assert_array_equal(in_tiny_blocks(gabion, step), result)


def test_labels_by_value_wrap_and_keep_nan_apart(gabion):
    values = np.array([[2, 2, np.nan, np.nan, -0.0, 2], [1, 0, np.nan, 1, 1, 1]])
    result, _ = gabion.computes(gabion.saved(values), "label --by-value --periodic=1")
    assert_array_equal(result, [[1, 1, 2, 3, 0, 1], [4, 0, 5, 4, 4, 4]])


def test_components_beyond_both_sizes_are_dropped(gabion):
    mask = field(SHAPES[2], 4, 0.8) > 1.2
    labels = ndimage.label(mask)[0]
    sizes = np.bincount(labels.ravel())[labels]
    result, _ = gabion.computes(gabion.saved(mask), "label --min-size 3 --max-size 20")
    assert_array_equal(result, by_first_voxel(labels * ((sizes >= 3) & (sizes <= 20))))
    gabion.fails("least size is above", "label", "in.npy", "o.npy", "--min-size=3", "--max-size=2")


@pytest.mark.parametrize("shape", [(9000,), (150, 170), (70, 61, 83), (3, 200, 2)])
@pytest.mark.parametrize("share", [0.4, 0.01, 1e-4])
def test_distances_equal_scipy(gabion, shape, share):
    mask = np.random.default_rng(5).random(shape) > share
    mask.flat[-1] = False
    result, _ = gabion.computes(gabion.saved(mask), "distance")
    assert result.dtype == "f4"
    assert_array_equal(result, ndimage.distance_transform_edt(mask).astype("f4"))
    assert_array_equal(in_tiny_blocks(gabion, "distance"), result)
    for spacing in [[0.3] * len(shape), [2.7, 0.1, 0.65][: len(shape)]]:
        step = f"distance --spacing {','.join(map(str, spacing))}"
        result, _ = gabion.computes("in.npy", step)
        assert_allclose(result, ndimage.distance_transform_edt(mask, spacing), 6.1e-8)
        assert_array_equal(in_tiny_blocks(gabion, step), result)


def test_distances_are_infinite_without_a_background_and_follow_the_voxel_size(gabion):
    series = np.ones((3, 6, 30, 40), "f4")
    series[1] = 0
    series[2, 0, 0, 0] = 0
    series[2, 3, 3, 3] = np.nan
    options = "--spacing auto --axes tzyx --voxel-size 2,0.5,0.25um"
    result, _ = gabion.computes(gabion.saved(series), "distance", options)
    assert np.isposinf(result[0]).all() and not result[1].any()
    assert_allclose(result[2], ndimage.distance_transform_edt(series[2], (2, 0.5, 0.25)), 1e-7)
    files = ["in.npy", "o.npy", "--axes", "tzyx"]
    gabion.fails("state it with --voxel-size", "distance", *files, "--spacing", "auto")
    gabion.fails("a spacing is", "distance", *files, "--spacing", "1,0,1")


def reference_maxima(image, height):
    image = image.astype("f8")
    return morphology.local_maxima(morphology.reconstruction(image - height, image))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("height", [0, 1, 4.5, 15, 200])
def test_maxima_equal_scikit_image(gabion, shape, dtype, height):
    image = (field(shape, 6) * 8 + 50).astype(dtype)
    step = f"maxima --height {height}"
    result, _ = gabion.computes(gabion.saved(image), step)
    assert result.dtype == bool
    assert_array_equal(result, reference_maxima(image, height))
    assert_array_equal(in_tiny_blocks(gabion, step), result)


@pytest.mark.parametrize("seed", range(12))
def test_maxima_among_plateaus_and_equal_peaks_equal_scikit_image(gabion, seed):
    dice = np.random.default_rng(seed)
    image = dice.choice(5, SHAPES[1 + seed % 2], p=[0.7, 0.15, 0.1, 0.04, 0.01]).astype("u2")
    for height in [0, 1, 2]:
        gabion.saved(image)
        result = in_tiny_blocks(gabion, f"maxima --height {height}")
        assert_array_equal(result, reference_maxima(image, height))


def test_a_constant_has_no_maxima_and_nan_is_lowest(gabion):
    assert not gabion.computes(gabion.saved(np.full((9, 9, 9), 3.0)), "maxima --height 0")[0].any()
    image = np.array([1, 3, np.nan, 2, 2.5, 0, np.inf, 7])
    result, _ = gabion.computes(gabion.saved(image), "maxima --height 1")
    assert_array_equal(result, [0, 1, 0, 1, 1, 0, 1, 0])
    gabion.fails("not negative", "maxima", "in.npy", "o.npy", "--height", -1)


def scattered_markers(shape, count, seed, dtype="i4"):
    markers = np.zeros(shape, dtype)
    dice = np.random.default_rng(seed)
    markers.flat[dice.choice(markers.size, count, False)] = dice.permutation(count) + 1
    return markers


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("connectivity", REACHES)
@pytest.mark.parametrize("dtype, sigma", [("f4", 0), ("f8", 2), ("i4", 1)])
def test_a_watershed_of_distinct_heights_equals_scikit_image(
    gabion, shape, connectivity, dtype, sigma
):
    ranks = field(shape, 7, sigma).argsort(None).argsort().reshape(shape)
    heights, markers = (ranks - 300).astype(dtype), scattered_markers(shape, 12, 8)
    gabion.saved(markers, "markers.npy")
    for mask in [None, field(shape, 9) > -0.7]:
        step = f"watershed --markers markers.npy --connectivity {connectivity}"
        if mask is not None:
            step += f" --mask {gabion.saved(mask, 'mask.npy')}"
        result, _ = gabion.computes(gabion.saved(heights), step)
        assert result.dtype == markers.dtype
        neighbours = structure(heights, connectivity)
        assert_array_equal(result, segmentation.watershed(heights, markers, neighbours, mask=mask))
        assert_array_equal(in_tiny_blocks(gabion, step), result)


def by_the_rule(heights, markers, mask, connectivity):
    """The watershed as the manual defines it, with one heap for the whole volume."""
    steps = itertools.product([-1, 0, 1], repeat=heights.ndim)
    steps = [step for step in steps if 0 < np.abs(step).sum() <= REACHES[connectivity]]
    inside = set(map(tuple, np.argwhere(mask).tolist()))
    heap = [((heights[place], 0), place, markers[place]) for place in inside if markers[place]]
    heapq.heapify(heap)
    reached, labels = {place for _, place, _ in heap}, np.zeros_like(markers)
    while heap:
        (level, step_count), place, label = heapq.heappop(heap)
        labels[place] = label
        for step in steps:
            other = tuple(at + by for at, by in zip(place, step))
            if other in inside and other not in reached:
                reached.add(other)
                cost = max((level, step_count + 1), (heights[other], 0))
                heapq.heappush(heap, (cost, other, label))
    return labels


@pytest.mark.parametrize("shape", [(300,), (30, 41), (11, 13, 17)])
@pytest.mark.parametrize("connectivity", [6, 26])
@pytest.mark.parametrize("scale", [0, 1, 4])
def test_ties_in_a_watershed_follow_the_rule(gabion, shape, connectivity, scale):
    heights = (field(shape, 10, 1) * scale).astype("i1")
    markers, mask = scattered_markers(shape, 9, 11, "u8") << 55, field(shape, 12) > -1.2
    gabion.saved(markers, "markers.npy"), gabion.saved(mask, "mask.npy")
    step = f"watershed --markers markers.npy --mask mask.npy --connectivity {connectivity}"
    result, _ = gabion.computes(gabion.saved(heights), step)
    assert_array_equal(result, by_the_rule(heights, markers, mask, connectivity))
    assert_array_equal(in_tiny_blocks(gabion, step), result)


def test_a_watershed_floods_nan_last_and_warns_of_a_mask_as_markers(gabion):
    heights = np.array([0, np.nan, np.inf, 1, -0.0, 0, 0, 0.0])
    gabion.saved(np.array([4, 0, 0, 0, 0, 0, 0, -2], "i1"), "markers.npy")
    result, _ = gabion.computes(gabion.saved(heights), "watershed --markers markers.npy")
    assert_array_equal(result, [4, 4, -2, -2, -2, -2, -2, -2])
    gabion.saved(np.zeros(8, bool), "markers.npy")
    result, report = gabion.computes("in.npy", "watershed --markers markers.npy")
    assert not result.any() and "gabion label" in report["warnings"][0]


@pytest.mark.parametrize(
    "shape, spacing", [((60, 70), "1"), ((20, 24, 28), "1"), ((20, 24, 28), "2,1,1.5")]
)
def test_separate_is_the_watershed_from_the_maxima_of_the_distance(gabion, shape, spacing):
    mask = (field(shape, 13, 2.5) > -0.2) | (field(shape, 14, 0) > 1.9)
    sampling = np.broadcast_to(np.array(spacing.split(","), float), len(shape))
    distance = ndimage.distance_transform_edt(mask, sampling).astype("f4")
    markers, count = ndimage.label(reference_maxima(distance, 1), structure(mask, 26))
    basins = by_the_rule(-distance, markers, mask, 6)
    rest, rest_count = ndimage.label(mask & (basins == 0))
    expected = by_first_voxel(np.where(rest, rest + count, basins))
    assert count > 2 and rest_count > 2
    step = f"separate --height 1 --spacing {spacing}"
    result, report = gabion.computes(gabion.saved(mask), step)
    assert_array_equal(result, expected)
    assert report["count"] == count + rest_count
    assert_array_equal(in_tiny_blocks(gabion, step), result)

    result, _ = gabion.computes("in.npy", step, "--min-size 5 --table t.csv")
    sizes = np.bincount(expected.ravel())
    assert_array_equal(result, by_first_voxel(expected * (sizes[expected] >= 5)))
    table = np.genfromtxt("t.csv", delimiter=",", names=True)
    assert_array_equal(table["size"], np.bincount(result.ravel())[1:])


def test_separate_gives_nothing_of_an_empty_mask_and_one_object_of_a_full_one(gabion):
    for value in [0, 1]:
        result, report = gabion.computes(
            gabion.saved(np.full((5, 6, 7), value)), "separate --height 1"
        )
        assert report["count"] == value and (result == value).all()
