"""Errors, Ctrl-C, threads, forks, memory, and what the user sees."""

import base64
import io
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gabion
import numpy as np
import pytest
from conftest import assert_same, noise, output_of, run_script
from PIL import Image
from scipy import ndimage

# It takes minutes, but no memory.
ENDLESS = "gabion.asvolume(np.broadcast_to(np.arange(1024, dtype='f4'), (1 << 16, 1024, 1024)))"


def test_errors_are_of_the_usual_kinds_and_the_next_call_works(scan, tmp_path):
    volume = gabion.asvolume(scan)
    (tmp_path / "text.npy").write_text("no volume")
    cases = [
        (FileNotFoundError, "none.npy", lambda: gabion.open(tmp_path / "none.npy")),
        (FileNotFoundError, "a.zarr", lambda: volume.write(tmp_path / "none/a.zarr")),
        (gabion.FileError, "as shape= and dtype=", lambda: gabion.open(tmp_path / "text.npy")),
        (OSError, "spill", lambda: volume.compute(spill_dir=tmp_path / "none")),
        (MemoryError, "MiB would do", lambda: volume.smooth(9).compute(memory=100)),
        (ValueError, "a size is like", lambda: volume.compute(memory="lots")),
        (ValueError, "out of range", lambda: volume.median(-3)),
        (ValueError, "smooth: there are 2", lambda: volume.smooth((1, 2))),
        (ValueError, "with voxel_size=", lambda: volume.smooth("1um")),
        (ValueError, "the modes are", lambda: volume.mean(3, mode="edge")),
        (ValueError, "give above=, below=", volume.threshold),
        (ValueError, "the volume of with_=", lambda: volume.mask(scan[1:])),
        (ValueError, "as in axes='czyx'", lambda: gabion.asvolume(scan[None]).smooth(1)),
        (ValueError, "1 to 5", lambda: gabion.asvolume(3)),
        (ValueError, "no value of uint16", lambda: volume.map_blocks(abs, 1, mode=0.5)),
        (ValueError, "37 x 41 cyx", lambda: volume.mask(gabion.asvolume(scan, axes="cyx"))),
        (TypeError, "a list", lambda: volume.map_blocks(max, others=volume)),
        (TypeError, "not Volume", lambda: volume.threshold(volume)),
        (TypeError, "size=", lambda: volume.median(2.5)),
        (TypeError, "complex", lambda: gabion.asvolume(scan * 1j)),
        (TypeError, "'memroy'", lambda: volume.stats(memroy=1)),
    ]
    for kind, words, call in cases:
        with pytest.raises(kind, match=words):
            call()
        assert_same(volume[0], scan[0])


def test_an_input_that_has_changed_its_shape_is_refused(scan, tmp_path):
    np.save(tmp_path / "a.npy", scan)
    volume = gabion.open(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", scan[1:])
    with pytest.raises(ValueError, match="changed"):
        volume.compute()


def test_a_warning_points_at_the_users_line(scan):
    with pytest.warns(UserWarning, match=r"with label\(\)") as caught:
        gabion.asvolume(scan).watershed(scan > 9000).compute()
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "work",
    [
        f"{ENDLESS}.median(5).write(out)",
        f"{ENDLESS}.smooth(2).label(500).write(out)",
        f"{ENDLESS}.stats()",
        "gabion.asvolume([1]).map_blocks(lambda tile: time.sleep(2) or tile, dtype=int).write(out)",
        "gabion.World.run(lambda world: [world.barrier() for _ in range(10**9)], ranks=2)",
        "blocks.for_each(lambda block, link: time.sleep(0.01))",
    ],
)
def test_ctrl_c_raises_within_a_second_and_leaves_the_old_output(work, tmp_path):
    script = f"""
        import os, signal, sys, threading, time, gabion, numpy as np
        # A shell starts a background job with this signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        out, blocks = sys.argv[1], gabion.Blocks()
        blocks.add_grid(gabion.Grid(9999, 9999), lambda cell: 0)
        gabion.asvolume([7]).write(out)
        threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
        started = time.monotonic()
        try:
            {work}
        except KeyboardInterrupt:
            print(time.monotonic() - started - 0.7, gabion.open(out)[0], blocks[5])
    """
    seconds, *after = output_of(script, tmp_path / "out.zarr").split()
    assert float(seconds) < 1 and after == ["7", "0"]
    assert os.listdir(tmp_path) == ["out.zarr"]
    assert gabion.open(tmp_path / "out.zarr")[0] == 7


def test_other_threads_run_while_gabion_works():
    # The engine is seen half-way only if this thread has the GIL meanwhile.
    source = np.broadcast_to(np.arange(1, 257, dtype="u2"), (32, 128, 256))
    out, has_seen_half = np.zeros(source.shape, "u2"), False
    worker = threading.Thread(
        target=gabion.asvolume(source).median(5).compute, args=(out,), kwargs={"threads": 1}
    )
    worker.start()
    while worker.is_alive():
        has_seen_half |= out[0, 0, 0] != 0 and out[-1, -1, -1] == 0
        time.sleep(0.001)
    assert has_seen_half


def test_calls_from_several_threads_share_a_volume(scan, tmp_path):
    np.save(tmp_path / "a.npy", scan)
    volume = gabion.open(tmp_path / "a.npy").map_blocks(np.sqrt)

    def count(index):
        return (volume > 80 + index).label().write(tmp_path / f"{index}.zarr")["count"]

    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(count, range(32)))
    assert counts == [ndimage.label(np.sqrt(scan) > 80 + index)[1] for index in range(32)]


def test_a_fork_works_and_leaves_what_it_inherits_alone(tmp_path):
    script = """
        import gc, os, sys, threading, gabion, numpy as np
        os.chdir(sys.argv[1])
        np.save("a.npy", np.random.default_rng(0).random((20, 30, 40)))
        volume = (gabion.open("a.npy").smooth(1) > 0.5).separate(1)
        expected = volume.compute(blocks=4)
        blocks, file = gabion.Blocks(threads=8), gabion.File("new", "w", subfiles=2)
        blocks.add_grid(gabion.Grid(8, 8), lambda cell: cell.id)
        file.write_at(0, b"parent")
        done = threading.Event()
        def keep_busy():
            while not done.is_set():
                volume.compute(blocks=4)
        threading.Thread(target=keep_busy).start()
        for _ in range(20):
            if os.fork() == 0:
                try:
                    blocks.exchange()
                except RuntimeError as error:
                    assert "fork" in str(error)
                    del blocks, file, error
                    gc.collect()
                    sys.exit(int((volume.compute(blocks=4, threads=6) != expected).any()))
                sys.exit(2)
            assert os.wait()[1] == 0
        done.set()
        file.close()
        print(blocks.all_reduce(lambda block, link: block), gabion.File("new").size)
    """
    assert output_of(script, tmp_path).split() == ["28", "6"]


@pytest.mark.parametrize(
    "work",
    [
        "volume.smooth(2).write(out, memory=budget)",
        "(volume.smooth(1) > 0.55).distance().write(out, memory=budget)",
        "volume.map_blocks(ndimage.uniform_filter, 1).write(out, memory=budget)",
        "volume[:20].label(0.93).measure(volume[:20], memory=budget // 4)",
        "gabion.asvolume(array.T).median(3).stats(memory=budget)",
    ],
)
def test_peak_memory_stays_within_the_budget(work, tmp_path):
    script = f"""
        import re, sys, gabion, numpy as np
        from scipy import ndimage
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        array = np.random.default_rng(0).random((256, 320, 320), "f4")
        volume, out, budget = gabion.asvolume(array), sys.argv[1], 32 << 20
        before = peak()
        {work}
        print(peak() - before)
    """
    # The array has 100 MiB. The allowance is for code that is paged in, and for stacks.
    assert int(output_of(script, tmp_path / "out.zarr")) < (32 + 12) << 20


def test_a_terminal_gets_a_progress_bar_and_a_pipe_none():
    script = (
        "import gabion, time, numpy as np\n"
        "slow = gabion.asvolume(np.zeros((8, 2000)), axes='tx')\n"
        "slow.map_blocks(lambda tile: time.sleep(0.12) or tile, dtype=float).compute(threads=1)"
    )
    assert run_script(script).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
    os.close(terminal)
    shown = os.read(screen, 1 << 16).decode()
    assert re.search(r"\[#+-+\] +\d+%", shown) and shown.endswith(" \r")


def picture_of(volume):
    found = re.search(r'base64,([^"]+)', volume._repr_html_())
    return found and np.asarray(Image.open(io.BytesIO(base64.b64decode(found[1]))))


def test_a_volume_shows_its_steps_and_a_picture_where_that_is_cheap(scan, tmp_path):
    volume = gabion.asvolume(scan, voxel_size="2um").median(3)[5:] > 9000
    assert repr(volume) == (
        "<gabion.Volume 25 x 37 x 41 bool, axes zyx, voxels of 2 x 2 x 2 micrometer: "
        "asvolume(ndarray) ! median(size=3, mode=reflect) ! [5:30, 0:37, 0:41] "
        "! greater(..., 9000)>"
    )
    assert set(picture_of(volume).flat) >= {0, 255}
    colours = picture_of(volume.label()[10])
    assert (colours[..., 0] != colours[..., 1]).any()
    large = gabion.asvolume(np.broadcast_to(noise((300, 300)), (1 << 20, 300, 300)))
    assert picture_of(large.smooth(1)) is not None
    for costly in (
        large.label(),
        large.threshold("otsu"),
        volume.label(table=tmp_path / "<b>.csv"),
    ):
        assert picture_of(costly) is None
    assert "&lt;b&gt;.csv" in costly._repr_html_() and not os.listdir(tmp_path)


def test_the_command_is_installed_and_loads_no_numpy(tmp_path):
    command = Path(sys.executable).with_name("gabion")
    assert (
        subprocess.check_output([command, "--version"], text=True).split()[1] == gabion.__version__
    )
    assert subprocess.run([command, "info", "none"], check=False).returncode == 1
    assert subprocess.run([command, "nonsense"], check=False).returncode == 2
    assert output_of("import sys, gabion._command; print('numpy' in sys.modules)") == "False\n"

    with open(tmp_path / "big.raw", "wb") as file:
        file.truncate(1 << 34)
    line = "median big.raw out.zarr --size 7 --shape 16384,1024,1024 --dtype uint8"
    process = subprocess.Popen([command, *line.split()], cwd=tmp_path, stderr=subprocess.PIPE)
    while len(os.listdir(tmp_path)) == 1 and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1] == b"gabion: interrupted\n"
    assert os.listdir(tmp_path) == ["big.raw"]


def test_all_that_is_public_has_a_docstring():
    for name in set(gabion.__all__) - {"HAS_MPI"}:
        value = getattr(gabion, name)
        own = [member for member in dir(value) if not member.startswith("_")]
        members = [getattr(value, member) for member in own if not hasattr(OSError, member)]
        assert all(item.__doc__ for item in [value, *members]), name
