"""Python functions as local steps, and the one that runs the function of `map_blocks`."""

import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gabion import _arrays, _native, _values
from gabion._arrays import Array
from gabion._errors import add_note

# For each voxel, the planner takes the user's function to need the time of a filter of SciPy's, and
# two temporary arrays of float64.
_FUNCTION_VOXEL_NS = 40.0
_TEMPORARY_VOXEL_BYTES = 16
_MODES = ("reflect", "nearest", "mirror", "wrap", "constant")
# The function that tells the result's type gets a tile this wide, besides its halo.
_PROBE_WIDTH = 2
_MAX_PROBE_HALO = 32

# dask's ways to give a halo and a boundary are among these.
Halo = _values.Counts | Mapping[int, int]
Mode = str | float


class TileFunction:
    """What the engine calls for each tile. `dtype` is the type of the result."""

    dtype: np.dtype[Any]

    def options(self) -> dict[str, Any]:
        """Return the options of its native step."""
        raise NotImplementedError

    def __call__(self, place: Sequence[int], windows: list[Array]) -> Array:
        """Return the tile at `place` along t, c, z, y and x. All arrays have three axes."""
        raise NotImplementedError


def widened(windows: list[Array], dtypes: list[np.dtype[Any]]) -> list[Array]:
    """Return `windows` in their announced types. Labels may turn out to need a narrower one."""
    return [window.astype(dtype, copy=False) for window, dtype in zip(windows, dtypes)]


class UserFunction(TileFunction):
    """The function of `map_blocks`, on volumes with these `descriptions`."""

    def __init__(
        self,
        function: Callable[..., Any],
        descriptions: list[_native.Description],
        halo: Halo,
        mode: Mode,
        dtype: DTypeLike | None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"{function!r} is no function")
        main = descriptions[0]
        if main.axes is None:
            raise ValueError("map_blocks: nothing says which axes are in space; name them by axes=")
        self._function = function
        self._axes = main.axes
        self._shape = [main.shape[axis] for axis in _arrays.spatial_axes(main)]
        self._halo = _spatial_halo(halo, main)
        self._mode = "wrap" if mode == "periodic" else mode
        if not isinstance(mode, numbers.Real) and self._mode not in (*_MODES, "none"):
            raise ValueError(f"mode={mode!r} is neither a number, none, nor one of {_MODES}")
        self._dtypes = [np.dtype(own.dtype) for own in descriptions]
        if not isinstance(mode, str) and not all(_holds(own, mode) for own in self._dtypes):
            raise ValueError(f"mode={mode!r} is no value of {' and '.join(map(str, self._dtypes))}")
        self._is_dtype_stated = dtype is not None
        self.dtype = _arrays.voxel_dtype(self._probe() if dtype is None else dtype)

    def _probe(self) -> np.dtype[Any]:
        """Return the type that the function gives for a small tile of ones, as dask does."""
        shape = [_PROBE_WIDTH + 2 * min(halo, _MAX_PROBE_HALO) for halo in self._halo]
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                result = self._function(*(np.ones(shape, own) for own in self._dtypes))
            return _arrays.voxel_dtype(np.asarray(result).dtype)
        except Exception:  # noqa: BLE001
            # Real tiles may suit it better. If they give another type, that is an error.
            return self._dtypes[0]

    def options(self) -> dict[str, Any]:
        array_bytes = sum(own.itemsize for own in (*self._dtypes, self.dtype))
        return {
            "name": "map_blocks",
            "identity": "unknown",
            "halo": self._halo,
            "mode": self._mode if self._mode in _MODES else "constant",
            "dtype": self.dtype.name,
            "voxel_ns": _FUNCTION_VOXEL_NS,
            "voxel_bytes": array_bytes + _TEMPORARY_VOXEL_BYTES,
        }

    def __call__(self, place: Sequence[int], windows: list[Array]) -> Array:
        axis_count = len(self._shape)
        windows = [
            window.reshape(window.shape[-axis_count:]) for window in widened(windows, self._dtypes)
        ]
        lens = [width - 2 * halo for width, halo in zip(windows[0].shape, self._halo)]
        ends = [(start, start + own) for start, own in zip(place[-axis_count:], lens)]
        try:
            tile = self._apply(windows, ends)
        except Exception as error:
            add_note(error, f"in map_blocks, on the tile {self._show_tile(place, ends)}")
            raise
        return tile.reshape((1,) * (3 - axis_count) + tile.shape)

    def _apply(self, windows: list[Array], ends: _arrays.Ends) -> Array:
        # The part of a window that lies in the volume, and where the tile starts in a window.
        inside = tuple(
            slice(max(0, halo - start), halo + min(end + halo, whole) - start)
            for (start, end), halo, whole in zip(ends, self._halo, self._shape)
        )
        starts = self._halo
        if self._mode == "none":
            windows = [np.ascontiguousarray(window[inside]) for window in windows]
            starts = [halo - part.start for halo, part in zip(self._halo, inside)]
        elif not isinstance(self._mode, str):
            for window in windows:
                _fill_outside(window, inside, self._mode)

        shape = windows[0].shape
        result = self._function(*windows)
        if result is None:
            raise TypeError("the function returned None, and not an array")
        result = _arrays.to_numpy(result)
        if result.shape != shape:
            raise ValueError(
                f"the function made {result.shape} voxels of {shape}; it must keep the shape"
            )
        if _arrays.voxel_dtype(result.dtype) != self.dtype and not self._is_dtype_stated:
            raise TypeError(
                f"the function returned {result.dtype}, and not {self.dtype}; pass dtype="
            )
        core = tuple(slice(first, first + end - start) for first, (start, end) in zip(starts, ends))
        return result[core].astype(self.dtype, copy=False)

    def _show_tile(self, place: Sequence[int], ends: _arrays.Ends) -> str:
        in_space = iter(ends)
        frames = {"t": (place[0], place[0] + 1), "c": (place[1], place[1] + 1)}
        return _arrays.show_box([frames.get(name) or next(in_space) for name in self._axes])

    def __str__(self) -> str:
        function = getattr(self._function, "func", self._function)
        name = getattr(function, "__name__", type(function).__name__)
        return f"map_blocks({name}, halo={_values.text(self._halo)})"


def _spatial_halo(halo: Halo, description: _native.Description) -> list[int]:
    """Return the halo along each axis in space. A mapping counts all axes, as dask's does."""
    in_space = _arrays.spatial_axes(description)
    if isinstance(halo, Mapping):
        axis_count = len(description.shape)
        halo = {axis + axis_count if axis < 0 else axis: width for axis, width in halo.items()}
        if any(width != 0 and axis not in in_space for axis, width in halo.items()):
            raise ValueError(f"only the axes {in_space} are in space, and can have a halo")
        halo = [halo.get(axis, 0) for axis in in_space]
    widths = _values.for_each_axis(halo, len(in_space), "halo")
    if not all(isinstance(width, numbers.Integral) and int(width) >= 0 for width in widths):
        raise ValueError(f"halo={halo!r}: a halo is a whole number of voxels, and not negative")
    return [int(width) for width in widths]


def _holds(dtype: np.dtype[Any], value: float) -> bool:
    """Say whether `dtype` has this `value`, or for floats one near it."""
    if dtype.kind == "f":
        return True
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least <= value <= most and value == int(value)


def _fill_outside(window: Array, inside: tuple[slice, ...], value: float) -> None:
    for axis, part in enumerate(inside):
        planes = np.moveaxis(window, axis, 0)
        planes[: part.start] = value
        planes[part.stop :] = value
