"""Prints the rows of queries as DuckDB answers them. Usage: duckdb_query.py SQL..."""

import sys

import duckdb

for query in sys.argv[1:]:
    for row in duckdb.execute(query).fetchall():
        print(*row, sep="|")
