"""NumPy's ufuncs and `astype` as lazy steps. NumPy computes each tile, so its rules hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gabion import _arrays, _native
from gabion._arrays import Array
from gabion._functions import TileFunction, widened
from gabion._graph import ArrayNode, Node

# What the planner assumes for each voxel.
_UFUNC_VOXEL_NS = 0.5


def _elementwise(
    name: str, identity: str, dtype: np.dtype[Any], voxel_bytes: int
) -> dict[str, Any]:
    """Return the options of a cheap step without a halo."""
    return {
        "name": name,
        "identity": identity,
        "halo": [0],
        "mode": "reflect",
        "dtype": dtype.name,
        "voxel_ns": _UFUNC_VOXEL_NS,
        "voxel_bytes": voxel_bytes,
    }


@dataclass(frozen=True)
class Window:
    """The operand of a ufunc that is the window of the input with this `index`."""

    index: int

    def __str__(self) -> str:
        return "..."


class Ufunc(TileFunction):
    """A ufunc whose `operands` are numbers, and windows of inputs that have these `dtypes`."""

    def __init__(
        self,
        ufunc: np.ufunc,
        operands: list[Any],
        dtypes: list[np.dtype[Any]],
        keywords: dict[str, Any],
    ) -> None:
        self._ufunc = ufunc
        self._operands = operands
        self._dtypes = dtypes
        self._keywords = keywords
        self.dtype = _arrays.voxel_dtype(self._apply([np.empty(0, own) for own in dtypes]).dtype)

    def _apply(self, windows: list[Array]) -> Array:
        windows = widened(windows, self._dtypes)
        arguments = [
            windows[own.index] if isinstance(own, Window) else own for own in self._operands
        ]
        return np.asarray(self._ufunc(*arguments, **self._keywords))

    def options(self) -> dict[str, Any]:
        values = [(type(own), np.asarray(own).tolist()) for own in self._operands]
        identity = f"{self._ufunc!r} of {values} with {self._keywords}"
        voxel_bytes = sum(own.itemsize for own in (*self._dtypes, self.dtype))
        return _elementwise(self._ufunc.__name__, identity, self.dtype, voxel_bytes)

    def __call__(self, place: Sequence[int], windows: list[Array]) -> Array:
        return self._apply(windows).astype(self.dtype, copy=False)

    def __str__(self) -> str:
        return f"{self._ufunc.__name__}({', '.join(map(str, self._operands))})"


class Conversion(TileFunction):
    """NumPy's `astype`, on a volume of the type `original`."""

    def __init__(self, dtype: DTypeLike, original: np.dtype[Any]) -> None:
        self._wanted = np.dtype(dtype)
        self.dtype = _arrays.voxel_dtype(dtype)
        self._voxel_bytes = original.itemsize + self._wanted.itemsize + self.dtype.itemsize

    def options(self) -> dict[str, Any]:
        return _elementwise("astype", str(self), self.dtype, self._voxel_bytes)

    def __call__(self, place: Sequence[int], windows: list[Array]) -> Array:
        return windows[0].astype(self._wanted).astype(self.dtype, copy=False)

    def __str__(self) -> str:
        return f"astype({self._wanted})"


def apply(ufunc: np.ufunc, operands: Sequence[Any], keywords: dict[str, Any]) -> Node:
    """Return the node of a ufunc on nodes, arrays and numbers."""
    main = max((own for own in operands if isinstance(own, Node)), key=_precedence)
    nodes = [main]
    arguments: list[Any] = []
    for operand in operands:
        if isinstance(operand, (list, tuple, np.ndarray)):
            operand = _broadcast(_arrays.to_numpy(operand), tuple(main.description.shape))
        if len(getattr(operand, "shape", ())) > 0:
            is_like = list(operand.shape) == main.description.shape
            operand = ArrayNode(operand, main.description.axes if is_like else None, None)
        if isinstance(operand, Node):
            if operand not in nodes:
                nodes.append(operand)
            operand = Window(nodes.index(operand))
        arguments.append(operand)
    descriptions = [node.description for node in nodes]
    _check_broadcast(descriptions[0], descriptions[1:])
    function = Ufunc(ufunc, arguments, [np.dtype(own.dtype) for own in descriptions], keywords)
    return main.then("function", function=function, others=nodes[1:])


def _precedence(node: Node) -> tuple[int, int, bool]:
    """Rank the operands. The result takes its axes and its voxel size from the highest."""
    shape, voxel_size = node.description.shape, node.description.voxel_size
    return math.prod(shape), len(shape), any(voxel_size)


def _broadcast(array: Array, shape: tuple[int, ...]) -> Any:
    """Return `array` as a number, or as a view of this `shape`."""
    if array.ndim == 0:
        return array[()]
    if np.broadcast_shapes(array.shape, shape) != shape:
        raise ValueError(f"an array of {array.shape} does not broadcast to the volume's {shape}")
    return np.broadcast_to(array, shape)


def _check_broadcast(main: _native.Description, operands: list[_native.Description]) -> None:
    """Fail unless the engine, which matches axes by kind, would pair voxels as NumPy does."""
    for other in operands:
        kinds = _axis_kinds(other)
        pairs = zip(kinds[::-1], other.shape[::-1], main.shape[::-1])
        suits = all(own == wanted or (own == 1 and kind != "s") for kind, own, wanted in pairs)
        has_all_space = kinds.count("s") == _axis_kinds(main).count("s")
        if not (suits and has_all_space and _axis_kinds(main).endswith(kinds)):
            shapes = " and ".join(
                f"{tuple(own.shape)} {own.axes or ''}".rstrip() for own in (main, other)
            )
            raise ValueError(
                f"the volumes {shapes} do not match; only time and channels are broadcast"
            )


def _axis_kinds(description: _native.Description) -> str:
    """Return t, c or s, for space, for each axis."""
    names = description.axes or "tczyx"[-len(description.shape) :]
    return "".join(name if name in "tc" else "s" for name in names)
