"""Two passes go down the same recursion, up to 250 calls deep, and work at its bottom.

Only the outermost and innermost frames tell the passes apart.
"""

import random
import time
from typing import Callable

import truth


def descend(depth: int, visit: Callable[[], int]) -> int:
    if depth == 0:
        return truth.measure(visit)
    return descend(depth - 1, visit) + 1


def check_leaf() -> int:
    errors = 0
    for number in range(3000):
        errors += number % 7 == 0
    return errors


def emit_leaf() -> int:
    size = 0
    for number in range(6000):
        size += len(str(number))
    return size


def check_tree(depth: int) -> int:
    return descend(depth, check_leaf)


def emit_tree(depth: int) -> int:
    return descend(depth, emit_leaf)


while truth.running():
    depth = random.randrange(50, 250)
    truth.measure(check_tree, depth)
    truth.measure(emit_tree, depth)
    time.sleep(0.0003)
truth.finish("check_tree;check_leaf", "emit_tree;emit_leaf")
