"""Starts a web server on loopback, loads it from two clients, and stops it.

Usage: load.py REQUESTS nginx PROGRAM GZIP_LEVEL
       load.py REQUESTS gunicorn PROGRAM FLAGS...

The server inherits a socket that is already listening. So no port is guessed, and no request can
reach another server.
"""

import http.client
import os
import random
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLIENTS = 2


def write_catalogue() -> None:
    rows = []
    for number in range(5000):
        price, stock = random.uniform(1, 100), random.randrange(1000)
        rows.append(f"<tr><td>Bolt {number}</td><td>{price:.2f}</td><td>{stock}</td></tr>")
    Path("catalogue.html").write_text("\n".join(rows))


def start_nginx(listener: socket.socket, program: str, gzip_level: str) -> subprocess.Popen[bytes]:
    write_catalogue()
    settings = Path("nginx.conf.in").read_text()
    settings = settings.replace("@PORT@", str(listener.getsockname()[1]))
    Path("nginx.conf").write_text(settings.replace("@GZIP_LEVEL@", gzip_level))
    command = [program, "-p", os.getcwd(), "-c", "nginx.conf", "-e", "stderr"]
    # nginx takes over the sockets in this variable, as it does when its binary is upgraded.
    environment = {**os.environ, "NGINX": f"{listener.fileno()};"}
    return subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()])


def start_gunicorn(listener: socket.socket, command: list[str]) -> subprocess.Popen[bytes]:
    command = [*command, "--bind", f"fd://{listener.fileno()}", "shop:application"]
    return subprocess.Popen(command, pass_fds=[listener.fileno()])


def fetch_pages(port: int, count: int) -> None:
    for _ in range(count):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
        connection.request("GET", "/catalogue.html", headers={"Accept-Encoding": "gzip"})
        response = connection.getresponse()
        response.read()
        connection.close()
        if response.status != 200:
            raise RuntimeError(f"the server answered {response.status}")


def main() -> None:
    requests, server_name, *command = sys.argv[1:]
    random.seed(1)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setblocking(False)
    port = listener.getsockname()[1]
    if server_name == "nginx":
        server = start_nginx(listener, *command)
    else:
        server = start_gunicorn(listener, command)
    listener.close()
    try:
        with ThreadPoolExecutor(CLIENTS) as pool:
            share = int(requests) // CLIENTS
            for client in [pool.submit(fetch_pages, port, share) for _ in range(CLIENTS)]:
                client.result()
    finally:
        # A graceful stop could add a second of polling to the time.
        server.send_signal(signal.SIGINT)
        server.wait()


main()
