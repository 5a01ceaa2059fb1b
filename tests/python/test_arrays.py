"""Arrays in and out, slices, and arithmetic."""

import operator
import pickle

import dask.array as da
import gabion
import h5py
import numpy as np
import pytest
import zarr
from conftest import assert_same, noise
from scipy import ndimage

DTYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]
LAYOUTS = {
    "fortran": np.asfortranarray,
    "transposed": lambda a: a.transpose(1, 2, 0),
    "reversed": lambda a: a[::-1, :, ::-1],
    "strided": lambda a: a[::2, 1:, ::3],
    "broadcast": lambda a: np.broadcast_to(a[0, :, :1], a.shape),
    "field": lambda a: np.rec.fromarrays([a.astype("u1"), a], names="a,b")["b"],
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
}


class Recorder:
    """An array that has only a shape, a type and slicing."""

    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, chunks
        self.sizes = []

    def __getitem__(self, key):
        self.sizes.append(self.array[key].size)
        return self.array[key]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_any_strides_are_read_and_written(layout, dtype):
    array = LAYOUTS[layout](noise((35, 40, 70), dtype))
    expected = ndimage.maximum_filter(array.astype(dtype), 3)
    volume = gabion.asvolume(array).maximum(3)
    assert_same(volume.compute(blocks=5), expected)
    out = LAYOUTS[layout](np.zeros((35, 40, 70), dtype))
    if out.flags.writeable:
        assert volume.compute(out=out) is out
        assert_same(out.astype(dtype), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(7,), (3, 5), (2, 3, 4, 5), (2, 1, 3, 2, 4), (3, 0, 2)])
def test_every_type_and_number_of_axes_comes_back(dtype, shape):
    assert_same(gabion.asvolume(noise(shape, dtype)), noise(shape, dtype))


def test_an_array_is_not_copied_and_float16_widens():
    array = np.zeros((4, 5), "f2")
    volumes = [gabion.asvolume(array), gabion.asvolume(array.view("u2"))]
    array[1, 2] = 1.5
    assert_same(volumes[0], array.astype("f4"))
    assert_same(volumes[1], array.view("u2"))


def test_channels_may_come_last():
    image, mask = noise((40, 50, 3)), noise((40, 50, 3), "bool", seed=1)
    volume = gabion.asvolume(image, axes="yxc").mask(mask)
    assert_same(volume.median(3), ndimage.median_filter(image * mask, (3, 3, 1)))
    labels = np.stack([ndimage.label(mask[..., c])[0] for c in range(3)], -1)
    assert_same(volume.label(), labels.astype("u4"))


def test_arrays_of_other_libraries_go_in_and_out(scan, tmp_path):
    expected = ndimage.median_filter(scan, 3)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        sources = [
            zarr.create_array(tmp_path / "in.zarr", data=scan, chunks=(8, 16, 16)),
            file.create_dataset("in", data=scan.astype(">u2")),
            da.from_array(scan, chunks=((7, 23), (37,), (20, 21))) + 0,
        ]
        outs = [
            file.create_dataset("out", scan.shape, "f4", chunks=(5, 7, 9), compression="gzip"),
            zarr.create_array(
                {}, shape=scan.shape, dtype="u2", chunks=(4, 4, 8), shards=(8, 8, 16)
            ),
            np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "u2", scan.shape),
        ]
        for source, out in zip(sources, outs):
            gabion.asvolume(source).median(3).compute(out=out, memory="1MiB", threads=2)
            np.testing.assert_array_equal(out[:], expected)


def test_another_array_is_read_a_tile_at_a_time_and_only_where_needed():
    array = Recorder(noise((64, 128, 128)), chunks=(8, 64, 64))
    volume = gabion.asvolume(array).smooth(1)
    plane = volume[32]
    assert array.sizes == []
    assert_same(plane.compute(memory="8MiB"), gabion.asvolume(array.array).smooth(1).compute()[32])
    assert sum(array.sizes) == 16 * 128 * 128
    assert max(array.sizes) * 4 <= 256 << 10


def test_an_array_that_misdescribes_itself_is_refused():
    liar = Recorder(noise((4, 5, 6)))
    liar.dtype = np.dtype("int16")
    with pytest.raises(TypeError, match="float32"):
        gabion.asvolume(liar).compute()
    liar.dtype, liar.shape = liar.array.dtype, (4, 5, 7)
    with pytest.raises(ValueError, match="has the shape"):
        gabion.asvolume(liar).compute()
    masked = np.ma.masked_less(liar.array, 50)
    for array in (masked, Recorder(masked)):
        with pytest.raises(ValueError, match="masked"):
            gabion.asvolume(array).compute()


def test_an_output_that_would_spoil_the_result_is_refused(scan, tmp_path):
    stored = zarr.create_array(tmp_path / "a.zarr", data=scan)
    again = zarr.open_array(tmp_path / "a.zarr", mode="r+")
    for source, out in [
        (scan, scan),
        (scan, scan[::-1]),
        (stored, again),
        (tmp_path / "a.zarr", again),
    ]:
        with pytest.raises(ValueError, match="overlaps"):
            gabion.asvolume(source).median(3).compute(out=out)
    with pytest.raises(ValueError, match="holds an input"):
        gabion.asvolume(stored).write(tmp_path / "a.zarr")
    with pytest.raises(TypeError, match="cannot hold"):
        gabion.asvolume(scan).compute(out=np.empty(scan.shape, "u1"))
    with pytest.raises(ValueError, match="shape"):
        gabion.asvolume(scan).compute(out=np.empty((30, 37, 42), "u2"))
    pair = np.stack([scan, scan * 0], -1)
    gabion.asvolume(pair[..., 0]).compute(out=pair[..., 1])
    assert_same(pair[..., 1], scan)


def random_index(random, shape):
    def item(whole):
        if random.random() < 0.35:
            return int(random.integers(-whole, whole))
        ends = [
            None if random.random() < 0.5 else int(random.integers(-whole, whole + 2)) for _ in "ab"
        ]
        return slice(*ends, random.choice([None, None, 2, 3, 8, 100]))

    count = random.integers(len(shape) + 1)
    if random.random() < 0.3:
        return (..., *map(item, shape[len(shape) - count :]))
    return tuple(map(item, shape[:count]))


@pytest.mark.parametrize("axes", ["zyx", "yx", "tczyx", "zyxc", "ztyx", None])
def test_slices_equal_numpys(axes, tmp_path):
    random = np.random.default_rng(1)
    shape = (5, 4, 13, 11, 19)[-len(axes or "four") :]
    np.save(tmp_path / "a.npy", noise(shape))
    stored = zarr.create_array(tmp_path / "a.zarr", data=noise(shape), chunks=(3,) * len(shape))
    sources = [noise(shape), tmp_path / "a.npy", tmp_path / "a.zarr", stored]
    volumes = [gabion.asvolume(source, axes=axes) for source in sources[:3]]
    if axes is not None:
        first = volumes[0]
        volumes += [first.smooth(1), volumes[2].median(3), first.opening(1), first.label(50)]
        volumes += [first.downsample(2), first.mean(3), first.map_blocks(np.negative, 2)]
    for whole in volumes:
        array = whole.compute()
        for _ in range(12):
            volume, expected = whole, array
            for _ in range(2):
                index = random_index(random, expected.shape)
                volume, expected = volume[index], expected[index]
                assert volume.shape == expected.shape, index
                if not isinstance(volume, gabion.Volume):
                    break
            assert_same(volume, expected)
            if isinstance(volume, gabion.Volume) and set(volume.axes or "t") <= set("zyx"):
                assert_same(
                    volume.minimum(3).compute(blocks=4), ndimage.minimum_filter(expected, 3)
                )


def test_the_geometry_follows_a_slice(scan):
    part = gabion.asvolume(scan, voxel_size="2,1,0.5um")[3:, 10, 4::2]
    assert (part.axes, part.voxel_size, part.origin) == ("yx", (2, 1), (6, 2))
    assert gabion.asvolume(scan, axes="zyx")[:, 10].axes == "zx"
    assert gabion.asvolume(scan).voxel_size is None


@pytest.mark.parametrize("index", [30, (0, 0, 0, 0), np.s_[::-1], [1, 2], None, True, 1.0])
def test_a_wrong_index_is_an_index_error(scan, index):
    with pytest.raises(IndexError):
        gabion.asvolume(scan)[index]


OPERATORS = "lt le gt ge eq ne add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_an_operator_equals_numpys(name):
    apply = getattr(operator, name)
    a, b = noise((5, 6, 7), "u1") % 5 + 1, noise((5, 6, 7), "i2", seed=1) % 3 + 1
    va, vb = gabion.asvolume(a), gabion.asvolume(b)
    pairs = [(va, vb), (va, 2), (3, vb), (a, vb), (va, b[0, 0]), (np.int64(2), va), (va, va)]
    for left, right in pairs:
        result = apply(left, right)
        assert isinstance(result, gabion.Volume)
        arrays = (
            np.asarray(own) if isinstance(own, gabion.Volume) else own for own in (left, right)
        )
        assert_same(result, apply(*arrays))


def test_ufuncs_are_lazy_and_a_frame_serves_a_series():
    series, dark = noise((3, 5, 6, 7)), noise((5, 6, 7), seed=1)
    volume = gabion.asvolume(series, axes="tzyx", voxel_size=2)
    result = np.sqrt(abs(gabion.asvolume(dark) - volume))
    result *= 0.5
    assert (result.axes, result.voxel_size) == ("tzyx", (2, 2, 2))
    assert_same(result, np.sqrt(abs(dark - series)) * 0.5)
    assert_same(~(volume > 20) | (-volume < -80), ~(series > 20) | (series > 80))
    assert_same((volume * 2.5).astype("u1"), (series * 2.5).astype("u1"))
    assert np.max(volume) == series.max()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        (volume / 0).compute()
    with pytest.raises(ValueError, match="neither true nor false"):
        bool(volume > 1)
    cube = noise((3, 3, 3))
    for other in (gabion.asvolume(cube, axes="yxc"), gabion.asvolume(cube[0])):
        with pytest.raises(ValueError, match="do not match"):
            gabion.asvolume(cube) + other


def test_dask_takes_a_volume(scan):
    volume = gabion.asvolume(scan).median(3)
    expected = ndimage.median_filter(scan, 3)
    array = da.from_array(volume, chunks=16)
    assert_same(array.compute(), expected)
    assert array.astype("f8").sum().compute() == expected.sum()
    assert_same(array[3, ::-2, [1, 5]].compute(), expected[3, ::-2][:, [1, 5]])
    assert type(da.from_array(volume).compute()) is np.ndarray


def test_a_volume_pickles(scan, tmp_path):
    np.save(tmp_path / "a.npy", scan)
    volume = (gabion.open(tmp_path / "a.npy") - gabion.asvolume(scan).smooth(1))[2:].map_blocks(abs)
    assert_same(pickle.loads(pickle.dumps(volume)), volume.compute())


def test_planes_that_lie_far_apart_are_read_alone():
    array = Recorder(noise((200, 64, 128)), chunks=(1, 64, 128))
    planes = gabion.asvolume(array, voxel_size=2).maximum(3)[5::64, ::2]
    assert (planes.voxel_size, planes.origin) == ((128, 4, 2), (10, 0, 0))
    # Only one worker gives an exact count of reads. With two, the small cache may evict a chunk
    # before the slower worker needs it, and that chunk is read twice.
    result = planes.compute(memory="1MiB", threads=1)
    assert_same(result, ndimage.maximum_filter(array.array, 3)[5::64, ::2])
    assert sum(array.sizes) == 4 * 3 * 64 * 128


def test_a_dask_or_masked_array_as_out_gets_every_voxel():
    array = noise((64, 256, 256), "u2")
    out = gabion.asvolume(array).compute(da.zeros(array.shape, dtype="u2", chunks=32), threads=4)
    assert_same(out.compute(), array)
    out = gabion.asvolume(array).compute(np.ma.masked_all(array.shape, "u2"))
    assert_same(out.filled(0), array)
