"""The exceptions of the native module, and their words."""

import re


class FileError(OSError, ValueError):
    """A file is damaged or holds no volume, or its format cannot hold what is written."""

    __module__ = "gabion"


class RankError(RuntimeError):
    """The world has ended, because a rank failed. The message names that rank and the cause."""

    __module__ = "gabion"


_KINDS: dict[str, type[BaseException]] = {
    "file": FileError,
    "interrupt": KeyboardInterrupt,
    "memory": MemoryError,
    "os": OSError,
    "rank": RankError,
    "runtime": RuntimeError,
    "value": ValueError,
}

# The libraries speak in the command's terms, or in Rust's.
# Text in quotes is the user's own, and stays.
_ADVICE = {
    r"the step mask --with FILE": "the step mask()",
    r"with `gabion label`": "with label()",
    r"build it with `--features mpi`": 'install it with `-C build-args="--features mpi"`',
    r"--[a-z]+-dataset\b": "gabion.open(dataset=)",
    r"the file of --with\b": "the volume of with_=",
    r"the file of --([a-z]+)": r"the volume of \1=",
    r"the file of another input": "another input",
    r"as in --axes ([a-z]+)": r"as in axes='\1'",
    r"which the assigner gives no rank": "which does not exist",
    r"an empty master": "empty Blocks",
    r"a master has": "Blocks have",
    r"--apply-scale": "apply_scale=True",
    r"--(spill|voxel|zarr)-([a-z]+)": r"\1_\2=",
    r"--(?!features|mpi)([a-z]+)\b": r"\1=",
}
_QUOTED = re.compile(r'("(?:[^"\\]|\\.)*")')
_SYSTEM_ERROR = re.compile(r" \(os error (\d+)\)$")


def reword(message: str) -> str:
    """Replace the command's flags in a `message` by the package's keywords."""
    parts = _QUOTED.split(message)
    for index in range(0, len(parts), 2):
        for pattern, replacement in _ADVICE.items():
            parts[index] = re.sub(pattern, replacement, parts[index])
    return "".join(parts)


def create(kind: str, message: str, path: str | None) -> BaseException:
    """Create the exception for an error of the libraries."""
    message = reword(message)
    system_error = _SYSTEM_ERROR.search(message)
    if system_error and kind != "rank":
        # The number selects a subclass, such as FileNotFoundError.
        return OSError(int(system_error[1]), message[: system_error.start()], path)
    return _KINDS[kind](message)


def add_note(error: BaseException, note: str) -> None:
    """Have the traceback of `error` end with a `note`."""
    if hasattr(error, "add_note"):
        error.add_note(note)
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        # Python 3.10 has no notes.
        error.args = (f"{error.args[0]}\n{note}",)
    else:
        error.args = (*error.args, note)
