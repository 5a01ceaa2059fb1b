"""Plain files and striped sets that all ranks of a world have open."""

from __future__ import annotations

import io
import operator
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from gabion import _native, _values
from gabion._arrays import Array
from gabion._world import World, or_default

if TYPE_CHECKING:
    from typing_extensions import Self

# A long transfer goes in pieces, between which Ctrl-C is seen.
_PIECE_BYTES = 64 << 20


def _position(value: int) -> int:
    if not 0 <= operator.index(value) < 1 << 63:
        raise ValueError(f"{value} is no offset or size in a file")
    return operator.index(value)


def _bytes_of(buffer: Any, may_copy: bool) -> Array:
    view = memoryview(buffer)
    if isinstance(buffer, np.ndarray) and buffer.dtype.hasobject:
        raise TypeError("an array of Python objects has no bytes of its own")
    if not view.c_contiguous:
        if not may_copy:
            raise ValueError("the buffer to read into must be contiguous in C order")
        view = memoryview(view.tobytes())
    return np.frombuffer(view, np.uint8) if view.nbytes > 0 else np.empty(0, np.uint8)


class File:
    """A plain file or a striped set, for reads and writes at offsets. Opening is collective.

    `mode` is "r" to read, "r+" to also write in place, or "w" for a new file, which replaces `path`
    only when it is closed. With `subfiles`, `stripe_size` or `checksums` that is a set, in the
    layout of HDF5's subfiling. Several threads may read and write at once.

    As a context manager it is closed at the end, and a new file is dropped after an exception.
    """

    __module__ = "gabion"

    def __init__(
        self,
        path: _values.Path,
        mode: str = "r",
        *,
        world: World | None = None,
        subfiles: int | None = None,
        stripe_size: _values.Size | None = None,
        checksums: bool = False,
    ) -> None:
        if mode not in ("r", "r+", "w"):
            raise ValueError(f"the mode is r, r+ or w, and not {mode!r}")
        if mode != "w" and (subfiles is not None or stripe_size is not None or checksums):
            raise ValueError("only a new file takes subfiles or a stripe size or checksums")
        self._path, self._mode, self._world = _values.path(path), mode, or_default(world)
        with self._world._native() as native:
            if mode == "w":
                options = {
                    "subfiles": subfiles,
                    "stripe_size": _values.size(stripe_size),
                    "checksums": checksums,
                }
                self._file = _native.File.create(native, self._path, options)
            else:
                self._file = _native.File.open(native, self._path, mode == "r+")

    @property
    def size(self) -> int:
        """The length in bytes."""
        with self._world._watch():
            return self._file.size()

    def read_at(self, offset: int, buffer: Any) -> None:
        """Fill a writable `buffer`, such as an array, from `offset` on. Past the end are zeros."""
        offset, target = _position(offset), _bytes_of(buffer, may_copy=False)
        with self._world._watch():
            for start in range(0, len(target), _PIECE_BYTES):
                self._file.read_at(offset + start, target[start : start + _PIECE_BYTES])

    def write_at(self, offset: int, buffer: Any) -> None:
        """Write the bytes of any `buffer`, in C order, from `offset` on. All ranks see them."""
        self._require_writable()
        offset, source = _position(offset), _bytes_of(buffer, may_copy=True)
        with self._world._watch():
            for start in range(0, len(source), _PIECE_BYTES):
                self._file.write_at(offset + start, source[start : start + _PIECE_BYTES])

    def set_size(self, size: int) -> None:
        """Cut the file, or extend it with zeros."""
        self._require_writable()
        with self._world._watch():
            self._file.set_size(_position(size))

    def sync(self) -> None:
        """Put what has been written on the medium."""
        with self._world._watch():
            self._file.sync()

    def close(self, *, sync: bool = False) -> None:
        """Close it, and give a new file its name; with `sync`, on the medium. Collective."""
        with self._world._watch():
            self._file.close(sync)

    def discard(self) -> None:
        """Close it, and drop a new file. Collective."""
        with self._world._watch():
            self._file.discard()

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
            return
        # The other ranks may have no exception, and would wait for this one in their `close`.
        self._world.abort(repr(error))
        self._file.abandon()

    def __repr__(self) -> str:
        return f"<gabion.File {self._path!r}, mode {self._mode!r}>"

    def _require_writable(self) -> None:
        if self._mode == "r":
            raise io.UnsupportedOperation("the file is open only for reading")
