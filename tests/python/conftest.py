"""Tests of the installed package `gabion`, against NumPy, SciPy, scikit-image and dask."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

ROOT = Path(__file__).parents[2]


def noise(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).random(shape)
    return values > 0.5 if dtype == "bool" else (values * 100).astype(dtype)


def assert_same(ours, expected):
    np.testing.assert_array_equal(np.asarray(ours), expected, strict=True)


def run_script(script, *arguments, launcher=(), **options):
    """Run Python source in a process of its own."""
    command = [*launcher, sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=False, **options
    )


def output_of(script, *arguments, **options):
    result = run_script(script, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def scan():
    blurred = ndimage.gaussian_filter(noise((30, 37, 41)), 2)
    return ((blurred - blurred.min()) * 2000).astype("uint16")
