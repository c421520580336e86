"""Prices batches of invoices from a tariff that stays in memory.

Fault: `release_memory` forces a full collection after each batch, which walks the whole tariff and
frees nothing. With `repaired`, it is not called.
"""

import gc
import sys
from decimal import Decimal

ARTICLES = 100_000
BATCHES = 120
LINES = 10_000

Tariff = list[list[Decimal]]


def price_batch(tariff: Tariff, batch: int) -> Decimal:
    total = Decimal(0)
    for line in range(LINES):
        price, tax = tariff[(batch * LINES + line) * 7 % ARTICLES]
        total += round(price * (1 + line % 9) * (1 + tax), 2)
    return total


def release_memory() -> None:
    gc.collect()


def main() -> None:
    tariff = [[Decimal(number % 5000) / 100, Decimal("0.19")] for number in range(ARTICLES)]
    revenue = Decimal(0)
    for batch in range(BATCHES):
        revenue += price_batch(tariff, batch)
        if "repaired" not in sys.argv:
            release_memory()
    print(f"revenue {revenue}")


main()
