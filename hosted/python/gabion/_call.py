"""One call that does work on a volume, with the resources that it may use."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, TypedDict, TypeVar

from gabion import _native, _threads, _values
from gabion._errors import reword
from gabion._progress import ProgressBar
from gabion._world import World, or_default

T = TypeVar("T")


class Resources(TypedDict, total=False):
    """The keywords of all calls that do work. `Volume.compute` explains them."""

    memory: _values.Size | None
    threads: int | None
    blocks: int | None
    spill_dir: _values.Path | None
    offload: _values.Path | None
    world: World | None
    progress: bool | None


class Call:
    """It serves once. After `max_seconds` it raises `TimeoutError`."""

    def __init__(self, resources: Resources, max_seconds: float = float("inf")) -> None:
        for name in resources.keys() - Resources.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        self.memory_bytes = _values.size(resources.get("memory"))
        self.world = or_default(resources.get("world"))
        # It is held around each use of an array that threads may not share.
        self.array_lock = threading.Lock()
        self._options: dict[str, Any] = {
            "memory": self.memory_bytes,
            "threads": resources.get("threads"),
            "blocks": resources.get("blocks"),
            "spill_dir": _values.optional_path(resources.get("spill_dir")),
            "offload": _values.optional_path(resources.get("offload")),
        }
        self._control = _native.Control()
        self._bar = ProgressBar(resources.get("progress"))
        self._deadline = time.monotonic() + max_seconds

    def run(self, work: Callable[[_native.Runner], T], is_quick: bool = False) -> T:
        """Return the result of `work`, and pass on its warnings. Quick work needs no watching."""
        with self.world._native() as world:
            runner = _native.Runner(world, self._control, self._options)
            try:
                # MPI may allow no second thread, and its launcher takes care of Ctrl-C.
                if is_quick or world.rank_count > 1 or not _threads.is_main():
                    return work(runner)
                return _threads.run_interruptibly(lambda: work(runner), self._control, self._tick)
            finally:
                self._bar.clear()
                self._warn()

    def _tick(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        self._bar.update(self._control.done())

    def _warn(self) -> None:
        for warning in self._control.take_warnings():
            warnings.warn(reword(warning), stacklevel=_users_stack_level())


def _users_stack_level() -> int:
    """Return how far above its caller the first frame outside the package is."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        level, frame = level + 1, frame.f_back
    return level
