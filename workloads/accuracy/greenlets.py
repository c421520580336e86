"""Two greenlets take turns in one thread. Each gives way in the middle of a call."""

from typing import Callable

import gevent
import truth


def burn(turns: int) -> None:
    for _ in range(turns):
        pass


def light() -> None:
    truth.measure(burn, 300_000, name="light")
    gevent.sleep(0)
    truth.measure(burn, 300_000, name="light")


def heavy() -> None:
    truth.measure(burn, 900_000, name="heavy")
    gevent.sleep(0)
    truth.measure(burn, 900_000, name="heavy")


def repeat(function: Callable[[], None]) -> None:
    while truth.running():
        function()


gevent.joinall([gevent.spawn(repeat, light), gevent.spawn(repeat, heavy)])
truth.finish()
