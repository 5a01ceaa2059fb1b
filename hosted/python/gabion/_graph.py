"""A volume as a graph of inputs and steps.

The graph is plain Python, so it can be pickled and collected. Each call builds the native chain
from it anew. A node is described when it is made, so a wrong option fails at its own line.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from gabion import _arrays, _native, _threads, _values
from gabion._call import Call
from gabion._functions import TileFunction
from gabion._world import World

# It is the native library's limit too.
_MAX_DEPTH = 1000
_MAX_TINY_LEN = 8 << 10


def _local_call() -> Call:
    return Call({"world": World.local(), "progress": False})


class Node:
    """A volume that knows its `description`, and the `inputs` that it is made of."""

    description: _native.Description
    inputs: tuple[Node, ...] = ()
    # The steps on the longest way from an input.
    depth = 0
    # Whether it is made of so few voxels, in memory, that a thread would cost more than they do.
    is_tiny = False

    def link(self, call: Call, chains: dict[Node, _native.Chain]) -> _native.Chain:
        """Return its native chain, given those of its inputs."""
        raise NotImplementedError

    def ancestors(self) -> list[Node]:
        """Return all nodes that it draws on, each after its own inputs, and then itself."""
        found: dict[Node, None] = {self: None}
        waiting: list[Node] = [self]
        while waiting:
            new = [node for node in waiting.pop().inputs if node not in found]
            found.update(dict.fromkeys(new))
            waiting.extend(new)
        return sorted(found, key=lambda node: node.depth)

    def chain(self, call: Call) -> _native.Chain:
        """Return its native chain."""
        chains: dict[Node, _native.Chain] = {}
        for node in self.ancestors():
            chains[node] = node.link(call, chains)
        return chains[self]

    def then(self, name: str, **options: Any) -> StepNode:
        """Return the node of a step on this one."""
        return StepNode(self, name, options)


class FileNode(Node):
    """A file, a folder or an address."""

    def __init__(self, path: str, options: dict[str, Any]) -> None:
        self.path = path
        self.options = options
        chain = _native.Chain.open(path, options)
        self.description = _local_call().run(lambda runner: runner.describe(chain))

    def link(self, call: Call, chains: dict[Node, _native.Chain]) -> _native.Chain:
        return _native.Chain.open(self.path, self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileNode, (self.path, self.options)

    def __str__(self) -> str:
        return f"open({self.path.removeprefix(os.getcwd() + '/')!r})"


class ArrayNode(Node):
    """An array of NumPy or of another library."""

    def __init__(self, array: Any, axes: str | None, voxel_size: _values.Lengths | None) -> None:
        self.array = array
        self.options = {
            "shape": list(array.shape),
            "dtype": _arrays.voxel_dtype(array.dtype).name,
            "axes": axes,
            "voxel_size": _values.text(voxel_size),
        }
        self.description = _native.Description(self.options)
        self.is_tiny = isinstance(array, np.ndarray) and array.size <= _MAX_TINY_LEN

    def link(self, call: Call, chains: dict[Node, _native.Chain]) -> _native.Chain:
        if tuple(self.array.shape) != tuple(self.description.shape):
            raise ValueError("the array has changed its shape since the volume was made")
        return _arrays.source(self.array, self.description, call)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayNode, (self.array, self.options["axes"], self.options["voxel_size"])

    def __str__(self) -> str:
        return f"asvolume({type(self.array).__name__})"


class StepNode(Node):
    """A step on the node `main`. Its `options` may hold other nodes, also in a list `others`."""

    def __init__(self, main: Node, name: str, options: dict[str, Any]) -> None:
        self.name = name
        self.options = options
        named = [value for value in options.values() if isinstance(value, Node)]
        self.inputs = (main, *named, *options.get("others", ()))
        self.depth = 1 + max(node.depth for node in self.inputs)
        if self.depth > _MAX_DEPTH:
            raise ValueError(f"a chain has at most {_MAX_DEPTH} steps; write a result in between")
        self.description = self._describe()
        self.is_tiny = all(node.is_tiny for node in self.inputs)

    def _describe(self) -> _native.Description:
        call = _local_call()
        grids = {(tuple(node.description.shape), node.description.axes) for node in self.inputs}
        if len(grids) == 1:
            stand_ins = {node: _native.Chain.stand_in(node.description) for node in self.inputs}
            chain = self.link(call, stand_ins)
        else:
            # Another input may take its crop, its channel or its axes from the file of the first.
            chain = self.chain(call)
        return _native.Runner(_native.World.local(), _native.Control(), {}).describe(chain)

    def link(self, call: Call, chains: dict[Node, _native.Chain]) -> _native.Chain:
        options = dict(self.options)
        for name, value in self.options.items():
            if isinstance(value, Node):
                options[name] = chains[value]
            elif isinstance(value, TileFunction):
                options.update(value.options())
                options[name] = _threads.callback(call, value)
        options["others"] = [chains[node] for node in self.options.get("others", ())]
        return chains[self.inputs[0]].then(self.name, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return StepNode, (self.inputs[0], self.name, self.options)

    def __str__(self) -> str:
        if self.name == "function":
            return str(self.options["function"])
        if self.name == "select":
            return "[" + ", ".join(_show_pick(pick) for pick in self.options["picks"]) + "]"
        shown = (
            f"{name}={'...' if isinstance(value, Node) else _show_option(value)}"
            for name, value in self.options.items()
            if value is not None and value is not False
        )
        return f"{self.name}({', '.join(shown)})"


def _show_pick(pick: int | tuple[int, int, int]) -> str:
    if isinstance(pick, int):
        return str(pick)
    start, end, step = pick
    return f"{start}:{end}" if step == 1 else f"{start}:{end}:{step}"


def _show_option(value: Any) -> str:
    return ",".join(str(item) for item in _values.listed(value))
