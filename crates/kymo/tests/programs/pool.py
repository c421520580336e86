"""Calls a function of libpython a known number of times, in each kind of worker process."""

import ctypes
import multiprocessing


def work(calls):
    return len([ctypes.pythonapi.PyFloat_GetMin() for _ in range(calls)])


if __name__ == "__main__":
    for method in ["fork", "spawn", "forkserver"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(sum(pool.map(work, [1000] * 4)))
