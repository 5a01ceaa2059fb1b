"""Measures the object of a block, and takes it apart for a spill or a checkpoint.

The pieces are arrays of bytes: a pickle, and then the buffers that it leaves out. The native module
calls these functions.
"""

import gc
import pickle
import sys
import types
from typing import Any

import numpy as np

from gabion._arrays import Array

# Pickles refer to these by name, so spilling a block does not free them.
_SHARED: tuple[type, ...] = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)


def memory_bytes(block: Any) -> int:
    """Return the memory of `block`, and of all that it refers to."""
    total, seen, waiting = 0, set(), [block]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, _SHARED):
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            # Of a view, only its own part is spilled.
            total += value.nbytes
            if value.dtype == object:
                waiting.extend(value.flat)
        else:
            total += sys.getsizeof(value)
            waiting.extend(gc.get_referents(value))
    return total


def to_pieces(block: Any) -> list[Array]:
    """Take `block` apart. Its arrays are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(block, protocol=5, buffer_callback=buffers.append)
    pieces = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    return [np.frombuffer(piece, np.uint8) for piece in pieces]


def empty_pieces(lens: list[int]) -> list[Array]:
    """Return the memory that pieces of these lengths are read into."""
    return [np.empty(own, np.uint8) for own in lens]


def from_pieces(pieces: list[Array]) -> Any:
    """Put a block together again. Its arrays lie in the pieces."""
    return pickle.loads(pieces[0].data, buffers=pieces[1:])
