"""Regions that a script names, and switches for tracing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import kymo

_Result = TypeVar("_Result")

SUCCESS = 0

_trace = kymo._find("trace")


def _switch(is_on: bool, is_inherited: bool) -> int:
    _trace(is_on, is_inherited)
    return SUCCESS


def start_trace() -> int:
    """Traces the calls of this thread, and of those that start later."""
    return _switch(True, True)


def stop_trace() -> int:
    return _switch(False, True)


def start_thread_trace() -> int:
    return _switch(True, False)


def stop_thread_trace() -> int:
    return _switch(False, False)


def push_region(label: str) -> int:
    kymo.begin(label)
    return SUCCESS


def pop_region(label: str) -> int:
    kymo._end_named(label)
    return SUCCESS


def error_string(code: int) -> str:
    return "Success" if code == SUCCESS else "Unknown error"


class Region(kymo.region):
    """A decorator and a context manager."""

    def __init__(self, label: str) -> None:
        super().__init__(label)

    def start(self) -> None:
        push_region(self.name)

    def stop(self) -> None:
        pop_region(self.name)

    def runcall(
        self, function: Callable[..., _Result], *arguments: object, **keywords: object
    ) -> _Result:
        with self:
            return function(*arguments, **keywords)


region = Region
