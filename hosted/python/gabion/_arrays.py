"""Arrays of NumPy and of other libraries, as the sources of volumes."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gabion import _native, _threads
from gabion._call import Call
from gabion._errors import add_note

Array: TypeAlias = NDArray[Any]
# A box, as its start and its end along each axis.
Ends: TypeAlias = Sequence[tuple[int, int]]

# Chunks are joined until a call moves about this much.
_USUAL_TILE_BYTES = 2 << 20
_MAX_TILE_BYTES = 256 << 20
# A worker holds several tiles at once, so one takes at most this part of a budget.
_BUDGET_SHARE = 1 / 32
_CACHE_LINE_BYTES = 64
# An array whose rows are scattered is transposed in chunks that are this wide.
_SCATTERED_CHUNK_WIDTH = 32
# The libraries whose arrays several threads may read at once.
_THREAD_SAFE_TO_READ = ("dask", "numpy", "zarr")


class Sliceable(Protocol):
    """An array of any library, such as zarr, h5py or dask."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...


def voxel_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return the type in which a volume holds values of `dtype`."""
    given = np.dtype(dtype)
    if given.kind not in "biuf" or given.itemsize > 8:
        raise TypeError(f"a volume holds bool, integers, float32 or float64, and not {given}")
    return np.dtype("float32" if given.name == "float16" else given.name)


def to_numpy(values: Any) -> Array:
    """Return `values` as a plain NumPy array, unless that would drop a mask."""
    if (
        isinstance(values, np.ndarray)
        and type(values) is not np.ndarray
        and np.ma.is_masked(values)
    ):
        raise ValueError("a volume has no masked values; replace them with filled()")
    return np.asarray(values)


def slices(ends: Ends) -> tuple[slice, ...]:
    """Return the index of a box."""
    return tuple(slice(start, end) for start, end in ends)


def show_box(ends: Ends) -> str:
    """Return a box as it is written in an index."""
    return "[" + ", ".join(f"{start}:{end}" for start, end in ends) + "]"


def spatial_axes(description: _native.Description) -> list[int]:
    """Return the places of the axes in space. Without names, the engine takes the last ones."""
    if description.axes is None:
        return list(range(len(description.shape)))[-len(description.voxel_size) :]
    return [axis for axis, name in enumerate(description.axes) if name in "zyx"]


def lock_for(
    array: object, call: Call, safe_libraries: Sequence[str]
) -> contextlib.AbstractContextManager[Any]:
    """Return what must be held while `array` is used, unless its library needs no lock."""
    is_safe = type(array).__module__.partition(".")[0] in safe_libraries
    return contextlib.nullcontext() if is_safe else call.array_lock


def tile_shape(array: Any, description: _native.Description, call: Call, unit: Any) -> list[int]:
    """Return a box of whole `unit`s, the chunks of `array`, that is worth a call."""
    # dask and xarray list the length of each chunk.
    lens = [max(own) if isinstance(own, tuple) else own for own in unit or [1] * len(array.shape)]
    tile = [max(1, min(own, whole)) for own, whole in zip(lens, description.shape, strict=True)]
    voxel_bytes = np.dtype(description.dtype).itemsize
    wanted_bytes = min(_USUAL_TILE_BYTES, _max_tile_bytes(call))
    for axis in reversed(spatial_axes(description)):
        factor = max(1, wanted_bytes // (math.prod(tile) * voxel_bytes))
        tile[axis] = max(1, min(tile[axis] * factor, description.shape[axis]))
    return tile


def _max_tile_bytes(call: Call) -> int:
    if call.memory_bytes is None:
        return _MAX_TILE_BYTES
    return max(_CACHE_LINE_BYTES, min(_MAX_TILE_BYTES, int(call.memory_bytes * _BUDGET_SHARE)))


def source(array: Any, description: _native.Description, call: Call) -> _native.Chain:
    """Return the native volume of `array`."""
    dtype = np.dtype(description.dtype)
    if isinstance(array, np.ndarray) and array.dtype == dtype:
        return _native.Chain.of_array(array, _with_chunks_if_scattered(array, description))

    tile = tile_shape(array, description, call, getattr(array, "chunks", None))
    while math.prod(tile) * dtype.itemsize > _max_tile_bytes(call):
        longest = tile.index(max(tile))
        tile[longest] = math.ceil(tile[longest] / 2)
    lock = lock_for(array, call, _THREAD_SAFE_TO_READ)

    def read(ends: Ends) -> Array:
        try:
            with lock:
                voxels = to_numpy(array[slices(ends)])
            if voxels.shape != tuple(end - start for start, end in ends):
                raise ValueError(f"a slice of the array has the shape {voxels.shape}")
            return voxels.astype(dtype, casting="safe", copy=False)
        except Exception as error:
            add_note(error, f"while reading the tile {show_box(ends)} of the array")
            raise

    return _native.Chain.of_tiles(_threads.callback(call, read), description.with_chunks(tile))


def _with_chunks_if_scattered(
    array: Array, description: _native.Description
) -> _native.Description:
    """Have an array in Fortran order or the like read in cubes. A plane would miss the cache."""
    in_space = spatial_axes(description)
    strides = [abs(array.strides[axis]) for axis in in_space if array.shape[axis] > 1]
    is_scattered = len(strides) > 1 and strides[-1] >= _CACHE_LINE_BYTES > min(strides)
    if not is_scattered:
        return description
    widths = [_SCATTERED_CHUNK_WIDTH if axis in in_space else 1 for axis in range(array.ndim)]
    return description.with_chunks(widths)


def location(array: Any) -> str | None:
    """Return the path at which a zarr, h5py or mapped array lies, if it is such a one."""
    if hasattr(array, "store_path"):
        name = str(array.store_path)
        return (
            os.path.realpath(name.removeprefix("file://")) if name.startswith("file://") else name
        )
    if hasattr(array, "file") and hasattr(array.file, "filename"):
        return os.path.realpath(str(array.file.filename)) + str(array.name)
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename is not None:
            return os.path.realpath(array.filename)
        array = array.base
    return None
