"""Four pooled threads wait for input, count words with the GIL, and compress without it."""

import random
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import truth

WORDS = [f"word{random.randrange(500)}" for _ in range(8000)]
TEXT = " ".join(WORDS[:3000]).encode()


def count_words() -> "dict[str, int]":
    counts: dict[str, int] = {}
    for word in WORDS:
        counts[word] = counts.get(word, 0) + 1
    return counts


def rank_words(counts: "dict[str, int]") -> "list[str]":
    return sorted(counts, key=lambda word: (-counts[word], word))[:10]


def pack_text() -> bytes:
    return zlib.compress(TEXT)


def job(delay: float) -> None:
    time.sleep(delay)
    counts = truth.measure(count_words)
    truth.measure(rank_words, counts)
    truth.measure(pack_text)


with ThreadPoolExecutor(4) as pool:
    while truth.running():
        list(pool.map(job, [random.uniform(0.001, 0.01) for _ in range(32)]))
truth.finish()
