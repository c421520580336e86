"""Healthy: the main thread parses log records, beside a heartbeat thread that is mostly asleep."""

import collections
import json
import re
import threading

RECORDS = 500_000
PATH = re.compile(r"/api/(\w+)/\d+")


def send_heartbeats(stop: threading.Event) -> None:
    while not stop.wait(0.1):
        print("alive", flush=True)


def read_record(number: int) -> str:
    return json.dumps({"path": f"/api/table{number % 50}/{number}", "tags": ["web", "eu"]})


def table_of(record: str) -> str:
    match = PATH.match(json.loads(record)["path"])
    return match[1] if match else "unknown"


def main() -> None:
    stop = threading.Event()
    heartbeat = threading.Thread(target=send_heartbeats, args=(stop,))
    heartbeat.start()
    tables = collections.Counter(table_of(read_record(number)) for number in range(RECORDS))
    stop.set()
    heartbeat.join()
    print(tables.most_common(1))


main()
