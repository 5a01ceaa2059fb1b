"""Saves a .npy file in h5py's default format, or prints how long h5py takes to read that.

Usage: hdf5_peer.py FILE.h5 [SOURCE.npy Z,Y,X], where Z,Y,X is the shape of a chunk.
"""

import json
import sys
import time

import h5py
import numpy as np


def main(path: str, source: str = "", chunks: str = "") -> None:
    if source:
        with h5py.File(path, "w") as file:
            shape = tuple(map(int, chunks.split(",")))
            file.create_dataset("data", data=np.load(source), chunks=shape)
        return
    started = time.perf_counter()
    with h5py.File(path) as file:
        voxels = file["data"][...]
    print(json.dumps({"seconds": time.perf_counter() - started, "sum": int(voxels.sum())}))


if __name__ == "__main__":
    main(*sys.argv[1:])
