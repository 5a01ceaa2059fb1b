"""`python -m gabion` is the `gabion` command."""

import sys

from gabion._command import main

if __name__ == "__main__":
    sys.exit(main())
