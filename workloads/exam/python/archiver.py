"""Healthy: two threads compress and hash blocks, in calls that release the GIL."""

import hashlib
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

BLOCKS = 200
TEXT = bytes(random.Random(1).choices(b"etaoin shrdlu", k=300_000))


def archive_block(number: int) -> str:
    return hashlib.sha256(zlib.compress(TEXT[number:])).hexdigest()


def main() -> None:
    with ThreadPoolExecutor(max_workers=2) as pool:
        print(len(set(pool.map(archive_block, range(BLOCKS)))), "distinct blocks")


main()
