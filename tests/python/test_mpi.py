"""The wheel with MPI, under Open MPI's launcher."""

import subprocess
import sys

import numpy as np
from conftest import ROOT, output_of, run_script

MPIRUN = (
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -n 3"
)
LAUNCHER = MPIRUN.split()


def test_the_same_script_gives_the_same_results(scan, tmp_path):
    script = """
        import hashlib, sys, gabion, numpy as np
        from concurrent.futures import ThreadPoolExecutor
        scan = gabion.open("scan.npy")
        roots = scan.map_blocks(lambda tile: np.sqrt(gabion.asvolume(tile).median(3)), 1)
        grains = roots.threshold("otsu").separate(1)
        ranks = grains.write("grains.ome.zarr", blocks=8, chunks=8, shards=8)["run"]["ranks"]
        world = gabion.World()
        if world.rank == 0:
            ThreadPoolExecutor().submit(scan.compute).result()
        results = [grains.compute(blocks=8), gabion.open("grains.ome.zarr").compute()]
        results += grains.measure(scan).values()
        digest = hashlib.sha256(b"".join(own.tobytes() for own in results)).hexdigest()
        digests = set(world.all_gather(digest))
        if world.rank == 0:
            print(ranks, *digests)
    """
    np.save(tmp_path / "scan.npy", scan)
    ranks, digest = output_of(script, cwd=tmp_path).split()
    assert ranks == "1"
    assert output_of(script, cwd=tmp_path, launcher=LAUNCHER).split() == ["3", digest]


def test_heat_restarts_on_other_ranks(tmp_path):
    def heat(launcher, name, steps):
        example = ROOT / "hosted/python/examples/heat.py"
        line = [*launcher, sys.executable, example, tmp_path / name, str(steps)]
        return subprocess.check_output(line, timeout=120)

    heat([], "a", 50)
    assert heat(LAUNCHER, "a", 70) == heat([], "b", 70)


def test_a_communicator_of_mpi4py_is_adopted(tmp_path):
    script = """
        from mpi4py import MPI
        import gabion
        rank = MPI.COMM_WORLD.rank
        with gabion.World(MPI.COMM_WORLD.Split(rank // 2)) as world:
            with gabion.File(f"{rank // 2}.bin", "w", world=world) as file:
                file.write_at(world.rank, bytes([rank + 1]))
            ranks = gabion.asvolume([1, 2]).stats(world=world)["run"]["ranks"]
        everyone = MPI.COMM_WORLD.gather((ranks, gabion.World().all_reduce(1)))
        if rank == 0:
            print(everyone)
    """
    assert output_of(script, cwd=tmp_path, launcher=LAUNCHER) == "[(2, 3), (2, 3), (1, 3)]\n"
    assert [(tmp_path / f"{n}.bin").read_bytes() for n in (0, 1)] == [b"\1\2", b"\3"]


def test_the_call_after_a_failure_works():
    script = """
        import gabion, numpy as np
        volume = gabion.asvolume(np.arange(300).reshape(3, 100), axes="tx")
        def picky(tile):
            if tile.max() == 299:
                raise KeyError("last")
            return tile
        for _ in range(3):
            try:
                volume.map_blocks(picky).compute()
            except (KeyError, gabion.RankError) as error:
                kinds = gabion.World().all_gather(type(error).__name__)
        total = volume.stats()["sum"]
        if gabion.World().rank == 0:
            print(*kinds, total)
    """
    assert output_of(script, launcher=LAUNCHER) == "RankError RankError KeyError 44850.0\n"


def test_a_rank_that_leaves_ends_the_job():
    causes = {"raise KeyError('lost')": "lost", "raise SystemExit": "rank 1 is leaving the world"}
    for leave, cause in causes.items():
        script = f"""
            import gabion
            if gabion.World().rank == 1:
                {leave}
            gabion.asvolume([1, 2]).compute()
        """
        result = run_script(script, launcher=LAUNCHER)
        assert result.returncode != 0 and cause in result.stderr
