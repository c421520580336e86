"""Eight functions with equal work, each about 0.1 ms a call.

Usage: eight_functions.py ROUNDS PERCENT, where f3 does PERCENT of the others' work.
"""

import sys
from typing import Any

STEPS = 5000
SOURCE = """
def f{index}():
    total = 0
    for step in range({steps}):
        total += step
"""

rounds, percent = (int(argument) for argument in sys.argv[1:])
scope: dict[str, Any] = {}
for index in range(8):
    steps = STEPS * percent // 100 if index == 3 else STEPS
    exec(SOURCE.format(index=index, steps=steps), scope)  # noqa: S102
functions = [scope[f"f{index}"] for index in range(8)]
for _ in range(rounds):
    for function in functions:
        function()
