"""What kills.py and attach_kills.py share: their options, their set-up and their table of outcomes."""

from __future__ import annotations

import argparse
import collections
import ctypes
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
SET_CHILD_SUBREAPER = 36


def run_rounds(
    description: str,
    default_rounds: int,
    build: list[str],
    play_round: Callable[[str, Path, random.Random], str],
) -> None:
    """Runs `build` in a new folder, and then counts what `play_round` returns for Kymo and that folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rounds", nargs="?", type=int, default=default_rounds)
    parser.add_argument("--kymo", default=REPOSITORY / "target/release/kymo")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    kymo = shutil.which(arguments.kymo)
    if kymo is None:
        parser.error(f"{arguments.kymo} is missing. Run `cargo build --release`, or give --kymo")
    if ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        sys.exit("Orphans cannot be adopted here, so leftover processes would not be seen.")

    chance, outcomes = random.Random(arguments.seed), collections.Counter[str]()
    with tempfile.TemporaryDirectory(prefix="kymo-kills-") as folder:
        subprocess.run(build, cwd=folder, check=True)
        for _ in range(arguments.rounds):
            outcomes[play_round(os.path.abspath(kymo), Path(folder), chance)] += 1
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:5} {outcome}")
