"""`Volume`, and the two functions that make one."""

from __future__ import annotations

import functools
import math
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from gabion import _agreement, _arrays, _display, _indexing, _results, _ufuncs, _values
from gabion._arrays import Array, Sliceable
from gabion._call import Call, Resources
from gabion._functions import Halo, Mode, UserFunction
from gabion._graph import ArrayNode, FileNode, Node, StepNode
from gabion._operators import Operators
from gabion._steps import Other, Steps, periodic_axes
from gabion._values import Counts, Lengths, Path, Size

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Out = TypeVar("Out", bound=Sliceable)


def open(
    path: Path,
    *,
    dataset: str | None = None,
    channel: int | str | None = None,
    time: int | None = None,
    crop: str | slice | Sequence[slice] | None = None,
    axes: Iterable[str] | None = None,
    voxel_size: Lengths | None = None,
    apply_scale: bool = False,
    shape: Counts | None = None,
    dtype: DTypeLike | None = None,
) -> Volume:
    """Return the volume in a file, a folder of slices, or a Zarr store at s3:// or https://.

    It reads only the header. The formats are .npy, raw, TIFF, Zarr, HDF5, NIfTI, MRC and NRRD.

    `dataset` names one of several arrays in HDF5 or Zarr. `channel` (a number or a name) and `time`
    take one, and drop that axis. `crop` has slices of the spatial axes. `axes`, such as "tczyx",
    and `voxel_size`, such as "2,0.5,0.5um", state what the file does not. `apply_scale` applies a
    scale that the file states. A raw file needs its `shape` and `dtype`.
    """
    options = {
        "dataset": dataset,
        "channel": _values.text(channel),
        "time": time,
        "crop": _indexing.crop_text(crop),
        "axes": _values.text(axes),
        "voxel_size": _values.text(voxel_size),
        "apply_scale": apply_scale,
        "shape": _values.counts(shape),
        "dtype": None if dtype is None else np.dtype(dtype).str,
    }
    return Volume(FileNode(_values.path(path), options))


def asvolume(
    array: Other, *, axes: Iterable[str] | None = None, voxel_size: Lengths | None = None
) -> Volume:
    """Return the volume of an array of one to five axes. It is not copied.

    A NumPy array of any strides is read where it lies, whenever the volume is computed. Anything
    else with `shape`, `dtype` and slicing, such as an array of zarr, h5py or dask, is read a tile
    at a time. A volume stays as it is, and a path is opened.

    `axes` names the axes, as in "czyx"; steps need that if there are more than three.
    """
    if isinstance(array, Volume):
        if axes is not None or voxel_size is not None:
            raise ValueError("a volume gets its axes and its voxel size when it is made")
        return array
    if isinstance(array, (str, os.PathLike)):
        return open(array, axes=axes, voxel_size=voxel_size)
    is_sliceable = all(hasattr(array, name) for name in ("shape", "dtype", "__getitem__"))
    if isinstance(array, np.ndarray) or not is_sliceable:
        array = _arrays.to_numpy(array)
    return Volume(ArrayNode(array, _values.text(axes), voxel_size))


class Volume(Steps, Operators):
    """An input and a chain of steps. `gabion.open` and `gabion.asvolume` make one.

    Steps, slices, operators and NumPy's ufuncs return new volumes, and compute nothing. `compute`,
    `write`, `stats`, `measure` and `numpy.asarray` do the work, anew each time. Every result is
    exact, and the same for any memory, threads and ranks. Each time point and channel is processed
    by itself.
    """

    __module__ = "gabion"

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node):
            raise TypeError("make a volume with gabion.open() or gabion.asvolume()")
        self._node = node
        self._token: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis, slowest first."""
        return tuple(self._node.description.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of voxels."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of a voxel."""
        return np.dtype(self._node.description.dtype)

    @property
    def nbytes(self) -> int:
        """The bytes that it would take as an array."""
        return self.size * self.dtype.itemsize

    @property
    def axes(self) -> str | None:
        """A letter of "tczyx" for each axis, or None if there are more than three without names."""
        return self._node.description.axes

    @property
    def voxel_size(self) -> tuple[float | None, ...] | None:
        """The size of a voxel along each spatial axis. It is None where, or if, it is not known."""
        sizes = tuple(self._node.description.voxel_size)
        return None if all(size is None for size in sizes) else sizes

    @property
    def unit(self) -> str | None:
        """The unit of the voxel size and the origin, such as "micrometer"."""
        return self._node.description.unit

    @property
    def origin(self) -> tuple[float, ...]:
        """The middle of the first voxel along each spatial axis; in voxels without a voxel size."""
        return tuple(self._node.description.origin)

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of the chunks that its file is stored in, if it has no steps."""
        chunks = self._node.description.chunks
        return None if chunks is None else tuple(chunks)

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The name of each channel. It is empty unless all have one."""
        return tuple(self._node.description.channel_names)

    def map_blocks(
        self,
        func: Callable[..., Any],
        halo: Halo = 0,
        mode: Mode = "reflect",
        dtype: DTypeLike | None = None,
        *,
        others: Sequence[Other] = (),
        **keywords: Any,
    ) -> Self:
        """Apply `func` to NumPy tiles, as dask's `map_overlap` does.

        A tile has the spatial axes of one time point and channel, with `halo` more voxels on each
        side. `func` gets it, the same tile of each of `others`, and any further `keywords`. It
        may change the tiles. It returns an array of their shape, whose halo is dropped. Several
        threads call it at once. For an exact result, it must look no further than the halo.

        `mode` says what lies beyond the edges: one of the modes of `smooth`, a number, or "none"
        for tiles that end there. The result is converted to `dtype`. Without that, `func` is first
        tried on a small tile of ones to learn its type.
        """
        if not isinstance(others, (list, tuple)):
            raise TypeError("others is a list of volumes or arrays")
        if keywords:
            func = functools.partial(func, **keywords)
        nodes = [self._other(other) for other in others]
        descriptions = [node.description for node in (self._node, *nodes)]
        function = UserFunction(func, descriptions, halo, mode, dtype)
        return self._then("function", function=function, others=nodes)

    @overload
    def compute(self, out: None = None, **resources: Unpack[Resources]) -> Array: ...
    @overload
    def compute(self, out: Out, **resources: Unpack[Resources]) -> Out: ...
    def compute(self, out: Any = None, **resources: Unpack[Resources]) -> Any:
        """Compute the voxels, and return them as a NumPy array or in `out`.

        `out` is an array of NumPy, zarr, h5py or the like. After an error it is partly filled.

        All calls that do work take these keywords. None of them changes a result.

        memory: the budget, such as "2GiB", besides the arrays that go in and come out. The
            default is half of the machine's memory.
        threads, blocks: how many to use. The default suits the cores and the budget.
        spill_dir: the folder for what does not fit. The default is the temporary folder.
        offload: the file of an offload service that is to read and write the files.
        world: the ranks that share the work. The default is the MPI job, if there is one.
        progress: whether to draw a bar. The default is yes in a terminal or a notebook.
        """
        return _results.compute(self._node, out, Call(resources))

    def write(
        self,
        path: Path,
        *,
        chunks: Counts | None = None,
        shards: Counts | str | None = None,
        compressor: str | None = None,
        zarr_version: int | None = None,
        levels: int | str | None = None,
        preview: Path | None = None,
        resume: bool = False,
        sync: bool = False,
        subfiles: int | None = None,
        stripe_size: Size | None = None,
        checksums: bool = False,
        dry_run: bool = False,
        **resources: Unpack[Resources],
    ) -> dict[str, Any]:
        """Compute the volume into `path`, which appears whole or not at all.

        The name gives the format: .npy, .raw, .tif, .ome.tif, .h5, .nii[.gz], .mrc, .zarr,
        .ome.zarr, FOLDER/ for slices, or IMAGE.ome.zarr/labels/NAME. The options are the command's:

        chunks, shards: for all spatial axes or for each. `shards` may be "none".
        compressor: zstd, gzip, blosc, lzw or none, perhaps with a level as in "zstd:5".
        zarr_version: 3 or 2.
        levels: the levels of an OME-Zarr pyramid, or "auto".
        preview: a PNG file for the three slices through the middle.
        resume: keep finished work, and go on from it when the same chain is written again.
        sync: flush the output to the medium.
        subfiles, stripe_size: write a striped set.
        checksums: write a striped set with checksums, which each read checks.
        dry_run: return the passes, the peak memory and the scratch room, and do nothing.

        The other keywords are those of `compute`. It returns the command's report: `run`, the
        `findings` of each step, and the `count`, `foreground` and `largest` of the last labels.
        """
        if resume and any(_is_users(node) for node in self._node.ancestors()):
            raise ValueError("resume cannot tell whether the function of map_blocks has changed")
        options = {
            "chunks": _values.counts(chunks),
            "shards": _shard_shape(shards),
            "compressor": compressor,
            "zarr_version": zarr_version,
            "levels": _values.text(levels),
            "preview": _values.optional_path(preview),
            "resume": resume,
            "sync": sync,
            "subfiles": subfiles,
            "stripe_size": _values.size(stripe_size),
            "checksums": checksums,
            "dry_run": dry_run,
        }
        call, target = Call(resources), _values.path(path)
        _results.check_path(self._node, target)
        _agreement.require_same(call.world, self._node, target, options)
        chain = self._node.chain(call)
        return call.run(lambda runner: runner.write(chain, target, options))

    def stats(
        self,
        *,
        bins: int = 64,
        quantiles: float | Iterable[float] = (0.05, 0.5, 0.95),
        **resources: Unpack[Resources],
    ) -> dict[str, Any]:
        """Return exact figures of all voxels, with the keys of the command's JSON.

        Those are `count`, `nan_count`, `min`, `max`, `sum`, `mean`, `std`, `histogram` (`counts`
        and `edges`) and `quantiles` (`q` and `values`). NaN is left out. A series also has
        `frames`. The other keywords are those of `compute`.
        """
        call, options = Call(resources), {"bins": bins, "quantiles": _values.listed(quantiles)}
        _agreement.require_same(call.world, self._node, options)
        chain = self._node.chain(call)
        return call.run(lambda runner: runner.stats(chain, options), self._node.is_tiny)

    def measure(
        self,
        intensity: Other | None = None,
        *,
        periodic: bool | Counts = False,
        table: Path | None = None,
        **resources: Unpack[Resources],
    ) -> dict[str, Array]:
        """Return the size, place and shape of each label, as `regionprops_table` does.

        The result is a dict of columns, as `pandas.DataFrame` takes it. Lengths are in the unit of
        the voxel size. With `intensity`, that volume's values are measured in each object too.
        `periodic` is as for `label`. `table` is a CSV file that also gets the table. The other
        keywords are those of `compute`.
        """
        node = self._node.then(
            "measure",
            intensity=self._optional(intensity),
            periodic=periodic_axes(periodic),
            table=_values.optional_path(table),
        )
        call = Call(resources)
        _agreement.require_same(call.world, node)
        chain = node.chain(call)
        return call.run(lambda runner: runner.measure(chain), node.is_tiny and table is None)

    def __getitem__(self, key: Any) -> Any:
        """Take a part by integers, slices and `...`. Only what it needs will be computed.

        A part without voxels, or without an axis in space, is no volume. It is computed at once.
        """
        picks = _indexing.resolve(key, self.shape)
        shape = tuple(len(pick) for pick in picks if isinstance(pick, range))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        in_space = _arrays.spatial_axes(self._node.description)
        if any(isinstance(picks[axis], range) for axis in in_space):
            return self._then("select", picks=_indexing.native_picks(picks))
        box = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in picks]
        voxels = self._then("select", picks=_indexing.native_picks(box)).compute()
        return voxels.reshape(shape)[()]

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        """Change the type as NumPy does, which cuts off and wraps around. `cast` does neither.

        `copy` has no effect, because a volume never changes.
        """
        return self._then("function", function=_ufuncs.Conversion(dtype, self.dtype))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a volume has no array until it is computed into a new one")
        voxels = self.compute()
        return voxels if dtype is None else voxels.astype(dtype, copy=False)

    def _ufunc(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if any(isinstance(out, Volume) for out in keywords.get("out", ())):
            raise TypeError("a volume cannot be changed; assign the result to a name")
        is_elementwise = method == "__call__" and ufunc.nout == 1 and ufunc.signature is None
        if is_elementwise and keywords.keys() <= {"dtype", "casting"}:
            arguments = [own._node if isinstance(own, Volume) else own for own in operands]
            return type(self)(_ufuncs.apply(ufunc, arguments, keywords))
        if isinstance(keywords.get("where"), Volume):
            keywords["where"] = keywords["where"].compute()
        arrays = [own.compute() if isinstance(own, Volume) else own for own in operands]
        return getattr(ufunc, method)(*arrays, **keywords)

    def __dask_tokenize__(self) -> str:
        # dask would hash all voxels of an array, and could not see that a file has changed.
        if self._token is None:
            self._token = uuid.uuid4().hex
        return self._token

    def __repr__(self) -> str:
        steps = " ! ".join(_display.steps(self._node))
        return f"<gabion.Volume {_display.summary(self._node)}: {steps}>"

    def _repr_html_(self) -> str:
        return _display.to_html(self._node)

    def _then(self, name: str, **options: Any) -> Self:
        return type(self)(self._node.then(name, **options))

    def _other(self, other: Other) -> Node:
        """Return the node of another input. An array of this volume's shape takes its axes."""
        is_like = not isinstance(other, Volume) and tuple(getattr(other, "shape", ())) == self.shape
        return asvolume(other, axes=self.axes if is_like else None)._node


def _shard_shape(shards: Counts | str | None) -> list[int] | None:
    if not isinstance(shards, str):
        return _values.counts(shards)
    if shards != "none":
        raise ValueError(f"shards={shards!r} is neither a shape nor none")
    return []


def _is_users(node: Node) -> bool:
    return isinstance(node, StepNode) and isinstance(node.options.get("function"), UserFunction)
