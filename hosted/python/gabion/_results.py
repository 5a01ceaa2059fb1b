"""Takes the voxels of a volume into an array."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gabion import _agreement, _arrays, _threads
from gabion._arrays import Array, Ends
from gabion._call import Call
from gabion._errors import add_note
from gabion._graph import ArrayNode, FileNode, Node
from gabion._world import World

# Deciding whether two arrays overlap can take very long. After this much work, they are taken to.
_MAX_OVERLAP_WORK: Any = 10_000
# The libraries whose arrays several threads may write at once.
_THREAD_SAFE_TO_WRITE = ("zarr",)


def compute(node: Node, out: Any, call: Call) -> Any:
    """Fill `out`, or a new array, with the voxels of `node`, and return it."""
    shape, dtype = tuple(node.description.shape), np.dtype(node.description.dtype)
    if out is None:
        out = np.empty(shape, dtype)
    else:
        _check_out(node, out)
    _agreement.require_same(call.world, node)
    is_numpy = isinstance(out, np.ndarray)
    tile_shape = None
    if not is_numpy:
        # Two threads must not write into one chunk, or one shard.
        unit = getattr(out, "shards", None) or getattr(out, "chunks", None)
        tile_shape = _arrays.tile_shape(out, node.description, call, unit)

    def start(own_shape: Sequence[int], own_dtype: str) -> Any:
        # Labels may turn out to need a narrower type than was announced.
        if tuple(own_shape) != shape or not np.can_cast(own_dtype, dtype):
            raise ValueError("an input has changed its shape or its type since it was opened")
        is_plain = type(out) in (np.ndarray, np.memmap) and out.dtype == own_dtype
        return np.asarray(out) if is_plain else _writer(out, call)

    chain = node.chain(call)
    is_quick = node.is_tiny and is_numpy
    boxes = call.run(lambda runner: runner.compute(chain, start, tile_shape), is_quick)
    if is_numpy and call.world.rank_count > 1:
        _share(out, boxes, call.world)
    return out


def _writer(out: Any, call: Call) -> Callable[[Ends, Array], None]:
    lock = _arrays.lock_for(out, call, _THREAD_SAFE_TO_WRITE)

    def write(ends: Ends, tile: Array) -> None:
        try:
            with lock:
                out[_arrays.slices(ends)] = tile
        except Exception as error:
            add_note(error, f"while writing the tile {_arrays.show_box(ends)} of out")
            raise

    return _threads.callback(call, write)


def _check_out(node: Node, out: Any) -> None:
    shape, dtype = tuple(node.description.shape), np.dtype(node.description.dtype)
    if not all(hasattr(out, name) for name in ("shape", "dtype", "__setitem__")):
        raise TypeError(f"out must be an array, and not {type(out).__name__}; write() takes a path")
    if tuple(out.shape) != shape:
        raise ValueError(f"out has the shape {tuple(out.shape)}, and the volume {shape}")
    if not np.can_cast(dtype, out.dtype):
        raise TypeError(f"out has the type {out.dtype}, which cannot hold {dtype}; add a cast()")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    if any(_overlaps(ancestor, out) for ancestor in node.ancestors()):
        raise ValueError("out overlaps an input, which would change while it is read")


def check_path(node: Node, path: str) -> None:
    """Fail if writing `path` would replace an array that `node` reads. The engine guards files."""
    target = os.path.realpath(path)
    for ancestor in node.ancestors():
        place = _arrays.location(ancestor.array) if isinstance(ancestor, ArrayNode) else None
        if place is not None and f"{place}/".startswith(f"{target}/"):
            raise ValueError(f"the output {path!r} holds an input; choose another name")


def _overlaps(node: Node, out: Any) -> bool:
    place = _arrays.location(out)
    if isinstance(node, FileNode):
        return place is not None and f"{place}/".startswith(f"{os.path.realpath(node.path)}/")
    if not isinstance(node, ArrayNode):
        return False
    if node.array is out or (place is not None and place == _arrays.location(node.array)):
        return True
    if not isinstance(node.array, np.ndarray) or not isinstance(out, np.ndarray):
        return False
    return bool(np.may_share_memory(node.array, out, max_work=_MAX_OVERLAP_WORK))


def _share(out: Array, own_boxes: list[Ends], world: World) -> None:
    """Give every rank the boxes of `out` that the others have computed."""
    for root, boxes in enumerate(world.all_gather(own_boxes)):
        for ends in boxes:
            index = _arrays.slices(ends)
            voxels = world.broadcast(np.asarray(out[index]), root)
            if root != world.rank:
                out[index] = voxels
