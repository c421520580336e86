"""Lets a program measure where its own CPU time goes, while a profiler samples it.

`finish` prints one line, `truth JSON`, which `scripts/bench accuracy` compares with the profile.
`truth.h` prints the same line for C. Its keys are:

- `pid`: the process's id.
- `total_ns`: the CPU time of the process and of the children that it waited for.
- `functions`: for each measured function, its CPU time in nanoseconds, callees included.
- `paths`: the ways in which the functions can nest, such as `outer;inner`. A function that is in
  no path is never in one stack with another measured function.
"""

from __future__ import annotations

import json
import os
import resource
import time
from collections import defaultdict
from typing import Any, Callable, NoReturn, TypeVar

Result = TypeVar("Result")

# At 1 kHz this gives over 2,000 samples.
CPU_SECONDS = 2.2

# The time of each call, by function. Appending to a list is safe from any thread.
calls: dict[str, list[int]] = defaultdict(list)


def measure(function: Callable[..., Result], *arguments: Any, name: str = "") -> Result:
    """Calls a function that does not wait, and charges its CPU time to it, or to `name`."""
    clock = time.thread_time_ns
    start = clock()
    result = function(*arguments)
    end = clock()
    calls[name or function.__name__].append(end - start)
    return result


def total_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def running() -> bool:
    """Whether the program has yet to use its CPU time."""
    return total_seconds() < CPU_SECONDS


def clock_cost() -> int:
    """What reading the clock adds to each measured call, which matters for calls of 20 µs."""
    clock = time.thread_time_ns
    differences = []
    for _ in range(201):
        start = clock()
        differences.append(clock() - start)
    return sorted(differences)[100]


def finish(*paths: str) -> NoReturn:
    """Prints the truth and exits at once, as the interpreter's shutdown would not be counted."""
    cost = clock_cost()
    truth = {
        "pid": os.getpid(),
        "functions": {name: sum(times) - cost * len(times) for name, times in calls.items()},
        "paths": paths,
        "total_ns": round(total_seconds() * 1e9),
    }
    print("truth", json.dumps(truth), flush=True)
    os._exit(0)
