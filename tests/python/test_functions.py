"""`map_blocks`, and volumes that a chain uses twice."""

import traceback

import dask.array as da
import gabion
import numpy as np
import pytest
from conftest import assert_same, noise
from scipy import ndimage


class Counter:
    """The identity, which counts the voxels that it gets."""

    def __init__(self):
        self.sizes = []

    def __call__(self, tile):
        self.sizes.append(tile.size)
        return tile


@pytest.mark.parametrize("mode", ["reflect", "nearest", "periodic", "none", 0, 7])
@pytest.mark.parametrize("resources", [{}, {"blocks": 27}, {"memory": "2MiB", "threads": 2}])
def test_map_blocks_equals_map_overlap(mode, resources):
    def weighted(tile):
        return ndimage.correlate(tile, noise((3, 5, 5), "i4"), output="i8", mode="mirror")

    array = noise((50, 61, 72), "u1")
    expected = da.from_array(array, chunks=(25, 20, 30)).map_overlap(
        weighted, depth=(1, 2, 2), boundary=mode, dtype="i8"
    )
    volume = gabion.asvolume(array).map_blocks(weighted, halo=(1, 2, 2), mode=mode)
    assert_same(volume.compute(**resources), expected.compute())


def test_map_blocks_fuses_with_the_steps_around_it(scan, tmp_path):
    def blur(tile, sigma):
        return ndimage.gaussian_filter(tile, sigma, output="f4")

    volume = gabion.asvolume(scan).median(3).map_blocks(blur, 4, sigma=1).maximum(3, mode="wrap")
    plan = volume.write(tmp_path / "a.zarr", dry_run=True)
    assert (len(plan["passes"]), plan["scratch_bytes"]) == (1, 0)
    expected = ndimage.maximum_filter(blur(ndimage.median_filter(scan, 3), 1), 3, mode="wrap")
    for blocks in (1, 30):
        assert_same(volume.compute(blocks=blocks), expected)


def test_tiles_are_deep_and_shrink_with_the_budget():
    counter, volume = Counter(), gabion.asvolume(np.zeros((160, 160, 160), "u1"))
    volume.map_blocks(counter, 8, dtype="u1").compute()
    assert sum(counter.sizes) < 2 * volume.size
    counter.sizes.clear()
    volume.map_blocks(counter, 8, dtype="u1").compute(memory="4MiB")
    assert max(counter.sizes) * 16 < 4 << 20


def test_a_function_gets_one_frame_and_other_volumes():
    series, flat = noise((2, 20, 30, 3)), noise((20, 30), seed=1)

    def correct(tile, flat_tile):
        assert tile.ndim == 2 and tile.flags.c_contiguous
        tile -= flat_tile
        return ndimage.maximum_filter(tile, 3)

    volume = gabion.asvolume(series, axes="tyxc").map_blocks(correct, {1: 1, 2: 1}, others=[flat])
    assert_same(volume, ndimage.maximum_filter(series - flat[..., None], (1, 3, 3, 1)))


def test_an_exception_comes_back_with_its_traceback_and_its_tile(tmp_path):
    class Mine(Exception):
        pass

    def picky(tile):
        if tile.max() > 1:
            raise Mine("too bright")
        return tile

    array = np.zeros((3, 8, 8), "u1")
    array[2, 4, 4] = 2
    (tmp_path / "out.npy").write_text("old")
    volume = gabion.asvolume(array, axes="cyx").map_blocks(picky)
    for work in (volume.compute, volume.stats, lambda: volume.label().write(tmp_path / "out.npy")):
        with pytest.raises(Mine) as caught:
            work()
        text = "".join(traceback.format_exception(caught.value))
        assert "in picky" in text and "on the tile [2:3, 0:8, 0:8]" in text
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert_same(volume[:2], array[:2])


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda tile: tile[1:], ValueError, "must keep the shape"),
        (lambda tile: None, TypeError, "returned None"),
        (lambda tile: tile if tile.size < 100 else tile / 2, TypeError, "pass dtype="),
    ],
)
def test_a_wrong_result_of_a_function_is_refused(scan, function, error, words):
    with pytest.raises(error, match=words):
        gabion.asvolume(scan).map_blocks(function).compute()


def test_a_function_may_call_gabion(scan):
    volume = gabion.asvolume(scan).map_blocks(lambda tile: gabion.asvolume(tile).median(3), 1)
    assert_same(volume.compute(blocks=4), ndimage.median_filter(scan, 3))


def test_a_costly_volume_that_is_used_twice_is_computed_once():
    array, counter = noise((64, 64, 64), "u1"), Counter()
    costly = gabion.asvolume(array).map_blocks(counter, dtype="u1")
    uses = [
        (costly - costly.minimum(3)).compute,
        costly.threshold(above="otsu").compute,
        lambda: (costly > 95).label().measure(intensity=costly),
    ]
    for use in uses:
        counter.sizes.clear()
        use()
        assert sum(counter.sizes) == array.size
    counter.sizes.clear()
    assert_same((costly - costly.minimum(3))[9], (array - ndimage.minimum_filter(array, 3))[9])
    assert sum(counter.sizes) < 5 * 64 * 64


def test_a_global_step_runs_once_and_a_cheap_one_needs_no_scratch(scan, tmp_path):
    def passes(volume):
        plan = volume.write(tmp_path / "a.npy", dry_run=True)
        return [own["description"].split(" into ")[0] for own in plan["passes"]]

    mask = gabion.asvolume(scan).threshold(above=9000)
    assert len(passes(mask & mask.erode(1))) == 1
    depth = mask.distance()
    basins = (-depth).watershed(depth.maxima(1).label(), mask=mask)
    assert sum(name.endswith("distance") for name in passes(basins)) == 1
    known = depth.compute()
    markers = gabion.asvolume(known).maxima(1).label().compute()
    assert_same(basins, gabion.asvolume(-known).watershed(markers, mask=scan > 9000).compute())


def test_long_and_branching_chains_end():
    array = noise((6, 7, 8), "u8")
    volume, expected = gabion.asvolume(array), array
    for _ in range(40):
        volume, expected = (
            volume + volume.maximum(3),
            expected + ndimage.maximum_filter(expected, 3),
        )
        volume, expected = volume % 1000, expected % 1000
    assert_same(volume[2], expected[2])
    volume = one = gabion.asvolume(array)
    for _ in range(1000):
        volume = one + volume
    assert_same(volume, array * 1001)
    with pytest.raises(ValueError, match="at most 1000 steps"):
        volume + 1


def test_resume_takes_arithmetic_and_refuses_a_function(scan, tmp_path):
    np.save(tmp_path / "a.npy", scan)
    volume = gabion.open(tmp_path / "a.npy")
    (volume * 2).write(tmp_path / "b.npy", resume=True)
    assert_same(np.load(tmp_path / "b.npy"), scan * 2)
    with pytest.raises(ValueError, match="map_blocks"):
        volume.map_blocks(abs).write(tmp_path / "b.npy", resume=True)
