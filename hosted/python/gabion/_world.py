"""Worlds of ranks: this process alone, an MPI job, or threads."""

from __future__ import annotations

import atexit
import contextlib
import functools
import operator
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from gabion import _native, _threads
from gabion._errors import RankError

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


class _Ranks:
    """The native world of several ranks. `join` makes another once all have seen it end."""

    def __init__(self, native: _native.World, join: Callable[[], _native.World] | None) -> None:
        self.native = native
        self.has_ended = False
        self._join = join

    def standing(self) -> _native.World:
        if self.has_ended and self._join is not None:
            # The error that ended it has been raised already.
            with contextlib.suppress(RuntimeError):
                self.native.close()
            self.native = self._join()
            self.has_ended = False
        return self.native


# The worlds that MPI has given this process. Closing one waits for its other ranks, so that is not
# left to the garbage collector.
_joined: list[_Ranks] = []
# It is empty until the launcher has been asked.
_launch: list[_Ranks | None] = []
_process_id = os.getpid()


def _join(join: Callable[[], _native.World]) -> _Ranks | None:
    """Join a world. If that has one rank, there is nothing to keep."""
    native = join()
    if native.rank_count == 1:
        return None
    _joined.append(_Ranks(native, join))
    return _joined[-1]


def _launched() -> _Ranks | None:
    """Return the ranks of the launcher. The first call joins them."""
    if not _launch:
        _launch.append(_join(_native.World.from_env))
    return _launch[0]


def _is_child() -> bool:
    """Say whether another Python process has started this one, which is then no rank."""
    multiprocessing = sys.modules.get("multiprocessing")
    has_parent = multiprocessing is not None and multiprocessing.parent_process() is not None
    return has_parent or os.getpid() != _process_id


@atexit.register
def _close_all() -> None:
    uncaught = getattr(sys, "last_value", None)
    for ranks in reversed(_joined):
        # A world that has failed, or that a fork has inherited, has nothing left to say.
        with contextlib.suppress(RuntimeError):
            if uncaught is None:
                ranks.native.close()
            else:
                # Exiting without finalizing MPI makes the launcher end the other ranks.
                ranks.native.abort(repr(uncaught))
                ranks.native.leak()


class World:
    """The ranks of one job, as one of them sees it.

    `World()` is the MPI job that started this process, or else this process alone. `comm` is an
    mpi4py communicator to use in its place. Both need a build with MPI if there are several ranks.

    A call that is *collective* must be made by every rank, in the same order, and by one thread of
    a rank at a time. If a rank fails in one, the others get a `RankError`. The `Blocks` and `File`
    objects of the world are then lost, but the world itself serves the next call.
    """

    __module__ = "gabion"

    def __init__(self, comm: Any = None) -> None:
        self._ranks: _Ranks | None = None
        if comm is None:
            if not _is_child():
                self._ranks = _launched()
        elif not hasattr(comm, "Get_size"):
            raise TypeError(f"{comm!r} is no mpi4py communicator")
        elif comm.Get_size() > 1:
            self._ranks = _join(lambda: _native.World.adopt(comm.py2f()))

    @classmethod
    def _of(cls, ranks: _Ranks | None) -> Self:
        world = cls.__new__(cls)
        world._ranks = ranks
        return world

    @classmethod
    def local(cls) -> Self:
        """Return a world of this process alone, also under `mpirun`."""
        return cls._of(None)

    @classmethod
    def run(cls, work: Callable[[World], T], ranks: int) -> list[T]:
        """Call `work(world)` on this many threads as ranks, and return their results in order.

        It tries a program for several ranks without MPI. The first exception of a rank is raised.
        """
        errors: list[BaseException] = []

        def run_rank(native: _native.World) -> T:
            try:
                return work(cls._of(_Ranks(native, None)))
            except BaseException as error:
                errors.append(error)
                raise

        control, rank = _native.Control(), _threads.callback(cls, run_rank)
        run_all = functools.partial(_native.World.run_threads, rank, ranks, control)
        try:
            return _threads.run_interruptibly(run_all, control, lambda: None)
        except Exception as reported:  # noqa: BLE001
            # A RankError only echoes the failure of another rank.
            causes = (error for error in errors if not isinstance(error, RankError))
            cause = next(causes, reported)
        raise cause

    @property
    def rank(self) -> int:
        """This rank, from 0."""
        return 0 if self._ranks is None else self._ranks.native.rank

    @property
    def rank_count(self) -> int:
        """The number of ranks."""
        return 1 if self._ranks is None else self._ranks.native.rank_count

    def barrier(self) -> None:
        """Wait until every rank has entered. Collective."""
        with self._native() as native:
            native.barrier()

    def broadcast(self, value: T, root: int = 0) -> T:
        """Give every rank a copy of the `value` of rank `root`. Collective."""
        pickled = pickle.dumps(value, protocol=5) if self.rank == root else b""
        with self._native() as native:
            copy: T = pickle.loads(native.broadcast(pickled, root))
        return copy

    def all_gather(self, value: T) -> list[T]:
        """Give every rank a copy of every rank's `value`, in rank order. Collective."""
        with self._native() as native:
            all_pickled = native.all_gather(pickle.dumps(value, protocol=5))
        return [pickle.loads(pickled) for pickled in all_pickled]

    def all_reduce(self, value: T, combine: Callable[[T, T], T] = operator.add) -> T:
        """Give every rank all ranks' values, folded from the left in rank order. Collective."""
        return functools.reduce(combine, self.all_gather(value))

    def abort(self, message: str) -> None:
        """End the world. The current or the next call of each other rank raises `RankError`."""
        if self._ranks is not None:
            self._ranks.native.abort(message)
            self._ranks.has_ended = True

    def close(self) -> None:
        """Wait for all ranks, and free the communicator. Exiting does that too. Collective."""
        if self._ranks is not None and not self._ranks.has_ended:
            self._ranks.has_ended = True
            self._ranks.native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            self.abort(repr(error))

    def __repr__(self) -> str:
        return f"<gabion.World: rank {self.rank} of {self.rank_count}>"

    @contextlib.contextmanager
    def _native(self) -> Iterator[_native.World]:
        """Lend the native world. A single rank gets a new one, which no other call can end."""
        native = _native.World.local() if self._ranks is None else self._ranks.standing()
        with self._watch():
            yield native

    @contextlib.contextmanager
    def _watch(self) -> Iterator[None]:
        """Note if an exception tells this rank that the world has ended."""
        try:
            yield
        except BaseException:
            if self._ranks is not None and self._ranks.native.has_ended():
                self._ranks.has_ended = True
            raise


def or_default(world: Any) -> World:
    """Return the world of a call that got this argument.

    By default that is the MPI job's. Other threads and callbacks have no part in the order of its
    collective calls, so they work alone.
    """
    if isinstance(world, World):
        return world
    if world is not None:
        raise TypeError(f"{world!r} is no World; make one with gabion.World(comm)")
    return World() if _threads.is_main() or not _native.HAS_MPI else World.local()
