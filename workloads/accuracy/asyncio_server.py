"""An asyncio server and its eight clients share one event loop, and talk over loopback."""

import asyncio
import html
import json
import random

import truth

ORDER = json.dumps({f"item{index}": {"count": index, "note": "<new>"} for index in range(120)})


def read_order(line: bytes) -> "list[tuple[str, int, str]]":
    items = []
    for name, item in json.loads(line).items():
        items.append((name, item["count"], item["note"]))
    return items


def render_page(items: "list[tuple[str, int, str]]") -> bytes:
    rows = []
    for name, count, note in items:
        rows.append(f"<tr><td>{name.title()}<td>{count * 1.19:.2f}<td>{html.escape(note)}")
    return "".join(rows).encode() + b"\n"


def check_page(page: bytes) -> int:
    checksum = 0
    for byte in page[:500]:
        checksum = (checksum * 31 + byte) % 65521
    return checksum


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while line := await reader.readline():
        items = truth.measure(read_order, line)
        await asyncio.sleep(random.uniform(0, 0.004))  # The database's answer.
        writer.write(truth.measure(render_page, items))
        await writer.drain()


async def client(port: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while truth.running():
        writer.write(ORDER.encode() + b"\n")
        truth.measure(check_page, await reader.readline())
        await asyncio.sleep(random.uniform(0, 0.004))


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    await asyncio.gather(*[client(port) for _ in range(8)])
    truth.finish()


asyncio.run(main())
