"""NumPy's basic indices, as far as volumes have them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np


def resolve(key: Any, shape: Sequence[int]) -> list[int | range]:
    """Return the place or the places that `key` takes along each axis."""
    items = list(key) if isinstance(key, tuple) else [key]
    gaps = [index for index, item in enumerate(items) if item is Ellipsis]
    if len(gaps) > 1:
        raise IndexError("an index can have only one ellipsis")
    given_count = len(items) - len(gaps)
    if given_count > len(shape):
        raise IndexError(f"{given_count} indices are too many for a volume of {len(shape)} axes")
    gap = gaps[0] if gaps else len(items)
    items[gap : gap + 1] = [slice(None)] * (len(shape) - given_count)
    return [_pick(item, axis, whole) for axis, (item, whole) in enumerate(zip(items, shape))]


def _pick(item: Any, axis: int, whole: int) -> int | range:
    if isinstance(item, slice):
        places = range(*item.indices(whole))
        if places.step < 0:
            raise IndexError("the step of a slice must be positive; flip the array or the result")
        return places
    if isinstance(item, np.ndarray) and item.ndim == 0:
        item = item[()]
    if isinstance(item, bool) or not isinstance(item, (int, np.integer)):
        raise IndexError(
            "a volume takes integers, slices and `...` as indices; "
            "for others use mask(), or index the result of compute()"
        )
    index = operator.index(item)
    if not -whole <= index < whole:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {whole}")
    return index % whole


def native_picks(picks: Sequence[int | range]) -> list[int | tuple[int, int, int]]:
    """Return `picks`, none of which is empty, as the native step takes them."""
    return [pick if isinstance(pick, int) else _ends_and_step(pick) for pick in picks]


def _ends_and_step(places: range) -> tuple[int, int, int]:
    return places[0], places[-1] + 1, places.step if len(places) > 1 else 1


def crop_text(crop: str | slice | Sequence[slice] | None) -> str | None:
    """Return slices as the command's `--crop` takes them."""
    if crop is None or isinstance(crop, str):
        return crop
    parts = [crop] if isinstance(crop, slice) else crop
    if not all(isinstance(part, slice) for part in parts):
        raise TypeError(f"crop={crop!r}: a crop is slices, as in numpy.s_[10:200, :, 64:]")
    numbers = ((part.start, part.stop, part.step) for part in parts)
    return ",".join(":".join("" if own is None else str(own) for own in three) for three in numbers)
