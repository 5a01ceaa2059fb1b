"""Runs the command that the variable GABION names, in a folder of each test's own."""

import json
import os
import subprocess

import numpy as np
import pytest
import zarr

# No result may change with these.
LAYOUTS = [
    (),
    ("--ranks", 3, "--threads", 2, "--memory", "16MiB"),
    ("--blocks", 37, "--threads", 3),
]


class Gabion:
    def run(self, *words):
        line = [os.environ["GABION"], *map(str, words), "--json"]
        return subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)

    def __call__(self, *words):
        result = self.run(*words)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def reads(self, path, expected, *options, warning=None):
        """The shape, the type and every value, on one rank and on several in little memory."""
        for layout in [(), ("--ranks", 3, "--threads", 2, "--memory", "6MiB")]:
            result = self.run("convert", path, "read.npy", *options, *layout)
            assert result.returncode == 0, result.stderr
            warnings = json.loads(result.stdout)["warnings"]
            assert result.stderr.splitlines() == [f"gabion: warning: {text}" for text in warnings]
            assert [warning in text for text in warnings] == ([True] if warning else []), warnings
            found = np.load("read.npy")
            assert found.dtype == expected.dtype.newbyteorder("=")
            assert found.shape == expected.shape
            np.testing.assert_array_equal(found, expected)

    def computes(self, path, *steps):
        """The array that a chain gives, which is the same in every layout, and its report."""
        results = []
        for layout in LAYOUTS:
            report = self("run", path, "result.npy", *" ".join(steps).split(), *layout)
            results.append(np.load("result.npy"))
            assert results[-1].tobytes() == results[0].tobytes(), layout
        return results[0], report

    def peak_bytes(self, *words):
        line = ["/usr/bin/time", "--format=%M", os.environ["GABION"], *map(str, words)]
        result = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True)
        return int(result.stderr.splitlines()[-1]) << 10

    def fails(self, text, *words):
        result = self.run(*words)
        assert result.returncode in (1, 2) and text in result.stderr, result.stderr

    def refuses(self, path, text, *options):
        """The message has `text`, and goes on to say what to do."""
        result = self.run("stats", path, *options)
        assert result.returncode in (1, 2) and text in result.stderr, result.stderr
        assert "; " in result.stderr

    def spacing(self, path, *options):
        """The voxel size that an OME-Zarr output gets, and its unit."""
        self("convert", path, "spaced.ome.zarr", *options)
        pyramid = zarr.open_group("spaced.ome.zarr").attrs["ome"]["multiscales"][0]
        sizes = pyramid["datasets"][0]["coordinateTransformations"][0]["scale"]
        return pytest.approx(sizes), pyramid["axes"][-1].get("unit")

    def write(self, array, path, *options):
        np.save("source.npy", array)
        self("convert", "source.npy", path, "--ranks", 2, *options)
        return path

    @staticmethod
    def saved(array, path="in.npy"):
        np.save(path, array)
        return path

    @staticmethod
    def noise(dtype="u2", shape=(11, 37, 70)):
        values = np.random.default_rng(1).random(shape)
        if np.dtype(dtype).kind == "b":
            return values > 0.5
        return (values * 120 - (0 if np.dtype(dtype).kind == "u" else 60)).astype(dtype)


@pytest.fixture
def gabion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Gabion()


@pytest.fixture(params=["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
def dtype(request):
    return request.param
