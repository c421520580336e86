"""Runs real programs alone and under Kymo, and prints a table of how they fared.

Usage: soak.py [--kymo PATH] [--jobs N] [--keep FOLDER] [NAME...]

The programs are in soak.toml. Those that need a GPU run only when they are named. Gaps go to stderr.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tomllib

REPOSITORY = Path(__file__).resolve().parent.parent
MODES = {
    "defaults": [],
    "everything": ["--functions", "--libraries", ".", "--python", "--locks"],
}
TIMEOUT_SECONDS = 900
HEADING = """\
| Program | Mode | Result | Seconds | Processes | Samples | Calls | Kernels | Gaps |
|---|---|---|---|---|---|---|---|---|"""


@dataclass
class Program:
    name: str
    title: str
    needs: str
    run: str
    prepare: str = "true"
    gpu: bool = False


@dataclass
class Outcome:
    status: int | None
    output: bytes
    seconds: float


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def execute(prefix: list[str], script: str, folder: Path) -> Outcome:
    """The status is None if it hung."""
    variables = {**os.environ, "REPOSITORY": str(REPOSITORY), "PORT": str(free_port())}
    began = time.monotonic()
    with open(folder / "stdout", "wb") as stdout, open(folder / "stderr", "wb") as stderr:
        child = subprocess.Popen(
            [*prefix, "sh", "-ec", script],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(TIMEOUT_SECONDS)
        status = child.returncode
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    return Outcome(status, (folder / "stdout").read_bytes(), time.monotonic() - began)


def attempt(program: Program, prefix: list[str], folder: Path) -> Outcome:
    folder.mkdir(parents=True)
    if execute([], program.prepare, folder).status != 0:
        cause = (folder / "stderr").read_text(errors="replace")
        sys.exit(f"{program.name} cannot be prepared. It needs {program.needs}.\n{cause}")
    return execute(prefix, program.run, folder)


def row(program: Program, mode: str, alone: Outcome, own: Outcome, kymo: str, run: Path) -> bool:
    """Prints it, and says whether all is well."""
    read = subprocess.run([kymo, "report", run, "--json"], check=False, capture_output=True)
    report = json.loads(read.stdout) if read.returncode == 0 else {}
    faults = {
        "**hung**": own.status is None,
        "**differs**": (own.status, own.output) != (alone.status, alone.output),
        "**unreadable**": not report.get("complete"),
    }
    counts = [
        len(report.get("processes", [])),
        report.get("samples", {}).get("total", 0),
        *(sum(it["calls"] for it in report.get(key, [])) for key in ("regions", "kernels")),
        len(report.get("gaps", [])),
    ]
    cells = [
        program.title,
        mode,
        next((fault for fault, is_there in faults.items() if is_there), "same"),
        f"{alone.seconds:.1f} → {own.seconds:.1f}",
        *(f"{count:,}" for count in counts),
    ]
    for gap in report.get("gaps", []):
        print(f"{program.name}, {mode}: {gap}", file=sys.stderr)
    print("|", " | ".join(cells), "|", flush=True)
    return not any(faults.values())


def soak(program: Program, kymo: str, root: Path, pool: ThreadPoolExecutor) -> bool:
    prefixes = {
        mode: [kymo, "run", "-o", "../" + mode + ".kymo", *MODES[mode], "--"] for mode in MODES
    }
    attempts = {
        mode: pool.submit(attempt, program, prefix, root / program.name / mode)
        for mode, prefix in {"alone": [], **prefixes}.items()
    }
    alone = attempts["alone"].result()
    if alone.status != 0 or not alone.output:
        cause = (root / program.name / "alone/stderr").read_text(errors="replace")[-2000:]
        sys.exit(f"{program.name} fails without Kymo. It needs {program.needs}.\n{cause}")
    runs = {mode: root / program.name / f"{mode}.kymo" for mode in MODES}
    verdicts = [row(program, it, alone, attempts[it].result(), kymo, runs[it]) for it in MODES]
    return all(verdicts)


def main() -> int:
    with open(REPOSITORY / "scripts/soak.toml", "rb") as file:
        programs = {name: Program(name, **it) for name, it in tomllib.load(file).items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(programs))
    parser.add_argument("--kymo", default=REPOSITORY / "target/release/kymo")
    parser.add_argument("--jobs", type=int, default=1, help="runs of a program at once")
    parser.add_argument("--keep", type=Path, help="a new folder for the runs and outputs")
    arguments = parser.parse_args()
    kymo = shutil.which(arguments.kymo)
    if kymo is None:
        parser.error(f"{arguments.kymo} is missing. Run `cargo build --release`, or give --kymo")
    for name in set(arguments.names) - set(programs):
        parser.error(f"there is no program {name!r}. Choose from: {', '.join(programs)}")
    names = arguments.names or [name for name, it in programs.items() if not it.gpu]

    print(HEADING)
    results = []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for name in names:
            with tempfile.TemporaryDirectory(prefix="kymo-soak-") as folder:
                root = (arguments.keep or Path(folder)).resolve()
                results.append(soak(programs[name], os.path.abspath(kymo), root, pool))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
