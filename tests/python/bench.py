"""The package beside its peers. `cargo xtask bench python` runs it.

The programs take turns, and each figure is printed as its range over the runs. No time covers
Python's start or an import.
"""

import argparse
import json
import re
import runpy
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

HALO = 8
BUDGET = "64MiB"
WARM_BYTES = 3 << 30


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def timed_on_warm_pages(work: Callable[[], Any]) -> tuple[float, Any]:
    """Time `work` just after memory has been written and freed.

    A virtual machine may give its host the pages that have been free for seconds. To get them back
    can take many times as long as the work, for whichever program allocates next.
    """
    np.ones(WARM_BYTES, "u1")
    return timed(work)


def spread(values: Any) -> str:
    return f"{min(values):.3g} to {max(values):.3g}"


def share_equal(ours: Any, theirs: Any) -> float:
    return float(np.isclose(ours, np.asarray(theirs), rtol=1e-5, atol=1e-6).mean())


def share_in_same_objects(ours: Any, theirs: Any) -> float:
    """The part of the voxels that lie in the peer's object which holds most of their own."""
    pairs, counts = np.unique(ours.astype("u8") << 32 | theirs.astype("u8"), return_counts=True)
    most = np.zeros(int(ours.max()) + 1, "i8")
    np.maximum.at(most, pairs >> 32, counts)
    return float(most.sum() / ours.size)


def steps(folder: Path, peer_script: Path, run_count: int) -> None:
    import diplib
    import gabion

    peer = runpy.run_path(str(peer_script))
    peer["make"](folder, 320, 1)
    arrays = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    arrays["field"] = ndimage.gaussian_filter(np.random.default_rng(1).random((512,) * 3, "f4"), 1)
    scan, mask, relief, labels, field = (
        gabion.asvolume(arrays[name]) for name in ("scan", "mask", "relief", "labels", "field")
    )
    grains = scan.median(3).threshold(above="otsu").opening(2).separate(1)
    # Each job has the part of the result that must equal the first peer's.
    jobs: dict[str, tuple[Callable[[], Any], float]] = {
        "smooth": (lambda: field.smooth(2).compute(), 1),
        "median": (lambda: scan.median(3, mode="mirror").compute(), 1),
        "opening": (lambda: mask.opening(5).compute(), 0.97),
        "distance": (lambda: mask.distance().compute(), 1),
        "fill-holes": (lambda: mask.fill_holes().compute(), 1),
        "watershed": (lambda: relief.watershed(arrays["markers"], mask=mask).compute(), 0.98),
        "measure": (lambda: labels.measure(scan)["num_pixels"], 1),
        "grains": (grains.compute, 0.98),
    }
    peers = {**peer["FLAT"], "smooth": (["field"], lambda own: ndimage.gaussian_filter(own, 2))}
    of_diplib = runpy.run_path(str(Path(__file__).parents[1] / "formats/diplib_peer.py"))["JOBS"]
    of_diplib["smooth"] = (["field"], lambda own: diplib.Gauss(own, [2], [0], "FIR", [], 4))
    print(f"DIPlib has {diplib.GetNumberOfThreads()} threads\n")
    print("| Job | Fastest peer | Gabion | Speed-up | Equal |\n|---|---|---|---|---|")
    for name, (work, least_share) in jobs.items():
        names, usual = peers[name]
        rivals = [usual, *([of_diplib[name][1]] if name in of_diplib else [])]
        inputs = [arrays[own] for own in names]
        rounds = []
        for _ in range(run_count):
            results = [timed_on_warm_pages(partial(rival, *inputs)) for rival in rivals]
            results.append(timed_on_warm_pages(work))
            rounds.append([seconds for seconds, _ in results])
        theirs, ours = results[0][1], results[-1][1]
        compare = share_in_same_objects if name == "grains" else share_equal
        share = compare(ours, theirs[:, 0] if name == "measure" else theirs)
        assert share >= least_share, f"{name}: only {share} of the result is the peer's"
        *peer_times, own = np.transpose(rounds)
        fastest = min(peer_times, key=np.median)
        cells = f"{spread(fastest)} s | {spread(own)} s | {spread(fastest / own)}"
        print(f"| {name} | {cells} | {share:.4f} |", flush=True)


def small_calls() -> None:
    from gabion import asvolume

    array = np.random.default_rng(1).random((16, 16, 16), "f4")
    mask = array > 0.5
    calls: dict[str, Callable[[], Any]] = {
        "smooth": lambda: asvolume(array).smooth(1).compute(),
        "median": lambda: asvolume(array).median(3).compute(),
        "threshold": lambda: asvolume(array).threshold("otsu").compute(),
        "arithmetic": lambda: (asvolume(array) * 2).compute(),
        "map_blocks": lambda: asvolume(array).map_blocks(np.sqrt, 1).compute(),
        "stats": lambda: asvolume(array).stats(),
        "label": lambda: asvolume(mask).label().compute(),
        "distance": lambda: asvolume(mask).distance().compute(),
        "watershed": lambda: asvolume(array).watershed(marks).compute(),
        "measure": lambda: asvolume(mask).measure(),
        "separate": lambda: asvolume(mask).separate(1).compute(),
    }
    marks = ndimage.label(array > 0.99)[0]
    print("\n| A call on 16³ voxels | Median time |\n|---|---|")
    for name, call in calls.items():
        seconds = statistics.median(timed(call)[0] for _ in range(500))
        print(f"| {name} | {seconds * 1e3:.2f} ms |")


def blur(tile: Any) -> Any:
    return ndimage.gaussian_filter(tile, 2)


def resident_mib(key: str) -> float:
    found = re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) / 1024


def one_run(folder: Path, program: str, setting: str) -> None:
    """Filter one store into another, and print the time and the memory."""
    source, target = folder / "field.zarr", folder / f"{program}.zarr"
    shutil.rmtree(target, ignore_errors=True)
    if program == "dask":
        import dask.array
        import zarr  # noqa: F401

        def work() -> None:
            field = dask.array.from_zarr(source, chunks=int(setting))
            field.map_overlap(blur, HALO, "reflect", dtype="f4").to_zarr(target)
    else:
        from gabion import open as open_volume

        def work() -> None:
            memory = None if setting == "default" else setting
            open_volume(source).map_blocks(blur, HALO, dtype="f4").write(target, memory=memory)

    interpreter_mib = resident_mib("VmRSS")
    seconds, _ = timed(work)
    print(json.dumps([seconds, resident_mib("VmHWM"), interpreter_mib]))


def stores(folder: Path, size: int, run_count: int) -> None:
    import zarr

    field = ndimage.gaussian_filter(np.random.default_rng(1).random((size,) * 3, "f4"), 1)
    zarr.create_array(folder / "field.zarr", data=field, chunks=(64, 64, 64))
    runs = [("dask", "64"), ("dask", "128"), ("gabion", "default"), ("gabion", BUDGET)]
    rounds = []
    for _ in range(run_count):
        lines = ([sys.executable, __file__, str(folder), "--one", *run] for run in runs)
        rounds.append([json.loads(subprocess.check_output(line)) for line in lines])
    ours, theirs = (zarr.open_array(folder / f"{name}.zarr")[:] for name in ("gabion", "dask"))
    assert np.array_equal(ours, theirs)
    # For each program, the series of its times, of its peaks and of its interpreter's memory.
    figures = np.transpose(rounds, (1, 2, 0))
    dask_seconds, _, _ = min(figures[:2], key=lambda own: np.median(own[0]))
    print("\n| map_blocks | Seconds | Speed-up | Peak MiB | Interpreter |\n|---|---|---|---|---|")
    for (program, setting), (seconds, peak_mib, interpreter_mib) in zip(runs, figures):
        cells = map(spread, [seconds, dask_seconds / seconds, peak_mib, interpreter_mib])
        print(f"| {program}, {setting} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", type=Path, help="the script of the steps' peers")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        one_run(args.folder, *args.one)
        return
    small_calls()
    stores(args.folder, args.size, args.runs)
    if args.peer:
        steps(args.folder, args.peer, args.runs)


if __name__ == "__main__":
    main()
