"""Reads and combines the `coverage.json` of runs. Summaries and points are that file's objects."""

from __future__ import annotations

import json
from typing import Any

Point = dict[str, Any]
Summary = dict[str, Any]

_KINDS = {"addresses": "address", "modules": "module", "functions": "function"}


def load(path: str) -> tuple[Summary, list[Point]]:
    with open(path, encoding="utf-8-sig") as file:
        coverage = json.load(file)["rocprofsys"]["coverage"]
    return coverage["summary"], coverage["details"]


def save(summary: Summary, details: list[Point], path: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        json.dump({"rocprofsys": {"coverage": {"summary": summary, "details": details}}}, file)


def concat(first: list[Point], second: list[Point]) -> list[Point]:
    """The points of both, with the counts of those that they share added up."""
    merged: dict[tuple[object, ...], Point] = {}
    for point in [*first, *second]:
        key = tuple(point[it] for it in _KINDS.values())
        merged.setdefault(key, {**point, "count": 0})["count"] += point["count"]
    return list(merged.values())


def get_summary(details: list[Point]) -> Summary:
    hit = [it for it in details if it["count"] > 0]
    covered, possible = (
        {kind: sorted({it[key] for it in points}) for kind, key in _KINDS.items()}
        for points in (hit, details)
    )
    shares = {it: len(covered[it]) / max(len(possible[it]), 1) for it in _KINDS}
    return {
        "count": len(hit),
        "size": len(details),
        "covered": covered,
        "possible": possible,
        "coverage": {"total": len(hit) / max(len(details), 1), **shares},
    }


def get_top(details: list[Point], n: int = 10) -> list[Point]:
    return sorted(details, key=lambda it: -it["count"])[:n]


def get_bottom(details: list[Point], n: int = 10) -> list[Point]:
    return sorted(details, key=lambda it: it["count"])[:n]
