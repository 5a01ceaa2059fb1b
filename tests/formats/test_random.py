"""Whatever options a library writes a volume with, Gabion reads the same volume.

The variable GABION_SEED_COUNT sets how many volumes each writer makes.
"""

import os

import numpy as np
import pytest
from writers import WRITERS, Dice

SEED_COUNT = int(os.environ.get("GABION_SEED_COUNT", "100"))
LAYOUTS = [(), ("--threads", 1), ("--ranks", 3, "--threads", 2, "--memory", "8MiB")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("name", WRITERS)
def test_a_random_volume_is_read_as_its_library_reads_it(gabion, name, seed):
    written = WRITERS[name](Dice(seed))
    print(written.expected.shape, written.expected.dtype, written.options)
    dataset = ("--dataset", "data") if name == "virtual" else ()
    report = gabion("convert", written.path, "read.npy", *dataset, *LAYOUTS[seed % len(LAYOUTS)])
    assert report["warnings"] == []
    dtype = written.expected.dtype.name.replace("float16", "float32")
    np.testing.assert_array_equal(np.load("read.npy"), written.expected.astype(dtype), strict=True)
