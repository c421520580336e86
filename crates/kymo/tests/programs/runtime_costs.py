"""runtime_costs.py MODE: spends its time in the interpreter's own services."""

import gc
import importlib
import json
import sys
import threading
import time


def allocate(seconds):
    kept = []
    end = time.process_time() + seconds
    while time.process_time() < end:
        kept.append([[] for _ in range(1000)])


class Finalized:
    def __del__(self):
        spin(0.1)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def drop_cycle():
    cycle = Finalized()
    cycle.itself = cycle
    del cycle
    gc.collect()


def collections():
    """Prints the collector's statistics, and its time by the program's own clock."""
    total = 0
    before = gc.get_stats()

    def measure(phase, info):
        nonlocal total
        total += time.perf_counter_ns() * (1 if phase == "stop" else -1)

    gc.callbacks.append(measure)
    worker = threading.Thread(target=allocate, args=[0.4])
    worker.start()
    worker.join()
    drop_cycle()
    gc.disable()
    print(json.dumps({"before": before, "after": gc.get_stats(), "total_ns": total}))


def callbacks():
    """Prints what a program can see of the collector's callbacks."""
    gc.collect()
    gc.disable()
    print(gc.callbacks, gc.collect())

    def show(phase, info):
        print(phase, list(info), info["generation"], info["collected"])

    def once(phase, info):
        show(phase, info)
        gc.callbacks.remove(once)

    class Failing:
        def __call__(self, phase, info):
            raise ValueError(phase)

        def __repr__(self):
            return "failing"

    sys.stderr = sys.stdout
    gc.callbacks.extend([Failing(), once, show, show])
    gc.collect(1)
    for name in ["posix", "gc"]:
        del sys.modules[name]
        again = importlib.import_module(name)
    print(again.callbacks is gc.callbacks, len(again.callbacks))
    gc.callbacks.clear()

    def descend(kept):
        try:
            descend([[], [], kept])
        except RecursionError:
            for _ in kept * 10:
                kept = [kept]

    gc.set_threshold(1)
    gc.enable()
    descend([])
    gc.disable()
    gc.collect()


def compete():
    spin(0.3)


def wait_for_lock(lock):
    lock.acquire()


def wait_for_event(event):
    event.wait()


def gil():
    lock, event = threading.Lock(), threading.Event()
    lock.acquire()
    threads = [threading.Thread(target=compete) for _ in range(2)]
    waiter = threading.Thread(target=wait_for_lock, args=[lock])
    for thread in [waiter, *threads]:
        thread.start()
    for thread in threads:
        thread.join()
    threading.Timer(0.3, event.set).start()
    wait_for_event(event)
    lock.release()


def imports():
    with open("slow_module.py", "w") as file:
        file.write("import __main__\n__main__.spin(0.2)\n")
    sys.path.insert(0, "")
    importlib.import_module("slow_module")


globals()[sys.argv[1]]()
