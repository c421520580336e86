"""Runs another CUPTI tool twice, and prints what it saw. That must be the same under Kymo.

Usage: profilers.py torch|proton|jax

Each tool's sessions hold 100 launches of a kernel that adds. Kymo should record the 10 that multiply
before the first session, and the 20 that take a sine after each.
"""

import glob
import gzip
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

SIZE = 1 << 24


def repeat(count: int, work: Callable[[], object], wait: Callable[[], object]) -> None:
    for _ in range(count):
        work()
    wait()


def summarise_trace(events: list[dict[str, Any]], is_kernel: Callable[[Any], bool]) -> str:
    """The kernels of a Chrome trace, and whether they lie among its other events in time."""
    spans = [event for event in events if event.get("ph") == "X"]
    kernels = [event for event in spans if is_kernel(event)]
    others = [event for event in spans if not is_kernel(event)]
    if not kernels:
        return "no kernels"
    first = min(event["ts"] for event in others)
    last = max(event["ts"] + event["dur"] for event in others)
    inside = sum(first <= kernel["ts"] <= last for kernel in kernels)
    median = statistics.median(kernel["dur"] for kernel in kernels)
    return (
        f"{len(kernels)} kernels of {median:.1f} us, {inside} in time, {len(others)} other events"
    )


def with_torch(session: Callable[[Callable[[], None], str], str]) -> None:
    import torch

    values, wait = torch.ones(SIZE, device="cuda"), torch.cuda.synchronize
    values.add_(1)
    repeat(10, lambda: values.mul_(1), wait)
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            print(session(lambda: repeat(100, lambda: values.add_(1), wait), folder))
        time.sleep(0.5)
        repeat(20, values.sin_, wait)


def torch_session(work: Callable[[], None], folder: str) -> str:
    import torch

    with torch.profiler.profile() as recording:
        work()
    recording.export_chrome_trace(f"{folder}/trace.json")
    with open(f"{folder}/trace.json") as file:
        events = json.load(file)["traceEvents"]
    return summarise_trace(events, lambda event: event.get("cat") == "kernel")


def proton_session(work: Callable[[], None], folder: str) -> str:
    import triton.profiler as proton

    proton.start(f"{folder}/profile")
    with proton.scope("work"):
        work()
    proton.finalize()
    with open(f"{folder}/profile.hatchet") as file:
        scope = json.load(file)[0]["children"][0]
    sums = scope["children"][0]["metrics"]
    mean = sums["time (ns)"] / sums["count"] / 1000
    return f"{sums['count']} kernels of {mean:.1f} us in {scope['frame']['name']}"


def with_jax() -> None:
    import jax

    values = jax.numpy.ones(SIZE)
    add, multiply = jax.jit(lambda x: x + 1), jax.jit(lambda x: x * 2)
    sine = jax.jit(jax.numpy.sin)

    def run(count: int, function: Any) -> None:
        repeat(count, lambda: function(values).block_until_ready(), lambda: None)

    run(1, add)
    run(10, multiply)
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                run(100, add)
            [path] = glob.glob(f"{folder}/**/*.trace.json.gz", recursive=True)
            with gzip.open(path) as file:
                events = json.load(file)["traceEvents"]
        print(summarise_trace(events, lambda event: "kernel_details" in event.get("args", {})))
        time.sleep(0.5)
        run(20, sine)


if __name__ == "__main__":
    if sys.argv[1] == "jax":
        with_jax()
    else:
        with_torch({"torch": torch_session, "proton": proton_session}[sys.argv[1]])
