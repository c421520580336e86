"""A pipeline of two stages with a queue between them: one encodes packets, and one checksums them.

Fault: the stages are threads, and both are pure Python, so they take turns at the GIL. With
`repaired`, the second stage is a process.
"""

from __future__ import annotations

import multiprocessing
import queue
import sys
import threading
from collections.abc import Callable

PACKETS = 300
READINGS = 15_000


def encode_packet(number: int) -> bytes:
    """Returns a packet's readings as integers of variable length."""
    packet = bytearray()
    for index in range(READINGS):
        reading = (number + index) * 2654435761 % 1_000_000
        while reading >= 128:
            packet.append(reading & 127 | 128)
            reading >>= 7
        packet.append(reading)
    return bytes(packet)


def checksum_packets(next_packet: Callable[[], bytes]) -> None:
    low, high, digest = 1, 0, 2166136261
    while packet := next_packet():
        for byte in packet:
            low = (low + byte) % 65521
            high = (high + low) % 65521
            digest = (digest ^ byte) * 16777619 % 2**32
    print(f"Adler {high:04x}{low:04x}, FNV {digest:08x}")


def main() -> None:
    packets: queue.Queue[bytes] | multiprocessing.Queue[bytes]
    stage: threading.Thread | multiprocessing.Process
    if "repaired" in sys.argv:
        packets = multiprocessing.Queue()
        stage = multiprocessing.Process(target=checksum_packets, args=(packets.get,))
    else:
        packets = queue.Queue()
        stage = threading.Thread(target=checksum_packets, args=(packets.get,))
    stage.start()
    for number in range(PACKETS):
        packets.put(encode_packet(number))
    packets.put(b"")
    stage.join()


if __name__ == "__main__":
    main()
