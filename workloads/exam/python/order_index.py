"""Answers queries about orders, from a large index that stays in memory.

Fault: the index and the answers are millions of containers, which the garbage collector walks again
and again, though none is in a cycle. With `repaired`, the collector is off.
"""

import gc
import sys

ORDERS = 250_000
QUERIES = 12


class Order:
    def __init__(self, number: int) -> None:
        self.customer = number % 5000
        self.items = [[number % 97, 1], [number % 89, 2]]


def load_orders() -> list[Order]:
    return [Order(number) for number in range(ORDERS)]


def list_purchases(orders: list[Order], first: int) -> list[list[list[int]]]:
    return [[[order.customer], order.items[0]] for order in orders[first::4]]


def main() -> None:
    if "repaired" in sys.argv:
        gc.disable()
    orders = load_orders()
    rows = 0
    for query in range(QUERIES):
        rows += len(list_purchases(orders, query % 4))
    print(rows, "rows")


main()
