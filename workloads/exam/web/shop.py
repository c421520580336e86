"""A WSGI application that renders a catalogue in pure Python.

It is healthy with two worker processes. One worker with two threads is a fault, as the threads take
turns at the GIL.
"""

import html
from collections.abc import Callable

PRODUCTS = [(f"Bolt <M{number}> & nut", number * 37 % 1000) for number in range(25_000)]


def render_catalogue() -> bytes:
    """Renders every product, and returns the first page of them."""
    rows = []
    for name, cents in PRODUCTS:
        rows.append(f"<tr><td>{html.escape(name)}</td><td>{cents / 100:.2f}</td></tr>")
    return "\n".join(rows[:100]).encode()


def application(
    environment: dict[str, object], start_response: Callable[[str, list[tuple[str, str]]], object]
) -> list[bytes]:
    page = render_catalogue()
    start_response("200 OK", [("Content-Type", "text/html"), ("Content-Length", str(len(page)))])
    return [page]
