"""Works at the bottom of a recursion whose depth is the first argument."""

import sys
import time


def down(depth):
    if depth:
        return 1 + down(depth - 1)
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        for _ in range(5000):
            pass
    return 0


sys.setrecursionlimit(1_000_000)
down(int(sys.argv[1]))
