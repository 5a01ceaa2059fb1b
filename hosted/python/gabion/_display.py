"""How a volume shows in a terminal and in a notebook."""

import base64
import html
import math

from gabion import _arrays
from gabion._call import Call
from gabion._functions import UserFunction
from gabion._graph import Node, StepNode
from gabion._world import World

# A chain on at most this many voxels is shown as three slices, whatever its steps.
_MAX_SMALL_LEN = 1 << 23
# A larger one is shown as its middle plane, if that is this small and needs no whole volume.
_MAX_PLANE_LEN = 1 << 24
_GLOBAL_STEPS = (
    "clear_border",
    "distance",
    "fill_holes",
    "label",
    "maxima",
    "separate",
    "watershed",
)
_MAX_PICTURE_SECONDS = 1.5


def summary(node: Node) -> str:
    """Return the shape, the type, the axes and the voxel size."""
    description = node.description
    parts = [" x ".join(map(str, description.shape)) + f" {description.dtype}"]
    if description.axes is not None:
        parts.append(f"axes {description.axes}")
    if any(size is not None for size in description.voxel_size):
        sizes = ("?" if size is None else f"{size:g}" for size in description.voxel_size)
        parts.append(f"voxels of {' x '.join(sizes)} {description.unit or ''}".rstrip())
    return ", ".join(parts)


def steps(node: Node) -> list[str]:
    """Return the input and the steps that lead from it to `node`."""
    lines = [str(node)]
    while node.inputs:
        node = node.inputs[0]
        lines.append(str(node))
    return lines[::-1]


def to_html(node: Node) -> str:
    """Return the summary, the steps, and a picture if that is cheap."""
    lines = html.escape("\n".join(steps(node)))
    page = f"<b>gabion.Volume</b> {html.escape(summary(node))}<pre>{lines}</pre>"
    png = _picture(node)
    if png is not None:
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        page += f'<img src="{source}" alt="Slices through the middle" style="max-width: 100%">'
    return f"<div>{page}</div>"


def _picture(node: Node) -> bytes | None:
    ancestors = node.ancestors()
    all_steps = [own for own in ancestors if isinstance(own, StepNode)]
    if any(_has_effects(step) for step in all_steps):
        return None
    try:
        if max(math.prod(own.description.shape) for own in ancestors) > _MAX_SMALL_LEN:
            node = _middle_plane(node)
            is_large = math.prod(node.description.shape) > _MAX_PLANE_LEN
            if is_large or any(_needs_whole(step) for step in all_steps):
                return None
        call = Call({"world": World.local(), "progress": False}, _MAX_PICTURE_SECONDS)
        chain = node.chain(call)
        return call.run(lambda runner: runner.picture(chain))
    except Exception:  # noqa: BLE001
        # The user has asked for no work. A call that does will report what is wrong.
        return None


def _has_effects(step: StepNode) -> bool:
    """Say whether a step writes a file, or runs code of the user's."""
    writes = any(step.options.get(name) is not None for name in ("table", "preview"))
    return writes or isinstance(step.options.get("function"), UserFunction)


def _needs_whole(step: StepNode) -> bool:
    cutoffs = [step.options.get(name) for name in ("above", "below")]
    is_computed = any(cutoff is not None and cutoff[:1].isalpha() for cutoff in cutoffs)
    return is_computed or step.name in _GLOBAL_STEPS


def _middle_plane(node: Node) -> Node:
    in_space = _arrays.spatial_axes(node.description)
    picks: list[int | tuple[int, int, int]] = []
    for axis, whole in enumerate(node.description.shape):
        if axis in in_space[-2:]:
            picks.append((0, whole, 1))
        else:
            picks.append(whole // 2 if axis in in_space else 0)
    return node.then("select", picks=picks)
