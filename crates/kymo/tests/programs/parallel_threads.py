"""Four threads call the same new functions at the same time, and then work in one line."""

import threading

THREADS = 4
FUNCTIONS = [eval("lambda: 0") for _ in range(2000)]
for function in FUNCTIONS:
    function.__code__ = function.__code__.replace(co_qualname="fresh")
together = threading.Barrier(THREADS)


def spin() -> None:
    together.wait()
    for function in FUNCTIONS:
        function()
    for _ in range(20):
        sum(range(200_000))  # Nearly all the time is here.


threads = [threading.Thread(target=spin) for _ in range(THREADS)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
