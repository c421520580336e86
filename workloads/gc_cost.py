"""Prints the least time of an empty garbage collection, and of the allocations that lead to a real one.

Run it alone and under Kymo. The difference in the first is what Kymo adds to each collection, and the
second is the shortest time over which a program can spread that.
"""

import gc
import time
from collections.abc import Callable

ROUNDS = 40


def empty_collections() -> None:
    for _ in range(2000):
        gc.collect(0)


def allocations() -> list[list[int]]:
    return [[] for _ in range(200_000)]


def count_collections() -> int:
    return sum(stats["collections"] for stats in gc.get_stats())


def least_ns_for_a_collection(work: Callable[[], object]) -> int:
    times = []
    for _ in range(ROUNDS):
        count, start = count_collections(), time.perf_counter_ns()
        work()
        times.append((time.perf_counter_ns() - start) / (count_collections() - count))
    return round(min(times))


print(least_ns_for_a_collection(empty_collections), least_ns_for_a_collection(allocations))
