"""Batches of log lines pass through a chain of generators, with a pause after every few."""

import re
import time
from collections.abc import Iterator

import truth

PATTERN = re.compile(r"(\w+) /(\w+)/(\d+) (\d+)ms")


def log_lines() -> "Iterator[list[str]]":
    while True:
        batch = []
        for index in range(100):
            batch.append(f"GET /page{index % 7}/{index} {index * 3}ms")
        yield batch


def log_records(source: "Iterator[list[str]]") -> "Iterator[list[tuple[str, int]]]":
    while True:
        records = []
        for line in truth.measure(next, source, name="log_lines"):
            if found := PATTERN.match(line):
                records.append((found[2], int(found[4])))
        yield records


def page_totals(source: "Iterator[list[tuple[str, int]]]") -> "Iterator[dict[str, float]]":
    totals: dict[str, float] = {}
    while True:
        for page, duration in truth.measure(next, source, name="log_records"):
            totals[page] = totals.get(page, 0) * 0.99 + duration**0.5
        yield totals


pipeline = page_totals(log_records(log_lines()))
while truth.running():
    for _ in range(3):
        truth.measure(next, pipeline, name="page_totals")
    time.sleep(0.0002)
truth.finish("page_totals;log_records;log_lines")
