"""Named regions and marks for Kymo's timeline. Without Kymo, every call does nothing.

with kymo.region("step"):
    kymo.mark("batch loaded")
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

__all__ = ["begin", "end", "is_recording", "mark", "progress", "region", "start", "stop"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _nothing(*_: object) -> None:
    pass


def _find(name: str) -> Callable[..., None]:
    """A function of Kymo's agent. It keeps the GIL, as it returns at once."""
    if sys.platform != "linux" or "KYMO_RECORDER" not in os.environ:
        return _nothing
    import ctypes

    try:
        function = ctypes.PyDLL(None)[f"kymo_agent_{name}"]
    except AttributeError:
        return _nothing
    function.restype = None
    return function


def _naming(name: str) -> Callable[..., None]:
    """The same for one whose first arguments are a text and its length."""
    function = _find(name)
    if function is _nothing:
        return _nothing
    from ctypes import c_size_t

    def tell(text: str, *rest: object) -> None:
        data = str(text).encode(errors="backslashreplace")
        function(data, c_size_t(len(data)), *rest)

    return tell


_begin, _mark, _progress = map(_naming, ["begin", "mark", "progress"])
_end, _switch = map(_find, ["end", "switch"])


def is_recording() -> bool:
    """Whether Kymo has started this process."""
    return _end is not _nothing


def begin(name: str) -> None:
    """Begins a region on this thread. Regions nest."""
    _begin(name)


def end() -> None:
    """Ends this thread's innermost region."""
    _end()


def mark(name: str) -> None:
    """Notes an instant."""
    _mark(name)


def progress(name: str) -> None:
    """For `kymo causal`: one piece of work is done."""
    _progress(name)


def start() -> None:
    """Opens a window, under `kymo run --profiler-api`."""
    _switch(True)


def stop() -> None:
    """Closes that window."""
    _switch(False)


_end_named = _naming("end_named")


class region:
    """A region around a `with` block, or around each call of a function that it decorates."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        _begin(self.name)

    def __exit__(self, *_: object) -> None:
        # By name, as the tasks of an event loop do not end theirs in order.
        _end_named(self.name)

    def __call__(self, function: _Function) -> _Function:
        if not is_recording():
            return function
        import inspect

        @functools.wraps(function)
        def call(*arguments: object, **keywords: object) -> object:
            with self:
                return function(*arguments, **keywords)

        @functools.wraps(function)
        async def wait(*arguments: object, **keywords: object) -> object:
            with self:
                return await function(*arguments, **keywords)

        @functools.wraps(function)
        def generate(*arguments: object, **keywords: object) -> Generator[object, object, object]:
            with self:
                inner = cast("Generator[object, object, object]", function(*arguments, **keywords))
                return (yield from inner)

        if inspect.isgeneratorfunction(function):
            return cast(_Function, generate)
        return cast(_Function, wait if inspect.iscoroutinefunction(function) else call)
