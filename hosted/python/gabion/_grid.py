"""A box of cells, cut into blocks."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gabion import _native, _values
from gabion._arrays import Array

T = TypeVar("T")

# A native grid has this many axes, of which the first is the fastest.
MAX_AXIS_COUNT = 4


def to_native(values: Sequence[T], missing: T) -> list[T]:
    """Return one value for each axis in the native order, with `missing` for the axes beyond."""
    return [*reversed(values), *[missing] * (MAX_AXIS_COUNT - len(values))]


def from_native(values: Sequence[T], axis_count: int) -> tuple[T, ...]:
    """Undo `to_native`."""
    return tuple(reversed(values[:axis_count]))


@dataclass(frozen=True)
class Cell:
    """Where one block of a grid lies.

    `position` is its place among the blocks. `core` is the slices of what it owns. `bounds` adds
    the ghosts; on a periodic axis those reach below 0 or beyond the end.
    """

    __module__ = "gabion"

    id: int
    position: tuple[int, ...]
    core: tuple[slice, ...] = field(hash=False)
    bounds: tuple[slice, ...] = field(hash=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its bounds."""
        return tuple(part.stop - part.start for part in self.bounds)

    @property
    def interior(self) -> tuple[slice, ...]:
        """The slices of its core in an array of its bounds."""
        pairs = zip(self.core, self.bounds)
        return tuple(slice(core.start - own.start, core.stop - own.start) for core, own in pairs)

    def take(self, array: Array) -> Array:
        """Copy its bounds out of a NumPy `array` of the whole grid. Periodic ghosts wrap around."""
        pairs = zip(self.bounds, array.shape)
        return array[np.ix_(*(np.arange(own.start, own.stop) % whole for own, whole in pairs))]


class Grid:
    """A box of this `shape`, of one to four axes, cut into blocks that are numbered in C order.

    Give the number of `blocks`, their `divisions` along each axis, or both with 0 for the axes that
    the grid may choose. `ghosts` widens each block, and `periodic` joins the two ends of an axis;
    each is for all axes or for each. A block is linked to all that it touches, or with `faces_only`
    to those that share a face.
    """

    __module__ = "gabion"

    def __init__(
        self,
        shape: _values.Counts,
        blocks: int | None = None,
        *,
        divisions: _values.Counts = 0,
        ghosts: _values.Counts = 0,
        periodic: bool | Iterable[bool] = False,
        faces_only: bool = False,
    ) -> None:
        self._shape = tuple(operator.index(own) for own in _values.listed(shape))
        if not 1 <= len(self._shape) <= MAX_AXIS_COUNT:
            raise ValueError(f"a grid has 1 to {MAX_AXIS_COUNT} axes")

        if not all(isinstance(own, (bool, np.bool_)) for own in _values.listed(periodic)):
            raise TypeError(f"periodic={periodic!r}: give True or False, for all axes or for each")

        def spread(value: Any, name: str, missing: Any) -> list[Any]:
            return to_native(_values.for_each_axis(value, len(self._shape), name), missing)

        self._options = {
            "shape": to_native(self._shape, 1),
            "blocks": blocks,
            "divisions": spread(divisions, "divisions", 1),
            "ghosts": spread(ghosts, "ghosts", 0),
            "periodic": spread(periodic, "periodic", False),
            "faces_only": faces_only,
        }
        self._native = _native.Grid(self._options)

    @property
    def shape(self) -> tuple[int, ...]:
        """The cells along each axis."""
        return self._shape

    @property
    def divisions(self) -> tuple[int, ...]:
        """The blocks along each axis."""
        return from_native(self._native.divisions(), len(self._shape))

    @property
    def block_count(self) -> int:
        """The number of blocks."""
        return self._native.block_count()

    def cell(self, id: int) -> Cell:
        """Return where the block with this `id` lies."""
        position, core, bounds = self._native.cell(id)
        axis_count = len(self._shape)
        return Cell(
            id,
            from_native(position, axis_count),
            from_native([slice(*ends) for ends in core], axis_count),
            from_native([slice(*ends) for ends in bounds], axis_count),
        )

    def __getstate__(self) -> tuple[tuple[int, ...], dict[str, Any]]:
        return self._shape, self._options

    def __setstate__(self, state: tuple[tuple[int, ...], dict[str, Any]]) -> None:
        self._shape, self._options = state
        self._native = _native.Grid(self._options)

    def __repr__(self) -> str:
        return f"<gabion.Grid of {self.shape} in {self.divisions} blocks>"
