"""Twenty short-lived functions, whose code objects reuse each other's addresses."""

import time
import types
from typing import Any

import truth

COUNT = 20


def template() -> None:
    end = time.thread_time() + truth.CPU_SECONDS / COUNT
    while time.thread_time() < end:
        for _ in range(50_000):
            pass


def make_and_call(name: str) -> None:
    names: dict[str, Any] = {"co_name": name}
    if hasattr(template.__code__, "co_qualname"):
        names["co_qualname"] = name
    truth.measure(types.FunctionType(template.__code__.replace(**names), globals()))


for index in range(COUNT):
    make_and_call(f"made_{index:02}")
truth.finish()
