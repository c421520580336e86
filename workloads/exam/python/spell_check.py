"""Finds the nearest dictionary word for each misspelt word, with a pool of two.

Fault: the pool is of threads, which take turns at the GIL. With `repaired`, it is of processes.
"""

import random
import string
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

random.seed(1)
DICTIONARY = ["".join(random.choices(string.ascii_lowercase, k=9)) for _ in range(3000)]


def edit_distance(left: str, right: str) -> int:
    previous = list(range(len(right) + 1))
    for row, letter in enumerate(left, 1):
        current = [row]
        for column, other in enumerate(right):
            replace = previous[column] + (letter != other)
            current.append(min(replace, previous[column + 1] + 1, current[column] + 1))
        previous = current
    return previous[-1]


def nearest_word(word: str) -> str:
    return min((edit_distance(word, known), known) for known in DICTIONARY)[1]


def main() -> None:
    misspelt = [word[1:] + "x" for word in DICTIONARY[:50]]
    executor = ProcessPoolExecutor if "repaired" in sys.argv else ThreadPoolExecutor
    with executor(max_workers=2) as pool:
        print(list(pool.map(nearest_word, misspelt)))


if __name__ == "__main__":
    main()
