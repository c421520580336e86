"""The Python interface of AMD's rocprofiler-systems, as a layer over `kymo`."""

from __future__ import annotations

import atexit
from collections.abc import Sequence

from . import coverage, user
from .profiler import (
    Config,
    FakeProfiler,
    Profiler,
    profiler_finalize,
    profiler_function,
    profiler_init,
)

__all__ = [
    "Config",
    "FakeProfiler",
    "Profiler",
    "config",
    "coverage",
    "finalize",
    "initialize",
    "is_finalized",
    "is_initialized",
    "noprofile",
    "profile",
    "profiler_finalize",
    "profiler_function",
    "profiler_init",
    "user",
]

config = Config
profile = Profiler
noprofile = FakeProfiler

_stages: set[str] = set()


def initialize(name: str | Sequence[str] = "") -> None:
    """Kymo records from the start of the process, and names it by its command."""
    _stages.add("initialized")


def finalize() -> None:
    """Stops profiling this thread. The run is written when the process ends."""
    profiler_finalize()
    _stages.add("finalized")


def is_initialized() -> bool:
    return "initialized" in _stages


def is_finalized() -> bool:
    return "finalized" in _stages


atexit.register(finalize)
