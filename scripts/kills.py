"""Kills a program, its recorder or both at random moments, and checks what is left.

Usage: kills.py [--kymo PATH] [--seed N] [ROUNDS]
"""

from __future__ import annotations

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from kill_rounds import REPOSITORY, run_rounds

# A program whose recorder has died waits 2 s for it, once.
PATIENCE_SECONDS = 60
OPTIONS = [[], ["--functions"], ["--functions", "--locks", "--last", "1"], ["--budget", "5"]]
VICTIMS = ["program", "recorder", "both"]


def children(pid: int) -> list[int]:
    try:
        lists = [it.read_text() for it in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return []
    return [int(child) for child in " ".join(lists).split()]


def kill_program(recorder: int) -> None:
    """It may not have started yet, or may have ended."""
    for child in children(recorder):
        try:
            handle = os.pidfd_open(child)
        except ProcessLookupError:
            continue
        try:
            if Path(f"/proc/{child}/comm").read_text() == "fib\n" and child in children(recorder):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
        except OSError:
            pass
        os.close(handle)


def reap_all(deadline: float) -> dict[str, int] | None:
    """Each status by its process's name, unless one lives on. Orphans become children here."""
    statuses: dict[str, int] = {}
    while time.monotonic() < deadline:
        try:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return statuses
        if ended is None:
            time.sleep(0.002)
        else:
            name = Path(f"/proc/{ended.si_pid}/comm").read_text().strip()
            statuses[name] = os.waitpid(ended.si_pid, 0)[1]
    return None


def shared_memory() -> set[str]:
    """That which can outlive a process."""
    segments = Path("/proc/sysvipc/shm").read_text().splitlines()
    return {*os.listdir("/dev/shm"), *(it.split()[1] for it in segments)}


def play(kymo: str, folder: Path, options: list[str], victim: str, delay: float) -> str:
    """Returns what came of it, or exits with the fault."""
    run, memory = folder / "run.kymo", shared_memory()
    shutil.rmtree(run, ignore_errors=True)
    command = [kymo, "run", "-o", str(run), *options, "--", "./fib", "31" if options else "37"]
    with open(folder / "stdout", "w") as stdout:
        recorder = subprocess.Popen(
            command, cwd=folder, stdout=stdout, stderr=subprocess.DEVNULL, start_new_session=True
        )
    time.sleep(delay)
    if victim == "program":
        kill_program(recorder.pid)
    else:
        (os.killpg if victim == "both" else os.kill)(recorder.pid, signal.SIGKILL)

    def require(is_so: object, fault: str) -> None:
        if not is_so:
            sys.exit(f"{fault}, after killing {victim} {delay:.4f} s into {command}")

    statuses = reap_all(time.monotonic() + PATIENCE_SECONDS)
    if statuses is None:
        os.killpg(recorder.pid, signal.SIGKILL)
    require(statuses is not None, "A process hangs or is left over")
    is_harmed = victim == "recorder" and (statuses or {}).get("fib", 0) != 0
    require(not is_harmed, f"The program did not run on to its end: {statuses}")
    require(shared_memory() <= memory, "Shared memory is left over")
    has_finished = "inner=" in (folder / "stdout").read_text()
    if not any(run.glob("*/catalog")):
        require(not has_finished and victim != "program", "There is no run")
        return "killed before it had begun a run"
    read = subprocess.run(
        [kymo, "report", run, "--json"], check=False, capture_output=True, text=True
    )
    require(read.returncode == 0, f"The run is unreadable: {read.stderr}")
    report = json.loads(read.stdout)
    require(report["complete"] or victim != "program", "The run is cut")
    require(report["complete"] or "cut" in report["gaps"][0], "The run does not say that it is cut")
    if victim == "recorder" and not has_finished:
        require("fib" not in (statuses or {}), "The program gave no result")
        return "killed before it had started the program"
    state = "whole" if report["complete"] else "cut"
    return f"the run is {state}, and the program {'finished' if has_finished else 'did not finish'}"


def play_round(kymo: str, folder: Path, chance: random.Random) -> str:
    # Much happens in the first milliseconds, so those get more than their share.
    options, delay = chance.choice(OPTIONS), 0.25 * chance.random() ** 2
    victim = chance.choice(VICTIMS)
    return f"{victim}: {play(kymo, folder, options, victim, delay)}"


if __name__ == "__main__":
    FLAGS = ["-O2", "-fno-inline", "-fno-optimize-sibling-calls"]
    SOURCE = str(REPOSITORY / "workloads/fib.c")
    run_rounds(__doc__, 1000, ["cc", *FLAGS, "-o", "fib", SOURCE], play_round)
