#!/usr/bin/env python3
"""Load a timemory file with Hatchet: hatchet_totals.py FILE METRIC.

Prints JSON with each name's calls, inclusive sum and exclusive sum, over all threads and ranks.
"""

import json
import sys

import hatchet


def main() -> None:
    path, metric = sys.argv[1:]
    table = hatchet.GraphFrame.from_timemory(path).dataframe
    columns = ["count", f"sum.{metric} (inc)", f"sum.{metric}"]
    sums = table.groupby("name")[columns].sum()
    json.dump({name: [float(it) for it in row] for name, row in sums.iterrows()}, sys.stdout)


if __name__ == "__main__":
    main()
