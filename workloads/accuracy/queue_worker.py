"""A worker thread takes jobs of about 1 ms from a queue, and is asleep most of the time."""

import queue
import random
import threading
import time

import truth

jobs: "queue.Queue[bool]" = queue.Queue()


def process() -> None:
    total = 0
    for number in range(40_000):
        total += number


def worker() -> None:
    while jobs.get():
        truth.measure(process)


thread = threading.Thread(target=worker)
thread.start()
while truth.running():
    jobs.put(True)
    time.sleep(random.uniform(0.002, 0.007))
jobs.put(False)
thread.join()
truth.finish()
