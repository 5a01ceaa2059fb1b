"""Worlds, blocks and files, on ranks that are threads."""

import array
import io
import os
import runpy
import threading
import traceback
from fractions import Fraction

import gabion
import numpy as np
import pytest
from conftest import ROOT, assert_same, noise, output_of, run_script


def test_heat_restarts_on_other_ranks_and_equals_a_plain_loop(tmp_path):
    heat = runpy.run_path(str(ROOT / "hosted/python/examples/heat.py"))
    plate = heat["initial_plate"]()
    for _ in range(70):
        left, right, up, down = (np.roll(plate, step, axis) for axis in (1, 0) for step in (1, -1))
        plate = 0.2 * (plate + left + right + up + down)

    def run(ranks, step):
        return gabion.World.run(lambda world: heat["simulate"](world, tmp_path / "a", step), ranks)

    assert_same(run(3, 50)[2], run(1, 0)[0])
    assert_same(run(5, 70)[4], plate[12::24, 12::24])


def test_collectives_carry_any_object():
    def work(world):
        own = {"rank": world.rank, "array": np.arange(world.rank)}
        world.barrier()
        sizes = [len(value["array"]) for value in world.all_gather(own)]
        return sizes, world.broadcast(own, root=1)["rank"], world.all_reduce(str(world.rank))

    assert gabion.World.run(work, ranks=3) == [([0, 1, 2], 1, "012")] * 3
    assert gabion.World().all_reduce(5, max) == 5


def test_ranks_share_the_work_on_a_volume(scan):
    labels = gabion.asvolume(scan).map_blocks(np.sqrt).threshold("otsu").separate(1)
    expected, table = labels.compute(), labels.measure(scan)

    def work(world):
        return labels.compute(world=world, blocks=8), labels.measure(scan, world=world)

    for voxels, own_table in gabion.World.run(work, ranks=3):
        assert_same(voxels, expected)
        np.testing.assert_equal(own_table, table)


def test_a_failure_on_one_rank_ends_the_others_and_is_raised():
    seen = []

    def work(world):
        # The others hear of it in whichever call they have reached.
        try:
            blocks = gabion.Blocks(world)
            blocks.add_grid(gabion.Grid(6, 6), lambda cell: cell.id)
            blocks.for_each(lambda block, link: 1 / (block - 5))
            blocks.exchange()
        except gabion.RankError as error:
            seen.append(str(error))
            raise

    with pytest.raises(ZeroDivisionError):
        gabion.World.run(work, ranks=3)
    assert len(seen) == 2 and all("rank 2: ZeroDivisionError" in text for text in seen)


def test_a_grid_numbers_its_blocks_in_c_order():
    grid = gabion.Grid((4, 9), 6, divisions=(2, 0), ghosts=1, periodic=(False, True))
    cell, whole = grid.cell(3), noise((4, 9))
    assert (grid.divisions, cell.position, cell.shape) == ((2, 3), (1, 0), (3, 5))
    assert (cell.core, cell.bounds) == (np.s_[2:4, 0:3], np.s_[1:4, -1:4])
    assert_same(cell.take(whole)[cell.interior], whole[cell.core])
    blocks = gabion.Blocks()
    blocks.add_grid(grid, lambda cell: None)
    neighbors = blocks.for_each(lambda _, link: link.neighbors)[3]
    assert len(neighbors) == 5 and gabion.Neighbor(2, (-1, -1), (0, -1)) in neighbors
    with pytest.raises(ValueError):
        gabion.Grid((4, 9), 7, divisions=2)


def test_a_single_rank_keeps_its_blocks_after_an_error(tmp_path):
    blocks, links = gabion.Blocks(), []
    with pytest.raises(ZeroDivisionError):
        blocks.add_grid(gabion.Grid(4, 4), lambda cell: 1 / cell.id)
    blocks.add_grid(gabion.Grid(4, 4), lambda cell: [cell.id])
    with pytest.raises(IndexError) as caught:
        blocks.for_each(lambda block, link: block[link.id == 2])
    assert "in block 2" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(ValueError, match="block 9"):
        blocks.for_each(lambda block, link: link.send(9, block))
    with pytest.raises(RuntimeError, match="only by messages"):
        blocks.for_each(lambda block, link: blocks[0])
    blocks.for_each(lambda block, link: links.append(link))
    with pytest.raises(RuntimeError, match="only the call"):
        links[0].send(0, 1)
    blocks[3] = threading.Lock()
    with pytest.raises(TypeError, match="pickle"):
        blocks.checkpoint(tmp_path / "a")
    blocks[3] = [3]
    assert blocks.all_reduce(lambda block, link: block) == [0, 1, 2, 3]
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_merge_combines_neighbours_in_order(ranks):
    def merge(block, link, step):
        if step.round > 0:
            block = "".join(text for _, text in link.receive())
            link.replace(block)
        for to in step.outgoing:
            link.send(to, block)

    def work(world):
        blocks = gabion.Blocks(world, resident_blocks=2)
        blocks.add_grid(gabion.Grid(9, 9), lambda cell: str(cell.id))
        blocks.reduce(merge, "merge", radix=3)
        return blocks.all_gather(lambda block, link: block)[0]

    assert gabion.World.run(work, ranks) == ["012345678"] * ranks


def test_blocks_spill_and_stay_within_their_budget():
    script = """
        import re, gabion, numpy as np
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        blocks, before = gabion.Blocks(memory="32MiB"), peak()
        make = lambda cell: {"u": np.full((512, 512), cell.id, order="F")}
        blocks.add_grid(gabion.Grid(100, 100), make)
        blocks.for_each(lambda block, link: block["u"].__iadd__(1).size)
        total = blocks.all_reduce(lambda block, link: block["u"][5, 7])
        print(total, blocks.spilled_bytes, peak() - before)
    """
    total, spilled_bytes, grown_bytes = map(int, output_of(script).split())
    assert total == 5050 and spilled_bytes > 200 << 20 and grown_bytes < (32 + 12) << 20
    with pytest.raises(MemoryError, match="budget"):
        gabion.Blocks(memory="1MiB").add_grid(gabion.Grid(1), lambda cell: list(range(100_000)))


def test_a_checkpoint_of_version_1_opens():
    blocks = gabion.Blocks()
    assert blocks.restore(ROOT / "tests/data/python_checkpoint_v1") == {"step": 7}
    assert blocks[1]["share"] == Fraction(1, 3)
    assert_same(blocks[1]["cells"], np.array([2, 3], "int16"))
    received = blocks.for_each(lambda _, link: link.receive())
    assert received[1] == [(gabion.Neighbor(0, (-1,), (0,)), "from 0")]


def test_a_foreign_or_damaged_checkpoint_is_refused(tmp_path):
    blocks = gabion.Blocks()
    with pytest.raises(ValueError, match="no checkpoint that this package"):
        blocks.restore(ROOT / "tests/data/checkpoint_v1")
    damaged = (ROOT / "tests/data/python_checkpoint_v1").read_bytes().replace(b"share", b"shore")
    (tmp_path / "a").write_bytes(damaged)
    with pytest.raises(gabion.FileError, match="damaged"):
        blocks.restore(tmp_path / "a")
    blocks.restore(ROOT / "tests/data/python_checkpoint_v1")
    assert blocks.ids == [0, 1]


def test_ranks_write_any_buffers_into_a_striped_set(tmp_path):
    rows = noise((3, 1000), "i4")
    buffers = [rows[0].tobytes(), array.array("i", rows[1]), np.repeat(rows[2], 2)[::2]]

    def work(world):
        with gabion.File(tmp_path / "a", "w", world=world, subfiles=2, stripe_size="1k") as file:
            file.write_at(world.rank * 4000, buffers[world.rank])

    gabion.World.run(work, ranks=3)
    assert len(list(tmp_path.glob("a.subfile_*_of_2"))) == 2
    with gabion.File(tmp_path / "a", "r+") as file:
        back = np.ones((4, 1000), "i4")
        file.read_at(0, back)
        assert_same(back, np.vstack([rows, rows[:1] * 0]))
        file.set_size(10)
        file.sync()
        assert file.size == 10
    with pytest.raises(ValueError, match="closed"):
        file.read_at(0, back)


def test_a_file_refuses_what_it_cannot_do_and_an_exception_drops_a_new_one(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyError), gabion.File(tmp_path / "a", "w") as file:
        file.write_at(0, b"new")
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    file = gabion.File(tmp_path / "a")
    for buffer in (b"read-only", np.zeros(4)[::2]):
        with pytest.raises(ValueError, match="read-only|contiguous"):
            file.read_at(0, buffer)
    with pytest.raises(io.UnsupportedOperation):
        file.write_at(0, b"new")
    with pytest.raises(FileNotFoundError):
        gabion.File(tmp_path / "none")


@pytest.mark.parametrize("call", ["World()", "Blocks()", "asvolume([1]).compute()"])
def test_a_plain_wheel_refuses_to_be_one_of_several_ranks(call):
    launched = {**os.environ, "OMPI_COMM_WORLD_SIZE": "2"}
    result = run_script(f"import gabion; gabion.{call}", env=launched)
    assert result.returncode == 1 and "built without MPI" in result.stderr
    alone = "import gabion; print(gabion.asvolume([1]).compute(world=gabion.World.local()))"
    assert output_of(alone, env=launched) == "[1]\n"


def test_ranks_with_different_volumes_are_refused(scan, tmp_path):
    volume = gabion.asvolume(scan)
    calls = [
        lambda world: volume[world.rank].compute(world=world),
        lambda world: (volume + world.rank).stats(world=world),
        lambda world: gabion.asvolume(scan[:, ::-1] + world.rank).measure(world=world),
        lambda world: volume.write(tmp_path / f"{world.rank}.npy", world=world),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="different volumes"):
            gabion.World.run(call, ranks=2)
