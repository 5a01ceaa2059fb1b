"""Makes sure that ranks which share a call have the same volume.

Each rank computes a part of its own volume, and the parts are put together. Parts of different
volumes would give a wrong result without any error.
"""

import hashlib
import zlib
from typing import Any

import numpy as np

from gabion import _arrays
from gabion._functions import TileFunction
from gabion._graph import ArrayNode, FileNode, Node, StepNode
from gabion._world import World

_PIECE_LEN = 1 << 20


def require_same(world: World, node: Node, *arguments: object) -> None:
    """Fail on all ranks unless they have the same `node` and `arguments`. Collective."""
    if world.rank_count == 1:
        return
    places = {own: place for place, own in enumerate(node.ancestors())}
    nodes = [(_identity(own), [places[other] for other in own.inputs]) for own in places]
    digest = hashlib.sha256(repr((nodes, arguments)).encode()).digest()
    if len(set(world.all_gather(digest))) > 1:
        raise ValueError(
            "the ranks share this call, but have different volumes or arguments; "
            "for work of a rank's own, pass world=gabion.World.local()"
        )


def _identity(node: Node) -> object:
    if isinstance(node, FileNode):
        return node.path, node.options
    if isinstance(node, ArrayNode):
        return node.options, _contents(node.array)
    assert isinstance(node, StepNode)
    function = node.options.get("function")
    return str(node), function.options() if isinstance(function, TileFunction) else None


def _contents(array: Any) -> object:
    """Return the checksum of a NumPy array, or the file of another, if that is known."""
    if not isinstance(array, np.ndarray):
        place = _arrays.location(array)
        return place if place is not None and place.startswith("/") else None
    return _checksum(array)


def _checksum(array: _arrays.Array) -> int:
    checksum = 0
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for piece in np.nditer(array, flags, buffersize=_PIECE_LEN, order="C"):
        checksum = zlib.crc32(np.ascontiguousarray(piece).data, checksum)
    return checksum
