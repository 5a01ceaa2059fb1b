"""Runs the command that the variable GABION names, in a folder of each test's own."""

import json
import os
import subprocess

import numpy as np
import pytest


class Gabion:
    def run(self, *words):
        line = [os.environ["GABION"], *map(str, words), "--json"]
        return subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)

    def __call__(self, *words):
        result = self.run(*words)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def reads(self, path, expected, *options):
        """The shape, the type and every value, on one rank and on several in little memory."""
        for layout in [(), ("--ranks", 3, "--threads", 2, "--memory", "6MiB")]:
            self("convert", path, "read.npy", *options, *layout)
            found = np.load("read.npy")
            assert found.dtype == expected.dtype.newbyteorder("=")
            assert found.shape == expected.shape
            np.testing.assert_array_equal(found, expected)

    def refuses(self, path, text, *options):
        result = self.run("stats", path, *options)
        assert result.returncode in (1, 2) and text in result.stderr, result.stderr

    def write(self, array, path, *options):
        np.save("source.npy", array)
        self("convert", "source.npy", path, "--ranks", 2, *options)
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
