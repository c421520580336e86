"""Kills a recorder while it attaches to a waiting program, patches it or restores it.

The program fails if a wait of its own is interrupted or its code is damaged.

Usage: attach_kills.py [--kymo PATH] [--seed N] [ROUNDS]
"""

from __future__ import annotations

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from kill_rounds import REPOSITORY, run_rounds

PROGRAM = REPOSITORY / "crates/kymo/tests/programs/never_interrupted.c"
TIMEOUT_SECONDS = 60
# Kymo traces the program three times. A kill at a random time would seldom hit one of them.
STEPS = ["loading the agent", "patching", "restoring"]
LONGEST_DELAY_SECONDS = 0.001


def is_traced(thread: int) -> bool:
    return b"TracerPid:\t0\n" not in Path(f"/proc/{thread}/status").read_bytes()


def is_patched(program: subprocess.Popen[bytes]) -> bool:
    assert program.stdin and program.stdout
    program.stdin.write(b"\n")
    return program.stdout.readline() == b"patched\n"


def await_step(step: str, program: subprocess.Popen[bytes], recorder: int) -> bool:
    """Returns when the step has begun, and says whether a thread was then seen under ptrace."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    threads = [int(name) for name in os.listdir(f"/proc/{program.pid}/task")]
    maps = Path(f"/proc/{program.pid}/maps")
    if step != "loading the agent":
        while b"libkymo-agent" not in maps.read_bytes() and time.monotonic() < deadline:
            time.sleep(0.0002)
    if step == "restoring":
        while not is_patched(program) and time.monotonic() < deadline:
            time.sleep(0.0002)
        os.kill(recorder, signal.SIGINT)
    while time.monotonic() < deadline:
        traced = sum(is_traced(thread) for thread in threads)
        # Loading borrows one thread. The other steps stop them all.
        if traced > (0 if step == "loading the agent" else 1):
            return True
        if traced == 0 and is_patched(program) == (step != "restoring"):
            return False
    sys.exit(f"Kymo did not get to {step}")


def reap_orphans(program: int) -> None:
    """Waits for all children but the program. The recorder's orphans have become children."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    while others := [pid for pid in map(int, children.read_text().split()) if pid != program]:
        if time.monotonic() > deadline:
            sys.exit(f"Processes are left over: {others}")
        if not any(os.waitpid(pid, os.WNOHANG)[0] for pid in others):
            time.sleep(0.0002)


def play(kymo: str, folder: Path, step: str, delay: float, whole_group: bool) -> str:
    """Returns when the kill came, or exits with the fault."""
    pipe = subprocess.PIPE
    shutil.rmtree(folder / "run.kymo", ignore_errors=True)
    with subprocess.Popen([folder / "app"], stdin=pipe, stdout=pipe, bufsize=0) as program:
        assert program.stdin and program.stdout
        program.stdout.readline()
        recorder = subprocess.Popen(
            [kymo, "attach", str(program.pid), "-o", "run.kymo", "--functions", "--no-sample"],
            cwd=folder,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            was_traced = await_step(step, program, recorder.pid)
            if delay > 0:
                time.sleep(delay)
        finally:
            (os.killpg if whole_group else os.kill)(recorder.pid, signal.SIGKILL)
            recorder.wait()
        reap_orphans(program.pid)
        program.stdin.close()
        status = program.wait(TIMEOUT_SECONDS)
    if status != 0:
        sys.exit(f"The program ended with {status}, after a kill {delay:.5f} s into {step}")
    return f"{'after the start of' if was_traced else 'after the end of'} {step}"


def play_round(kymo: str, folder: Path, chance: random.Random) -> str:
    step, whole_group = chance.choice(STEPS), chance.random() < 0.5
    delay = chance.choice([0, LONGEST_DELAY_SECONDS * chance.random() ** 2])
    return f"killed {play(kymo, folder, step, delay, whole_group)}"


if __name__ == "__main__":
    run_rounds(__doc__, 10000, ["cc", "-O2", "-pthread", "-o", "app", str(PROGRAM)], play_round)
