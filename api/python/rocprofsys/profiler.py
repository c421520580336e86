"""Chooses and labels calls by the rules of rocprofiler-systems, and passes them to Kymo."""

from __future__ import annotations

import enum
import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, ClassVar, TypeVar, cast

import kymo

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")

_OWN_FOLDERS = tuple(os.path.dirname(it) + os.sep for it in (__file__, kymo.__file__))
_tell = kymo._naming("python_call")
_annotate = kymo._naming("python_annotation")


class Config:
    """What is profiled, and how it is labelled."""

    trace_c = False
    include_args = False
    include_line = False
    include_filename = False
    full_filepath = False
    include_internal = False
    annotate_trace = False
    verbosity = 0
    include_functions: ClassVar[list[str]] = []
    exclude_functions: ClassVar[list[str]] = []
    restrict_functions: ClassVar[list[str]] = []
    include_modules: ClassVar[list[str]] = []
    exclude_modules: ClassVar[list[str]] = []
    restrict_modules: ClassVar[list[str]] = []


class _Verdict(enum.Enum):
    SHOWN = enum.auto()
    PASSED_OVER = enum.auto()
    HIDDEN_WITH_CALLEES = enum.auto()


class _Thread(threading.local):
    def __init__(self) -> None:
        # For each open call: its frame, whether it is written in C, and its label if it is shown.
        self.calls: list[tuple[FrameType, bool, str | None]] = []
        self.hidden_from: int | None = None
        self.outer_profilers: list[Any] = []


_thread = _Thread()


def _matches(patterns: list[str], text: str) -> bool:
    return any(re.search(it, text) for it in patterns)


def _judge(function: str, path: str) -> _Verdict:
    if path.startswith(_OWN_FOLDERS) and not Config.include_internal:
        return _Verdict.PASSED_OVER
    if Config.restrict_functions:
        return _shown_if(_matches(Config.restrict_functions, function))
    if _matches(Config.include_functions, function):
        return _Verdict.SHOWN
    if _matches(Config.exclude_functions, function):
        return _Verdict.HIDDEN_WITH_CALLEES
    if _matches(["^<.*>$"], function):
        return _Verdict.PASSED_OVER
    if Config.restrict_modules:
        return _shown_if(_matches(Config.restrict_modules, path))
    excluded = [*Config.exclude_modules, r"^<.*>$|(encoder|decoder|threading)\.py$"]
    return _shown_if(_matches(Config.include_modules, path) or not _matches(excluded, path))


def _shown_if(condition: bool) -> _Verdict:
    return _Verdict.SHOWN if condition else _Verdict.PASSED_OVER


def _show(value: object) -> str:
    try:
        return repr(value)
    except Exception:  # noqa: BLE001 - any may come from a `self` whose `__init__` has not run
        return f"<{type(value).__name__}>"


def _label(function: str, frame: FrameType, is_native: bool) -> str:
    code = frame.f_code
    if Config.include_args and not is_native:
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        values = frame.f_locals
        function += f"({', '.join(f'{it}={_show(values[it])}' for it in names if it in values)})"
    line = f":{frame.f_lineno}" if Config.include_line else ""
    if not Config.include_filename:
        return function + line
    file = code.co_filename if Config.full_filepath else os.path.basename(code.co_filename)
    return f"[{function}][{file}{line}]"


def _annotate_call(frame: FrameType, code: CodeType) -> None:
    _annotate(f"file\0{code.co_filename}", False, 0)
    for name, number in [
        ("line", frame.f_lineno),
        ("lasti", frame.f_lasti),
        ("argcount", code.co_argcount),
        ("nlocals", code.co_nlocals),
        ("stacksize", code.co_stacksize),
    ]:
        _annotate(f"{name}\0", True, number)


def _enter(frame: FrameType, function: str, is_native: bool) -> None:
    label, code = None, frame.f_code
    verdict = _judge(function, code.co_filename) if _thread.hidden_from is None else None
    if verdict is _Verdict.HIDDEN_WITH_CALLEES:
        _thread.hidden_from = len(_thread.calls)
    elif verdict is _Verdict.SHOWN:
        label = _label(function, frame, is_native)
        _tell(label, True)
        if Config.annotate_trace:
            _annotate_call(frame, code)
    _thread.calls.append((frame, is_native, label))


def _leave() -> None:
    *_, label = _thread.calls.pop()
    if _thread.hidden_from == len(_thread.calls):
        _thread.hidden_from = None
    if label is not None:
        _tell(label, False)


def profiler_function(frame: FrameType, event: str, argument: Any) -> None:
    """For `sys.setprofile`."""
    is_native = event.startswith("c_")
    if event == "call":
        _enter(frame, frame.f_code.co_name, False)
    elif event == "c_call":
        if Config.trace_c:
            _enter(frame, getattr(argument, "__name__", "?"), True)
    elif _thread.calls and _thread.calls[-1][:2] == (frame, is_native):
        _leave()


def profiler_init() -> None:
    """Nothing needs preparing."""


def profiler_finalize() -> None:
    """Stops profiling this thread, and ends its open calls."""
    if sys.getprofile() is profiler_function:
        sys.setprofile(None)
    while _thread.calls:
        _leave()


class _Scope:
    """Gives this thread another profile function for a while."""

    def _function(self) -> Any:
        raise NotImplementedError

    def start(self) -> None:
        if kymo.is_recording():
            _thread.outer_profilers.append((sys.getprofile(), len(_thread.calls)))
            sys.setprofile(self._function())

    def stop(self) -> None:
        if _thread.outer_profilers:
            outer, depth = _thread.outer_profilers.pop()
            sys.setprofile(None)
            while len(_thread.calls) > depth:
                _leave()
            # The calls that led here have returned unseen.
            while _thread.calls and _thread.calls[-1][0].f_code.co_filename == __file__:
                _leave()
            sys.setprofile(outer)

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def runcall(
        self, function: Callable[..., _Result], *arguments: object, **keywords: object
    ) -> _Result:
        with self:
            return function(*arguments, **keywords)

    def __call__(self, function: _Function) -> _Function:
        return cast(
            _Function, functools.wraps(function)(lambda *a, **k: self.runcall(function, *a, **k))
        )


class Profiler(_Scope):
    """A decorator and a context manager, inside which calls are profiled."""

    _conditions: ClassVar[list[Callable[[], bool]]] = []

    @classmethod
    def condition(cls, is_met: Callable[[], bool]) -> None:
        """Profiles only while that says so."""
        cls._conditions[:] = [is_met]

    @classmethod
    def is_enabled(cls) -> bool:
        return all(is_met() for is_met in cls._conditions)

    def _function(self) -> Any:
        return profiler_function if self.is_enabled() else sys.getprofile()

    def run(self, statement: str | CodeType) -> None:
        names = vars(sys.modules["__main__"])
        self.runctx(statement, names, names)

    def runctx(
        self, statement: str | CodeType, globals: dict[str, Any], locals: dict[str, Any]
    ) -> None:
        with self:
            exec(statement, globals, locals)  # noqa: S102 - as `cProfile.runctx` does


class FakeProfiler(_Scope):
    """The same, inside which they are not."""

    def _function(self) -> None:
        return None
