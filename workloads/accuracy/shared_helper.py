"""Three callers spend 20 to 200 µs each in the same native call, between very short sleeps."""

import random
import time

import truth

NUMBERS = [random.random() for _ in range(2000)]
SMALL, MEDIUM = NUMBERS[:500], NUMBERS[:1000]


def median(numbers: "list[float]") -> float:
    return sorted(numbers)[len(numbers) // 2]


def last_minute() -> float:
    return median(SMALL)


def last_hour() -> float:
    return median(MEDIUM)


def last_day() -> float:
    return median(NUMBERS)


while truth.running():
    for _ in range(3):
        truth.measure(last_minute)
        time.sleep(0.00002)
    truth.measure(last_hour)
    truth.measure(last_day)
truth.finish()
