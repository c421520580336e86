"""Writes `access.log`, 32 MiB of a web server's log, for `xz` to compress with two threads.

Blocks of 1 MiB are healthy. Blocks of 28 MiB are a fault: one thread gets most of the file.
"""

import random

SIZE = 32 * 1024 * 1024

random.seed(1)
with open("access.log", "w") as log:
    written = 0
    while written < SIZE:
        user, item, length = random.randrange(500), random.randrange(9999), random.randrange(9999)
        written += log.write(f'user{user} "GET /items/{item} HTTP/1.1" 200 {length}\n')
