"""Block-parallel computing on Python objects."""

import contextlib
import functools
import operator
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from gabion import _native, _pickling, _threads, _values
from gabion._errors import add_note
from gabion._grid import Cell, Grid
from gabion._link import Link, Step
from gabion._world import World, or_default

T = TypeVar("T")


@contextlib.contextmanager
def _naming_block(id: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        add_note(error, f"in block {id}")
        raise


class Blocks:
    """This rank's blocks. Each holds any Python object.

    Functions run on the blocks in `threads` threads, so they gain from more than one only while
    they release the GIL, as NumPy does. Results do not depend on threads, ranks or memory.

    `memory` is this rank's budget for blocks and messages, such as "1GiB", and `resident_blocks`
    limits the blocks in memory. What does not fit is pickled into `spill_dir`, so blocks should
    then share no objects. All ranks of `world` make their `Blocks` in the same order.

    An exception of a function comes back from its call, and the blocks that were still to come
    are skipped. Among several ranks it also ends the world.
    """

    __module__ = "gabion"

    def __init__(
        self,
        world: World | None = None,
        *,
        memory: _values.Size | None = None,
        resident_blocks: int | None = None,
        threads: int | None = None,
        spill_dir: _values.Path | None = None,
    ) -> None:
        self._world = or_default(world)
        self._options = {
            "memory": _values.size(memory),
            "resident_blocks": resident_blocks,
            "threads": threads,
            "spill_dir": _values.optional_path(spill_dir),
        }
        self._can_spill = memory is not None or resident_blocks is not None
        self._axis_count = 0
        self._ids: list[int] = []
        self._master = self._new_master()

    def _new_master(self) -> _native.Blocks:
        with self._world._native() as world:
            return _native.Blocks(world, self._options)

    @contextlib.contextmanager
    def _native(self) -> Iterator[_native.Blocks]:
        if self in _threads.callers():
            raise RuntimeError("a function on a block can reach other blocks only by messages")
        with self._world._watch():
            yield self._master

    @property
    def world(self) -> World:
        """The world."""
        return self._world

    @property
    def ids(self) -> list[int]:
        """The ids of this rank's blocks."""
        return list(self._ids)

    @property
    def spilled_bytes(self) -> int:
        """What this rank has written to the spill folder so far."""
        with self._native() as master:
            return master.spilled_bytes()

    def add_grid(self, grid: Grid, make: Callable[[Cell], Any]) -> None:
        """Make this rank's share of the blocks of `grid`. `make(cell)` returns the object of each.

        Every rank makes the same call, on `Blocks` that are empty.
        """

        def make_block(id: int) -> Any:
            with _naming_block(id):
                return make(grid.cell(id))

        with self._native() as master:
            master.add_grid(grid._native, _threads.callback(self, make_block))
            self._ids = master.ids()
        self._axis_count = len(grid.shape)

    def for_each(self, work: Callable[[Any, Link], T]) -> dict[int, T]:
        """Call `work(block, link)` on each of this rank's blocks, and return the results by id.

        `work` changes a block in place, or by `link.replace`. It waits for no other rank.
        """
        results: dict[int, T] = {}

        def visit(block: Any, link: Link, _: object) -> None:
            results[link.id] = work(block, link)

        with self._native() as master:
            master.for_each(self._visitor(visit))
        return dict(sorted(results.items()))

    def exchange(self) -> None:
        """Deliver all that has been sent, and drop the messages that nobody took. Collective."""
        with self._native() as master:
            master.exchange()

    def all_gather(self, value: Callable[[Any, Link], T]) -> list[T]:
        """Give every rank `value(block, link)` of all ranks' blocks, in order of id. Collective."""
        results: dict[int, T] = {}
        for of_rank in self._world.all_gather(self.for_each(value)):
            results.update(of_rank)
        return [results[id] for id in sorted(results)]

    def all_reduce(
        self, value: Callable[[Any, Link], T], combine: Callable[[T, T], T] = operator.add
    ) -> T:
        """As `all_gather`, but fold the values from the left. Collective."""
        values = self.all_gather(value)
        if not values:
            raise ValueError("there are no blocks to reduce")
        return functools.reduce(combine, values)

    def reduce(
        self, work: Callable[[Any, Link, Step], object], pattern: str = "merge", *, radix: int = 2
    ) -> None:
        """Run a reduction in which groups of `radix` blocks meet, round by round. Collective.

        `pattern` is merge, swap, all_reduce or broadcast. `work(block, link, step)` receives from
        `step.incoming`, and sends to `step.outgoing`. Exchange what was sent before it.
        """

        def visit(block: Any, link: Link, step: tuple[int, list[int], list[int]]) -> None:
            work(block, link, Step(*step))

        with self._native() as master:
            master.reduce(self._visitor(visit), pattern, radix)

    def checkpoint(
        self,
        path: _values.Path,
        state: Any = None,
        *,
        subfiles: int | None = None,
        stripe_size: _values.Size | None = None,
        checksums: bool = False,
    ) -> None:
        """Write all ranks' blocks, links and messages, and rank 0's `state`. Collective.

        The file replaces an older one only once it is whole. With `subfiles`, `stripe_size` or
        `checksums` it is a striped set.
        """
        pickled = pickle.dumps((self._axis_count, state), protocol=5)
        if not self._can_spill:
            # A block that does not pickle must fail here, where that loses nothing.
            self.for_each(lambda block, _: len(_pickling.to_pieces(block)))
        options = {
            "subfiles": subfiles,
            "stripe_size": _values.size(stripe_size),
            "checksums": checksums,
        }
        with self._native() as master:
            master.checkpoint(_values.path(path), pickled, options)

    def restore(self, path: _values.Path) -> Any:
        """Fill empty `Blocks` from a checkpoint of any number of ranks, and return its state.

        Collective. A checkpoint holds pickles, which can run any code, so restore only your own.
        """
        with self._native() as master:
            try:
                pickled = master.restore(_values.path(path))
            except BaseException:
                # A block that could not be unpickled has ended the master.
                if not self._ids and self._world.rank_count == 1:
                    self._master = self._new_master()
                raise
            self._ids = master.ids()
        self._axis_count, state = pickle.loads(pickled)
        return state

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids)

    def __getitem__(self, id: int) -> Any:
        """Return the object of one of this rank's blocks. The next call may spill it."""
        with self._native() as master:
            return master.get(self._own(id))

    def __setitem__(self, id: int, block: Any) -> None:
        with self._native() as master:
            master.set(self._own(id), block)

    def __repr__(self) -> str:
        return f"<gabion.Blocks: {len(self)} on rank {self._world.rank}>"

    def _own(self, id: int) -> int:
        if id not in self._ids:
            raise KeyError(f"block {id} is not on rank {self._world.rank}")
        return id

    def _visitor(self, visit: Callable[[Any, Link, Any], None]) -> Callable[..., Any]:
        """Return the native callback for `visit`. It returns what the block is to hold."""

        def call(block: Any, native: _native.Link, step: Any) -> Any:
            link = Link(native, self._axis_count, block)
            with _naming_block(link.id):
                visit(block, link, step)
            return link._block

        return _threads.callback(self, call)
