"""Exact, block-parallel analysis of volumes larger than memory, on threads or MPI.

A `Volume` is an input and a chain of steps. Nothing is computed until it is needed:

    scan = gabion.open("scan.ome.zarr")
    grains = scan.median(size=3).threshold(above="otsu").separate(height=1)
    grains.write("grains.ome.zarr", memory="2GiB")

`World`, `Blocks`, `Grid` and `File` are the runtime below that, for programs of your own.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gabion._errors import FileError, RankError
from gabion._native import HAS_MPI, VERSION

__version__: str = VERSION
__all__ = [
    "HAS_MPI",
    "Blocks",
    "Cell",
    "File",
    "FileError",
    "Grid",
    "Link",
    "Neighbor",
    "RankError",
    "Step",
    "Volume",
    "World",
    "asvolume",
    "open",
]

if TYPE_CHECKING:
    from gabion._blocks import Blocks
    from gabion._file import File
    from gabion._grid import Cell, Grid
    from gabion._link import Link, Neighbor, Step
    from gabion._volume import Volume, asvolume, open
    from gabion._world import World
else:
    # These load on first use, so that the `gabion` command does not pay for NumPy.
    _MODULES = {
        "Blocks": "_blocks",
        "Cell": "_grid",
        "File": "_file",
        "Grid": "_grid",
        "Link": "_link",
        "Neighbor": "_link",
        "Step": "_link",
        "Volume": "_volume",
        "World": "_world",
        "asvolume": "_volume",
        "open": "_volume",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'gabion' has no attribute {name!r}")
        value = getattr(import_module(f"gabion.{_MODULES[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
