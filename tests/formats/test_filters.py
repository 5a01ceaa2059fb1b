"""The local steps that look at neighbours, against SciPy and scikit-image."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import morphology

PADDINGS = {
    "reflect": "symmetric",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "constant": "constant",
}
BOX_FILTERS = {
    "median": ndimage.median_filter,
    "minimum": ndimage.minimum_filter,
    "maximum": ndimage.maximum_filter,
    "tophat": ndimage.white_tophat,
}
MORPHOLOGY = ["erode", "dilate", "opening", "closing"]


def commas(values):
    return ",".join(map(str, values))


def whole_range(dtype, shape, seed=1):
    dice, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return dice.random(shape) < 0.7
    if dtype.kind == "f":
        return dice.normal(0, 100, shape).astype(dtype)
    # SciPy's filters pass through float64.
    limits = np.iinfo(dtype)
    return dice.integers(max(limits.min, -(2**52)), min(limits.max, 2**52), shape, dtype, True)


def boxes(array, sizes, mode):
    """The voxels of each box, along a new last axis."""
    padded = np.pad(array, [(size // 2, (size - 1) // 2) for size in sizes], PADDINGS[mode])
    return sliding_window_view(padded, sizes).reshape(*array.shape, -1)


def by_definition(step, array, sizes, mode):
    values = boxes(array, sizes, mode)
    if step == "mean":
        return values.mean(-1, dtype="f8").astype("f4")
    if step == "median":
        middle = np.sort(values)[..., values.shape[-1] // 2]
        return np.where(np.isnan(values).any(-1), values.max(-1), middle)
    return values.min(-1) if step == "minimum" else values.max(-1)


@pytest.mark.parametrize("step", BOX_FILTERS)
def test_a_box_filter_equals_scipy_in_every_type(gabion, step, dtype):
    array = whole_range(dtype, (7, 20, 150))
    for sizes in [(3, 3, 3), (1, 3, 3), (2, 5, 4)]:
        result, _ = gabion.computes(gabion.saved(array), f"{step} --size {commas(sizes)}")
        assert result.dtype == array.dtype
        assert_array_equal(result, BOX_FILTERS[step](array, size=sizes))


@pytest.mark.parametrize("seed", range(30))
def test_boxes_of_any_size_and_mode_follow_their_definition(gabion, seed):
    dice = np.random.default_rng(seed)
    shape = [(90,), (17, 40), (9, 11, 13)][seed % 3]
    sizes = [int(dice.choice([1, 2, 3, 6, 7, length + 1, 2 * length + 3])) for length in shape]
    mode = list(PADDINGS)[seed % 5]
    array = whole_range(dice.choice(["u1", "i2", "f4", "f8"]), shape, seed)
    if array.dtype.kind == "f" and seed % 2:
        array.flat[dice.integers(0, array.size, 3)] = [np.nan, np.inf, -np.inf]
    options = f"--size {commas(sizes)} --mode {mode}"
    for step in ["median", "minimum", "maximum", "mean"]:
        result, _ = gabion.computes(gabion.saved(array), f"{step} {options}")
        with np.errstate(invalid="ignore"):
            expected = by_definition(step, array, sizes, mode)
        assert result.dtype == expected.dtype
        assert_allclose(result, expected, 1e-7 if step == "mean" else 0, err_msg=step)
    if np.isfinite(array).all():
        result, _ = gabion.computes("in.npy", f"tophat {options}")
        assert_array_equal(result, ndimage.white_tophat(array, size=sizes, mode=mode))


@pytest.mark.parametrize("dtype", ["u8", "i8"])
def test_rank_filters_keep_all_digits_of_wide_integers(gabion, dtype):
    array = np.iinfo(dtype).max - whole_range("u1", (5, 9, 70)).astype(dtype)
    for step, sizes in [("median", (3, 3, 3)), ("median", (1, 2, 5)), ("minimum", (3, 3, 3))]:
        result, _ = gabion.computes(gabion.saved(array), f"{step} --size {commas(sizes)}")
        assert_array_equal(result, by_definition(step, array, sizes, "reflect"))


def test_a_nan_spoils_only_the_medians_of_its_own_boxes(gabion):
    array = whole_range("f4", (6, 9, 140))
    array[2, 4, [0, 77, 129]] = np.nan
    for sizes in [(3, 3, 3), (1, 3, 3), (3, 1, 3)]:
        result, _ = gabion.computes(gabion.saved(array), f"median --size {commas(sizes)}")
        assert_array_equal(result, by_definition("median", array, sizes, "reflect"))


def test_a_box_of_more_voxels_than_16_bits_count_has_its_median(gabion):
    array = whole_range("u1", (6, 70))
    result, _ = gabion.computes(gabion.saved(array), "median --size 257")
    assert_array_equal(result, by_definition("median", array, (257, 257), "reflect"))


def test_the_largest_box_has_the_whole_volume(gabion):
    array = gabion.noise("i2")
    result, _ = gabion.computes(gabion.saved(array), f"maximum --size {2**20}")
    assert_array_equal(result, np.full_like(array, array.max()))
    gabion.fails("a size is 1 to 16384", "mean", "in.npy", "out.npy", "--size", 16385)


def test_a_mean_equals_scipy(gabion, dtype):
    array = gabion.noise(dtype)
    result, _ = gabion.computes(gabion.saved(array), "mean --size 4,9,21")
    assert result.dtype == "f4"
    assert_allclose(result, ndimage.uniform_filter(array.astype("f8"), (4, 9, 21)), 1e-7, 1e-12)


@pytest.mark.parametrize("mode", PADDINGS)
@pytest.mark.parametrize("shape", [(200,), (30, 70), (4, 25, 41)])
def test_derivatives_equal_scipy(gabion, shape, mode):
    references = {
        "gradient": ndimage.gaussian_gradient_magnitude,
        "laplace": ndimage.gaussian_laplace,
    }
    sigmas = [1.7, 0.6, 2.5][: len(shape)]
    for dtype, written, tolerance in [("i2", "f4", 1e-4), ("f8", "f8", 1e-12)]:
        array = gabion.noise(dtype, shape)
        for step, reference in references.items():
            line = f"{step} --sigma {commas(sigmas)} --mode {mode} --truncate 3"
            result, _ = gabion.computes(gabion.saved(array), line)
            assert result.dtype == written
            expected = reference(array.astype("f8"), sigmas, mode=mode, truncate=3)
            assert_allclose(result, expected, 0, tolerance)


def test_a_derivative_leaves_out_an_axis_whose_sigma_is_zero(gabion):
    array = gabion.noise("f8")
    array[3, 5, 6] = np.nan
    result, _ = gabion.computes(gabion.saved(array), "gradient --sigma 0,1,1")
    expected = [ndimage.gaussian_gradient_magnitude(plane, 1) for plane in array]
    assert_allclose(result, expected, 0, 1e-12)
    gabion.fails("needs a sigma above zero", "laplace", "in.npy", "out.npy", "--sigma", 0)


def blobs(shape, share, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), 2.5)
    return field > np.quantile(field, 1 - share)


def grown(mask, radius, spacing=None):
    """The dilation of a mask that may be empty, for which SciPy invents a voxel."""
    return morphology.isotropic_dilation(mask, radius, spacing=spacing) if mask.any() else mask


def by_distance(step, mask, radius, spacing=None):
    stages = {"erode": [0], "dilate": [1], "opening": [0, 1], "closing": [1, 0]}
    for grows in stages[step]:
        mask = grown(mask, radius, spacing) if grows else ~grown(~mask, radius, spacing)
    return mask


@pytest.mark.parametrize("radius", [0, 1, 1.5, 3**0.5, 2, 5])
@pytest.mark.parametrize("shape", [(300,), (60, 90), (30, 35, 45)])
def test_morphology_equals_scikit_image(gabion, shape, radius):
    mask = blobs(shape, 0.6, 1)
    for step in MORPHOLOGY:
        result, _ = gabion.computes(gabion.saved(mask), f"{step} --radius {radius}")
        assert result.dtype == bool
        assert_array_equal(result, by_distance(step, mask, radius), step)
    assert_array_equal(
        by_distance("erode", mask, radius), morphology.isotropic_erosion(mask, radius)
    )


@pytest.mark.parametrize("radius", [24, 25, 33.3, 500])
def test_a_ball_may_be_larger_than_the_blocks_or_the_volume(gabion, radius):
    sparse = np.random.default_rng(2).random((70, 90, 100)) < 1e-5
    for step, mask in [("dilate", sparse), ("erode", ~sparse), ("closing", sparse)]:
        result, _ = gabion.computes(gabion.saved(mask), f"{step} --radius {radius}")
        assert_array_equal(result, by_distance(step, mask, radius), step)


@pytest.mark.parametrize("step", MORPHOLOGY)
def test_an_empty_or_a_full_mask_stays_so(gabion, step):
    for value in [0, 7.5]:
        result, _ = gabion.computes(gabion.saved(np.full((5, 6, 70), value)), f"{step} --radius 3")
        assert_array_equal(result, np.full((5, 6, 70), bool(value)))


def test_a_radius_with_a_unit_follows_the_voxel_size(gabion):
    mask = blobs((20, 80, 90), 0.002, 3)
    for radius in [2.5, 15]:
        line = f"dilate --radius {radius}um --voxel-size 2,0.5,0.5um"
        result, _ = gabion.computes(gabion.saved(mask), line)
        assert_array_equal(result, by_distance("dilate", mask, radius, (2, 0.5, 0.5)))
    result, _ = gabion.computes("in.npy", "dilate --radius 0,3,3")
    assert_array_equal(result, [grown(plane, 3) for plane in mask])


def test_wrong_sizes_are_refused(gabion):
    files = [gabion.saved(gabion.noise()), "out.npy"]
    gabion.fails("median: a size is 1 to", "median", *files, "--size", 0)
    gabion.fails("median: a box has at most", "median", *files, "--size", 102)
    gabion.fails("there are 2 sizes", "mean", *files, "--size", "3,3")
    gabion.fails("erode: a radius is 0 to", "erode", *files, "--radius", -1)
    gabion.fails("erode: a radius is 0 to", "erode", *files, "--radius", "nan")
    gabion.fails("--voxel-size", "dilate", *files, "--radius", "2um")
