"""Arguments as people pass them, in the forms that the native module takes."""

import math
import numbers
import operator
import os
from collections.abc import Iterable
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias

from gabion import _native

Path: TypeAlias = str | os.PathLike[str]
# Bytes, or text such as "256MiB".
Size: TypeAlias = int | float | str
# One for all axes, or one for each.
Counts: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
# The same for lengths. Text can have a unit, as in "2,0.5,0.5um".
Lengths: TypeAlias = SupportsFloat | str | Iterable[SupportsFloat | str]


def size(value: Size | None) -> int | None:
    """Return the bytes of a size."""
    if isinstance(value, str):
        return _native.parse_size(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"a size cannot be {value}")
        return int(value)
    return value


def listed(value: Any) -> list[Any]:
    """Return the items of `value`, or `value` itself as the only item."""
    is_single = isinstance(value, str) or getattr(value, "ndim", None) == 0
    return list(value) if isinstance(value, Iterable) and not is_single else [value]


def counts(value: Counts | None) -> list[int] | None:
    """Return one integer or several as a list."""
    return None if value is None else listed(value)


def for_each_axis(value: Any, axis_count: int, name: str) -> list[Any]:
    """Return one value for each axis, from one for all or one for each."""
    values = listed(value)
    if len(values) not in (1, axis_count):
        raise ValueError(f"{name} has {len(values)} values for {axis_count} axes")
    return values * axis_count if len(values) == 1 else values


def text(value: Any) -> str | None:
    """Return a number, a name or a list of those as the command would take it."""
    if value is None:
        return None
    if getattr(value, "ndim", 0) > 1:
        raise TypeError(f"a number or a text is needed, and not {type(value).__name__}")
    return ",".join(_item_text(item) for item in listed(value))


def _item_text(item: Any) -> str:
    if isinstance(item, str):
        return item
    if isinstance(item, numbers.Integral):
        return str(operator.index(item))
    return repr(float(item))


def path(value: Path) -> str:
    """Return a path that still means the same after the working folder has changed."""
    name = os.fsdecode(value)
    if "://" in name:
        return name
    name = os.path.expanduser(name)
    # Unlike `abspath`, this keeps the last slash, which asks for a folder of slices.
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def optional_path(value: Path | None) -> str | None:
    """As `path`, but let None pass."""
    return None if value is None else path(value)
