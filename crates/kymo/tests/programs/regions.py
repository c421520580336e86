"""Uses the packages in api/python, as the first argument chooses."""

import asyncio
import sys

import kymo
import rocprofsys
from rocprofsys import coverage, user


@kymo.region("decorated")
def decorated(number):
    kymo.mark("mark")
    return number


@kymo.region("awaited")
async def awaited():
    await asyncio.sleep(0.02)


def own():
    with kymo.region("étape"):
        print(decorated(1), decorated(2))
    kymo.start()
    kymo.begin("windowed")
    asyncio.run(awaited())
    kymo.end()
    kymo.stop()


def helper():
    return abs(-1)


def hidden():
    helper()


@rocprofsys.noprofile()
def unprofiled():
    helper()


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def run():
    with user.region("marked"):
        print(fib(3))
    hidden()
    unprofiled()


def amds():
    rocprofsys.initialize(sys.argv)
    rocprofsys.config.include_args = True
    rocprofsys.config.exclude_functions = ["^hidden$"]
    fib(5)
    with rocprofsys.profile():
        run()
    rocprofsys.profile()(helper)()
    user.stop_thread_trace()
    rocprofsys.profile().runcall(fib, 6)
    rocprofsys.finalize()
    print(rocprofsys.is_initialized(), rocprofsys.is_finalized())


def launched():
    run()
    profile(fib)(2)  # noqa: F821
    sys.exit(3)


def covered():
    summary, details = coverage.load("run.kymo/coverage.json")
    assert coverage.get_summary(details) == summary, (coverage.get_summary(details), summary)
    coverage.save(summary, coverage.concat(details, details), "twice.json")
    [top] = coverage.get_top(coverage.load("twice.json")[1], 1)
    print(top["function"], top["count"], coverage.get_bottom(details, 1)[0]["count"] <= 1)


globals()[sys.argv[1]]()
