"""The `gabion` command, which pip installs with the package."""

import signal
import sys

from gabion import _native


def main() -> int:
    """Run the command line of this process, and return its exit status."""
    # The command catches Ctrl-C itself, and Python's handler would add a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["gabion", *sys.argv[1:]])
