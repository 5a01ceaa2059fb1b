"""`smooth` and `label` with DIPlib, file to file, for `cargo xtask bench volumes`.

It prints the time as JSON. That covers reading, computing and writing, but not the imports.
"""

import argparse
import json
import time

import diplib
import numpy as np

# DIPlib counts the axes along which a neighbour may differ.
CONNECTIVITIES = {6: 1, 18: 2, 26: 3}
# SciPy and Gabion cut the kernel off at this many sigmas.
TRUNCATION = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["smooth", "label"])
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--tool", choices=["diplib"])
    parser.add_argument("--sigma", type=float)
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--connectivity", type=int, default=6)
    args = parser.parse_args()

    started = time.perf_counter()
    volume = np.load(args.input)
    if args.job == "smooth":
        result = diplib.Gauss(volume, [args.sigma], method="FIR", truncation=TRUNCATION)
    else:
        result = diplib.Label(volume > args.threshold, CONNECTIVITIES[args.connectivity])
    np.save(args.output, np.asarray(result))
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
