"""`python -m rocprofsys [options] -- script.py [arguments]`"""

from __future__ import annotations

import argparse
import builtins
import contextlib
import os
import re
import runpy
import shutil
import sys
import threading

import kymo

from . import Config, FakeProfiler, Profiler, initialize, profiler_function


def _switch(text: str) -> bool:
    words = {"on": True, "true": True, "yes": True, "1": True}
    words |= {"off": False, "false": False, "no": False, "0": False}
    if text.lower() not in words:
        raise argparse.ArgumentTypeError("write on or off")
    return words[text.lower()]


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{error}. Write a regular expression") from None
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m rocprofsys", "%(prog)s [options] -- SCRIPT [ARG...]"
    )
    add = parser.add_argument
    add("-b", "--builtin", action="store_true", help="profile only what `profile` marks")
    for kind, prefix in [("function", "-"), ("module", "-M")]:
        for rule in ["include", "exclude", "restrict"]:
            flags = prefix + rule[0].upper(), f"--{kind}-{rule}"
            add(
                *flags,
                dest=f"{rule}_{kind}s",
                nargs="+",
                type=_pattern,
                default=[],
                metavar="REGEX",
            )
    add("--label", nargs="*", choices=["args", "file", "line"], default=[])
    for names in [("-F", "--full-filepath"), ("--trace-c",), ("-a", "--annotate-trace")]:
        add(*names, nargs="?", type=_switch, const=True, default=False, metavar="BOOL")
    add("-c", "--config", metavar="FILE", help="not read; give settings to `kymo run`")
    add("-s", "--setup", metavar="FILE", help="code to run first, unprofiled")
    add("-v", "--verbosity", type=int, default=0)
    return parser


def _start_under_kymo(parser: argparse.ArgumentParser) -> None:
    program = shutil.which("kymo")
    if "KYMO_RECORDER" in os.environ:
        parser.error("this Python does not load Kymo's agent. Use one that is dynamically linked")
    if program is None:
        parser.error("`kymo` is not on the PATH. Add it, or put `kymo run --` before this command")
    command = getattr(sys, "orig_argv", [sys.executable, "-m", "rocprofsys", *sys.argv[1:]])
    os.execv(program, [program, "run", "--", sys.executable, *command[1:]])


def main() -> None:
    parser, words = _parser(), sys.argv[1:]
    if not words or not words[0].startswith("-"):
        own, command = list[str](), words
    elif "--" in words:
        own, command = words[: words.index("--")], words[words.index("--") + 1 :]
    else:
        own, command = words, []
    options = parser.parse_args(own)
    if not command or not os.path.exists(command[0]):
        parser.error("name a script that exists, after `--`")
    if not kymo.is_recording():
        _start_under_kymo(parser)
    if options.config:
        print(f"rocprofsys: {options.config} is not read. Use `kymo run`'s flags", file=sys.stderr)

    for name in vars(options).keys() & vars(Config).keys():
        setattr(Config, name, getattr(options, name))
    Config.include_args, Config.include_filename, Config.include_line = (
        it in options.label for it in ["args", "file", "line"]
    )
    marks = {"profile": Profiler(), "trace": Profiler()}
    vars(builtins).update(marks, noprofile=FakeProfiler(), notrace=FakeProfiler())
    sys.argv[:] = command
    sys.path[0] = os.path.dirname(os.path.abspath(command[0]))
    initialize(command)
    names = runpy.run_path(options.setup) if options.setup else {}
    with open(command[0], "rb") as file:
        code = compile(file.read(), command[0], "exec", dont_inherit=True)
    # The script must be `__main__`, for `pickle` and `multiprocessing` to find what it defines.
    script = sys.modules["__main__"] = type(sys)("__main__")
    vars(script).update(
        {it: names[it] for it in names if not it.startswith("__")}, __file__=command[0]
    )
    if not options.builtin:
        threading.setprofile(profiler_function)
    with contextlib.nullcontext() if options.builtin else Profiler():
        exec(code, vars(script))  # noqa: S102 - running the script is the purpose


if __name__ == "__main__":
    main()
