"""Calls of every kind, as the first argument chooses. It prints the counts as counted.h does."""

import asyncio
import cProfile
import multiprocessing
import pstats
import sys
import threading
import time


def counted(**calls):
    for name, count in calls.items():
        print("calls", name, count, file=sys.stderr)


def leaf(*_):
    pass


def numbers():
    for number in range(5):
        leaf()
        yield number


def fail(depth):
    if depth == 0:
        raise ValueError("planted")
    fail(depth - 1)


async def task():
    for _ in range(3):
        await asyncio.sleep(0.01)
        leaf()


async def tasks():
    await asyncio.gather(*(task() for _ in range(4)))


class Table:
    def __init__(self):
        pass

    def __getitem__(self, key):
        return key

    @property
    def size(self):
        return 0

    def nest(self):
        def inner():
            pass

        inner()


def work(count):
    for _ in range(count):
        leaf()


def kinds():
    assert sum(numbers()) + sum(numbers()) == 20
    for _ in range(3):
        try:
            fail(4)
        except ValueError:
            leaf()
    asyncio.run(tasks())
    # Often enough for the interpreter to specialise each.
    for _ in range(300):
        table = Table()
        assert table[1] + table.size == 1
    table.nest()
    threads = [threading.Thread(target=work, args=(1000,)) for _ in range(3)]
    [it.start() for it in threads]
    [it.join() for it in threads]
    for method in ["fork", "spawn"]:
        child = multiprocessing.get_context(method).Process(target=work, args=(100,))
        child.start()
        child.join()
    counted(numbers=2, fail=15, task=4, work=5, leaf=10 + 3 + 12 + 3000 + 200)
    counted(**{"Table.__init__": 300, "Table.size": 300, "Table.nest.<locals>.inner": 1})


def forever():
    while True:
        leaf()


def traceback():
    threading.Thread(target=forever, daemon=True).start()
    fail(3)


def descend(depth):
    return depth and descend(depth - 1) + 1


def deep():
    try:
        descend(10**6)
    except RecursionError as error:
        depth, step = 0, error.__traceback__
        while step := step.tb_next:
            depth += 1
        print(depth)
    sys.setrecursionlimit(10**6)
    print(descend(200_000 if sys.version_info >= (3, 11) else 10_000))
    leaf()
    counted(leaf=1)


def own_tools():
    profile = cProfile.Profile()
    profile.runcall(work, 50)
    print([it[0] for key, it in pstats.Stats(profile).stats.items() if key[2] == "leaf"])
    for install in [sys.settrace, sys.setprofile]:
        events = []
        install(lambda frame, event, _, events=events: events.append(event))
        work(2)
        install(None)
        print(events, sys.getprofile())
    counted(leaf=54)


def shown(number, real, text, other, *, flag=True):
    return lambda: number


def details():
    shown(-7, 0.5, "é" * 100, Table())
    items = []
    for _ in range(100):
        items.append(divmod(7, 2))
    try:
        divmod(1, 0)
    except ZeroDivisionError:
        leaf()


def many_texts():
    for number in range(210_000):
        take(f"text {number}")
    slow()


def take(text):
    pass


def slow():
    time.sleep(0.001)


def hot():
    for _ in range(300):
        work(10_000)
        slow()


def late():
    leaf()


def phases():
    work(10)
    time.sleep(1.5)
    late()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
