"""Python's operators on volumes. Each is NumPy's ufunc, which `Volume` makes a lazy step."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

V = TypeVar("V")


def _unary(ufunc: np.ufunc) -> Callable[[V], V]:
    def apply(volume: V) -> V:
        result: V = ufunc(volume)
        return result

    return apply


def _binary(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[[V, Any], V]:
    def apply(volume: Any, other: Any) -> Any:
        if not isinstance(other, (int, float, list, tuple)) and not hasattr(other, "dtype"):
            return NotImplemented
        operands = (other, volume) if is_reflected else (volume, other)
        # NumPy could give the turn to the other array, and compute the whole volume for it.
        return volume._ufunc(ufunc, "__call__", *operands)

    return apply


class _OnlyOnType:
    """`__array_ufunc__`, which NumPy looks up on the type.

    dask looks for it on the object. If it were there, dask would keep the slices of a volume as its
    chunks, and not turn them into arrays.
    """

    def __get__(self, volume: object, volume_type: Any) -> Any:
        if volume is not None:
            raise AttributeError("__array_ufunc__")
        return volume_type._ufunc


class Operators:
    """The part of `Volume` that has its comparisons and its arithmetic."""

    __array_ufunc__: Any = _OnlyOnType()

    __lt__ = _binary(np.less)
    __le__ = _binary(np.less_equal)
    __gt__ = _binary(np.greater)
    __ge__ = _binary(np.greater_equal)
    __eq__ = _binary(np.equal)  # type: ignore[assignment]
    __ne__ = _binary(np.not_equal)  # type: ignore[assignment]

    __add__ = _binary(np.add)
    __sub__ = _binary(np.subtract)
    __mul__ = _binary(np.multiply)
    __truediv__ = _binary(np.true_divide)
    __floordiv__ = _binary(np.floor_divide)
    __mod__ = _binary(np.remainder)
    __pow__ = _binary(np.power)
    __and__ = _binary(np.bitwise_and)
    __or__ = _binary(np.bitwise_or)
    __xor__ = _binary(np.bitwise_xor)
    __lshift__ = _binary(np.left_shift)
    __rshift__ = _binary(np.right_shift)

    __radd__ = _binary(np.add, is_reflected=True)
    __rsub__ = _binary(np.subtract, is_reflected=True)
    __rmul__ = _binary(np.multiply, is_reflected=True)
    __rtruediv__ = _binary(np.true_divide, is_reflected=True)
    __rfloordiv__ = _binary(np.floor_divide, is_reflected=True)
    __rmod__ = _binary(np.remainder, is_reflected=True)
    __rpow__ = _binary(np.power, is_reflected=True)
    __rand__ = _binary(np.bitwise_and, is_reflected=True)
    __ror__ = _binary(np.bitwise_or, is_reflected=True)
    __rxor__ = _binary(np.bitwise_xor, is_reflected=True)
    __rlshift__ = _binary(np.left_shift, is_reflected=True)
    __rrshift__ = _binary(np.right_shift, is_reflected=True)

    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)

    def _ufunc(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise ValueError("a volume is neither true nor false; combine masks with &, | and ~")
