"""The steps of a volume, each with the name and the options of its command."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gabion._arrays import Sliceable
from gabion._graph import Node
from gabion._values import Counts, Lengths, Path, counts, listed, optional_path, text

if TYPE_CHECKING:
    from typing_extensions import Self

# What a step reads besides its input: a volume, an array or a path.
Other: TypeAlias = Sliceable | ArrayLike | Path


def periodic_axes(periodic: bool | Counts) -> bool | list[int]:
    """Return whether all axes are periodic, or else which are."""
    if isinstance(periodic, (bool, np.bool_)):
        return bool(periodic)
    axes = listed(periodic)
    if any(isinstance(axis, (bool, np.bool_)) for axis in axes):
        return [axis for axis, is_periodic in enumerate(axes) if is_periodic]
    if any(operator.index(axis) < 0 for axis in axes):
        raise ValueError(f"periodic={periodic!r}: the spatial axes count from 0")
    return axes


class Steps:
    """The part of `Volume` that adds steps. Each returns a new volume, and computes nothing."""

    def _then(self, name: str, **options: Any) -> Self:
        raise NotImplementedError

    def _other(self, other: Other) -> Node:
        raise NotImplementedError

    def _optional(self, other: Other | None) -> Node | None:
        return None if other is None else self._other(other)

    def smooth(self, sigma: Lengths, *, truncate: float = 4.0, mode: str = "reflect") -> Self:
        """Smooth with a Gaussian, as `scipy.ndimage.gaussian_filter` does.

        `sigma` is for all spatial axes or for each: in voxels, or with a unit as in "1.5um". The
        Gaussian is cut at `truncate` times that. `mode` says what lies beyond the edges: reflect,
        nearest, mirror, wrap or constant (zero). The result is float32, or float64 for float64.
        """
        return self._then("smooth", sigma=text(sigma), truncate=truncate, mode=mode)

    def gradient(self, sigma: Lengths, *, truncate: float = 4.0, mode: str = "reflect") -> Self:
        """Find edges, as `gaussian_gradient_magnitude` does. The options are those of `smooth`."""
        return self._then("gradient", sigma=text(sigma), truncate=truncate, mode=mode)

    def laplace(self, sigma: Lengths, *, truncate: float = 4.0, mode: str = "reflect") -> Self:
        """Find spots, as `gaussian_laplace` does. The options are those of `smooth`."""
        return self._then("laplace", sigma=text(sigma), truncate=truncate, mode=mode)

    def median(self, size: Counts, *, mode: str = "reflect") -> Self:
        """Remove noise and keep edges, as `scipy.ndimage.median_filter` does.

        `size` is the voxels of the box, for all spatial axes or for each.
        """
        return self._then("median", size=counts(size), mode=mode)

    def minimum(self, size: Counts, *, mode: str = "reflect") -> Self:
        """Take the least value of a box, as `scipy.ndimage.minimum_filter` does."""
        return self._then("minimum", size=counts(size), mode=mode)

    def maximum(self, size: Counts, *, mode: str = "reflect") -> Self:
        """Take the greatest value of a box, as `scipy.ndimage.maximum_filter` does."""
        return self._then("maximum", size=counts(size), mode=mode)

    def mean(self, size: Counts, *, mode: str = "reflect") -> Self:
        """Take the mean of a box as float32, as `scipy.ndimage.uniform_filter` does.

        The mean of all voxels is in `stats`.
        """
        return self._then("mean", size=counts(size), mode=mode)

    def tophat(self, size: Counts, *, mode: str = "reflect") -> Self:
        """Keep what is bright and smaller than a box, as `scipy.ndimage.white_tophat` does."""
        return self._then("tophat", size=counts(size), mode=mode)

    def threshold(
        self,
        above: SupportsFloat | str | None = None,
        below: SupportsFloat | str | None = None,
        *,
        within: Other | None = None,
    ) -> Self:
        """Make a mask of the voxels that are strictly `above` a value, `below` one, or both.

        A value is a number, a percentile such as "p99", or scikit-image's "otsu", "li" or
        "triangle". Those are computed only from the voxels where `within` is not zero.
        """
        mask = self._optional(within)
        return self._then("threshold", above=text(above), below=text(below), within=mask)

    def erode(self, radius: Lengths) -> Self:
        """Shrink a mask by a ball, as `skimage.morphology.isotropic_erosion` does.

        `radius` is for all spatial axes or for each: in voxels, or with a unit as in "20um".
        """
        return self._then("erode", radius=text(radius))

    def dilate(self, radius: Lengths) -> Self:
        """Grow a mask by a ball, as `skimage.morphology.isotropic_dilation` does."""
        return self._then("dilate", radius=text(radius))

    def opening(self, radius: Lengths) -> Self:
        """Remove from a mask what is thinner than a ball: erode, then dilate."""
        return self._then("opening", radius=text(radius))

    def closing(self, radius: Lengths) -> Self:
        """Close the gaps of a mask that are narrower than a ball: dilate, then erode."""
        return self._then("closing", radius=text(radius))

    def fill_holes(self, *, connectivity: int = 6) -> Self:
        """Fill the closed holes of a mask, as `scipy.ndimage.binary_fill_holes` does.

        `connectivity` is the neighbours of a voxel of the background: 6, 18 or 26.
        """
        return self._then("fill_holes", connectivity=text(connectivity))

    def clear_border(self) -> Self:
        """Remove the objects that touch the border, as `skimage.segmentation.clear_border` does."""
        return self._then("clear_border")

    def label(
        self,
        threshold: float | None = None,
        *,
        connectivity: int = 6,
        sigma: Lengths | None = None,
        by_value: bool = False,
        periodic: bool | Counts = False,
        min_size: int = 1,
        max_size: int | None = None,
        table: Path | None = None,
        preview: Path | None = None,
    ) -> Self:
        """Number the connected components, as `scipy.ndimage.label` does.

        The foreground is what is above `threshold`, or else not zero; `sigma` smooths first.
        Voxels touch by face, also by edge or also by corner: `connectivity` is 6, 18 or 26. With
        `by_value` only equal values join. `periodic` joins the two ends of all spatial axes, or of
        those listed. Components outside `min_size` to `max_size` voxels are dropped.

        Whenever the labels are computed, a CSV file of the components goes to `table`, and a PNG
        file to `preview`. The result is uint32, or uint64 if the count could need it.
        """
        return self._then(
            "label",
            threshold=threshold,
            connectivity=text(connectivity),
            sigma=text(sigma),
            by_value=by_value,
            periodic=periodic_axes(periodic),
            min_size=min_size,
            max_size=max_size,
            table=optional_path(table),
            preview=optional_path(preview),
        )

    def distance(self, *, spacing: Lengths | None = None) -> Self:
        """Find the distance to the background as float32, as `distance_transform_edt` does.

        It is in voxels, unless `spacing` gives the length of a step, or is "auto" for the voxel
        size. Without a voxel of background it is infinite.
        """
        return self._then("distance", spacing=text(spacing))

    def maxima(self, height: float) -> Self:
        """Make a mask of the maxima that stand more than `height` above their surroundings."""
        return self._then("maxima", height=height)

    def watershed(
        self, markers: Other, *, mask: Other | None = None, connectivity: int = 6
    ) -> Self:
        """Flood the heights from the labels of `markers`, as `skimage.segmentation.watershed` does.

        Only the voxels where `mask` is not zero are flooded. Where heights are equal, a voxel goes
        to the flood that has come the fewest steps at that height.
        """
        return self._then(
            "watershed",
            markers=self._other(markers),
            mask=self._optional(mask),
            connectivity=text(connectivity),
        )

    def separate(
        self,
        height: float,
        *,
        spacing: Lengths | None = None,
        min_size: int = 1,
        max_size: int | None = None,
        table: Path | None = None,
        preview: Path | None = None,
    ) -> Self:
        """Number the objects of a mask, and split those that touch at their necks.

        It splits where the radius of a neck is more than `height` below that of the objects on
        both sides. `spacing` is as for `distance`, and the other options are as for `label`.
        """
        return self._then(
            "separate",
            height=height,
            spacing=text(spacing),
            min_size=min_size,
            max_size=max_size,
            table=optional_path(table),
            preview=optional_path(preview),
        )

    def mask(self, with_: Other) -> Self:
        """Set the voxels to zero where `with_` is zero."""
        return self._then("mask", with_=self._other(with_))

    def cast(self, to: DTypeLike, *, range: Sequence[float] | None = None) -> Self:
        """Change the type. Values are rounded to even, and those beyond the type get its nearest.

        A `range` of (low, high) is first mapped onto the type's, which for floats is 0 to 1.
        """
        return self._then(
            "cast", to=np.dtype(to).name, range=None if range is None else list(range)
        )

    def downsample(self, factor: Counts, *, method: str | None = None) -> Self:
        """Make the volume smaller by a whole `factor`, for all spatial axes or for each.

        `method` is mean, mode, max or first. The default is mode for masks and labels, else mean.
        """
        return self._then("downsample", factor=counts(factor), method=method)
