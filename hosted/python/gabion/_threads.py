"""How the package's calls and the user's functions meet threads.

Python runs signal handlers only in its main thread, and only between its own instructions. So a
call from that thread does its work on a second one, while the main thread waits in Python. There it
sees Ctrl-C and draws the progress bar.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from gabion import _native

T = TypeVar("T")

_TICK_SECONDS = 0.1
# Work that is cancelled usually ends at once. A function of the user's may hold it up for longer
# than this. It is then left to end by itself, and it commits nothing.
_GRACE_SECONDS = 0.5

_callers: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("callers", default=())


def callers() -> tuple[object, ...]:
    """Return the objects whose callbacks the current code runs in, outermost first."""
    return _callers.get()


def is_main() -> bool:
    """Say whether this is the main thread, outside any callback."""
    return threading.current_thread() is threading.main_thread() and not callers()


def callback(caller: object, function: Callable[..., T]) -> Callable[..., T]:
    """Ready `function` for workers. It sees this thread's context, such as `numpy.errstate`."""
    context = contextvars.copy_context()
    context.run(_callers.set, (*callers(), caller))

    def call(*arguments: Any) -> T:
        return context.copy().run(function, *arguments)

    return call


def run_interruptibly(
    work: Callable[[], T], control: _native.Control, tick: Callable[[], None]
) -> T:
    """Return the result of `work`, and call `tick` now and then. An exception cancels it."""
    outcome: Future[T] = Future()
    is_running = threading.Lock()
    is_running.acquire()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001
            outcome.set_exception(error)
        finally:
            is_running.release()

    try:
        threading.Thread(target=run, name="gabion-call").start()
        while not is_running.acquire(timeout=_TICK_SECONDS):
            tick()
    except BaseException:
        control.cancel()
        is_running.acquire(timeout=_GRACE_SECONDS)
        raise
    return outcome.result()
