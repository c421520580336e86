"""One function of pure Python takes turns with four that spend their time in C, 0.2 ms each."""

import hashlib
import json
import random

import truth

DATA = bytes(150_000)
NUMBERS = [random.random() for _ in range(2000)]
TEXT = json.dumps(NUMBERS[:1000])


def pure() -> None:
    total = 0
    for number in range(8000):
        total += number


def hashing() -> None:
    hashlib.md5(DATA).digest()


def sorting() -> None:
    sorted(NUMBERS)


def loading() -> None:
    json.loads(TEXT)


def copying() -> None:
    for _ in range(30):
        bytearray(DATA)


while truth.running():
    for function in [pure, hashing, sorting, loading, copying]:
        truth.measure(function)
truth.finish()
