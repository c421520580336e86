"""A server on loopback starts a thread for each request, which lives under a millisecond."""

import socket
import socketserver
import threading

import truth


def build_query() -> bytes:
    return ",".join([str(number * 7919 % 1000) for number in range(600)]).encode() + b"\n"


def read_numbers(line: bytes) -> "list[int]":
    return [int(field) for field in line.split(b",")]


def count_bits(numbers: "list[int]") -> int:
    bits = 0
    for number in numbers:
        while number:
            bits += number & 1
            number >>= 1
    return bits


class Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        numbers = truth.measure(read_numbers, self.rfile.readline())
        self.wfile.write(b"%d" % truth.measure(count_bits, numbers))


server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
server.daemon_threads = True
threading.Thread(target=server.serve_forever, daemon=True).start()
while truth.running():
    query = truth.measure(build_query)
    with socket.socket() as connection:
        connection.connect(server.server_address)
        connection.sendall(query)
        connection.recv(100)
truth.finish()
