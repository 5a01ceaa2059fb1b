"""What a function on a block can do besides changing it: see its neighbours, send and receive."""

import operator
import pickle
from dataclasses import dataclass
from typing import Any

from gabion import _native
from gabion._grid import from_native, to_native


@dataclass(frozen=True)
class Neighbor:
    """The block `id` at the far end of an edge.

    Along each axis, `direction` is -1, 0 or 1 for the side that it lies on, and `wrap` for the end
    of a periodic axis that the edge crosses.
    """

    __module__ = "gabion"

    id: int
    direction: tuple[int, ...]
    wrap: tuple[int, ...]


@dataclass(frozen=True)
class Step:
    """A block's part in one `round` of a reduction: whom it receives from, and whom it sends to."""

    __module__ = "gabion"

    round: int
    incoming: list[int]
    outgoing: list[int]


class Link:
    """One block's view of the others. It serves only during the call that gets it."""

    __module__ = "gabion"

    def __init__(self, native: _native.Link, axis_count: int, block: Any) -> None:
        self._native = native
        self._axis_count = axis_count
        self._block = block

    @property
    def id(self) -> int:
        """The block's id among those of all ranks."""
        return self._native.id

    @property
    def neighbors(self) -> list[Neighbor]:
        """The blocks that it is linked to. On a short periodic axis one can come twice."""
        return [self._neighbor(*edge) for edge in self._native.neighbors()]

    def send(self, to: Neighbor | int, value: Any) -> None:
        """Send a copy of an array, or of anything that pickles, to a neighbour or to any id.

        It arrives with the next exchange.
        """
        if not isinstance(to, Neighbor):
            to = Neighbor(operator.index(to), (), ())
        if to.id < 0:
            raise ValueError(f"there is no block {to.id}")
        edge = (to.id, to_native(to.direction, 0), to_native(to.wrap, 0))
        self._native.send(edge, pickle.dumps(value, protocol=5))

    def receive(self) -> list[tuple[Neighbor, Any]]:
        """Take the senders and the values that the last exchange delivered.

        They come in order of sender, and then of sending. A second call finds none.
        """
        messages = self._native.receive()
        return [(self._neighbor(*edge), pickle.loads(pickled)) for edge, pickled in messages]

    def replace(self, block: Any) -> None:
        """Have the block hold another object from now on."""
        self._block = block

    def _neighbor(self, id: int, direction: list[int], wrap: list[int]) -> Neighbor:
        return Neighbor(
            id, from_native(direction, self._axis_count), from_native(wrap, self._axis_count)
        )
