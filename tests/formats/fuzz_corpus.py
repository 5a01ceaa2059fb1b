"""Starts the corpus of each volume reader's fuzz target with small files of the Python libraries.

Usage: fuzz_corpus.py FOLDER, where FOLDER holds one corpus for each target.
"""

import contextlib
import sys
import tempfile
import warnings
from pathlib import Path

from writers import WRITERS, Dice

SEED_COUNT = 150
MAX_SAMPLE_BYTES = 16 << 10
WRITERS_OF_TARGET = {
    "npy": ["npy"],
    "nifti": ["nifti"],
    "mrc": ["mrc"],
    "tiff": ["tiff", "libtiff"],
    "nrrd": ["nrrd"],
    "hdf5": ["hdf5", "virtual"],
    "zarr": ["zarr_2", "zarr_3"],
}


def sample(path: Path) -> bytes:
    """A file's bytes, or a Zarr array's metadata, a zero and its first chunk."""
    if path.is_file():
        return path.read_bytes()
    metadata = next(file for file in [path / "zarr.json", path / ".zarray"] if file.exists())
    files = sorted(file for file in path.rglob("*") if file.is_file())
    chunks = [file.read_bytes() for file in files if file.name.endswith("0")]
    return b"\0".join([metadata.read_bytes(), *chunks[:1]])


def fill(corpus: Path, writer_name: str) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in range(SEED_COUNT):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            written = WRITERS[writer_name](Dice(seed, max_width=12))
            content = sample(Path(written.path))
        if len(content) <= MAX_SAMPLE_BYTES:
            (corpus / f"{writer_name}-{seed}").write_bytes(content)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for target, writer_names in WRITERS_OF_TARGET.items():
        for writer_name in writer_names:
            fill(Path(sys.argv[1]).resolve() / target, writer_name)
