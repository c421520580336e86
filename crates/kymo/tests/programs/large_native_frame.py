"""Takes turns at Python code and at `select`, whose frame is larger than a sample's copy of the stack.

It runs for long enough that Kymo may begin to skip readings of Python's frames.
"""

import select
import time


def poll():
    select.select([], [], [], 0)


def work(depth):
    return sum(map(work, [depth - 1])) if depth else 0


while time.process_time() < 12:
    poll()
    work(10)
