"""Time in two NumPy calls that take turns, each under Python callers of its own.

Usage: numeric.py [STEPS [SIZE]]
"""

import os
import sys
import time

# The library's own threads would have no Python callers.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]


def linear(matrix: Matrix) -> Matrix:
    return matrix @ matrix


def activate(matrix: Matrix) -> Matrix:
    return np.sin(matrix)


def step(matrix: Matrix) -> Matrix:
    return activate(linear(matrix))


def main(steps: int = 300, size: int = 300) -> None:
    matrix = np.random.default_rng(1).random((size, size))
    start = time.perf_counter()
    for _ in range(steps):
        step(matrix)
    print(f"inner={time.perf_counter() - start:.6f}")


main(*map(int, sys.argv[1:]))
