"""The steps at which DIPlib can beat the peers of `cargo xtask bench steps`, file to file.

It prints the time as JSON. That covers reading, computing and writing, but not the imports.
"""

import json
import sys
import time
from pathlib import Path

import diplib
import numpy as np


def main(job: str, folder: Path) -> None:
    started = time.perf_counter()
    mask = np.load(folder / "mask.npy")
    if job == "distance":
        result = diplib.EuclideanDistanceTransform(mask, "object")
    elif job == "fill-holes":
        result = diplib.FillHoles(mask, 1)
    else:
        relief, markers = (np.load(folder / f"{name}.npy") for name in ["relief", "markers"])
        result = diplib.SeededWatershed(relief, markers, mask, 1, -1, 0, {"labels", "no gaps"})
    np.save(folder / "diplib.npy", np.asarray(result))
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
