"""Counts the solutions of boards of queens, with a pool of two processes.

The program is healthy. With `chunked` it has a fault: the jobs are handed out as two halves, and
the large boards are all in the second.
"""

import multiprocessing
import sys

BOARDS = [9] * 70 + [10] * 70


def place_queens(size: int, columns: int = 0, rising: int = 0, falling: int = 0) -> int:
    full = (1 << size) - 1
    if columns == full:
        return 1
    solutions = 0
    for column in range(size):
        bit = 1 << column
        if not bit & (columns | rising | falling):
            solutions += place_queens(
                size, columns | bit, (rising | bit) << 1, (falling | bit) >> 1
            )
    return solutions


def main() -> None:
    chunk_size = len(BOARDS) // 2 if "chunked" in sys.argv else 1
    with multiprocessing.Pool(2) as pool:
        print(sum(pool.map(place_queens, BOARDS, chunk_size)))


if __name__ == "__main__":
    main()
