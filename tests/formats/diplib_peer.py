"""The steps at which DIPlib can beat the peers of `cargo xtask bench steps`, file to file.

It prints the time as JSON. That covers reading, computing and writing, but not the imports.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diplib
import numpy as np


def watershed(relief: Any, markers: Any, mask: Any) -> Any:
    return diplib.SeededWatershed(relief, markers, mask, 1, -1, 0, {"labels", "no gaps"})


def opening(mask: Any, radius: int) -> Any:
    return diplib.Opening(mask, diplib.SE(2 * radius + 1, "elliptic"))


def grains(scan: Any) -> Any:
    """Split the grains of a scan, with the steps and the sizes of Gabion's chain."""
    clean = diplib.MedianFilter(scan, diplib.Kernel(3, "rectangular"))
    mask = opening(diplib.OtsuThreshold(clean), 2)
    distance = diplib.EuclideanDistanceTransform(mask, "object")
    return diplib.Watershed(distance, mask, 1, 1, 0, {"labels", "high first"})


# The inputs and the function of each job.
JOBS: dict[str, tuple[list[str], Callable[..., Any]]] = {
    "opening": (["mask"], lambda mask: opening(mask, 5)),
    "grains": (["scan"], grains),
    "distance": (["mask"], lambda mask: diplib.EuclideanDistanceTransform(mask, "object")),
    "fill-holes": (["mask"], lambda mask: diplib.FillHoles(mask, 1)),
    "watershed": (["relief", "markers", "mask"], watershed),
}


def main(job: str, folder: Path) -> None:
    started = time.perf_counter()
    names, function = JOBS[job]
    result = function(*(np.load(folder / f"{name}.npy") for name in names))
    np.save(folder / "diplib.npy", np.asarray(result))
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
