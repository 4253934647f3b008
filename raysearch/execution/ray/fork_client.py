"""Ask `fork_server.py` for a worker, and wait until it exits: fork_client.py ADDRESS ARGUMENT...

It runs without site packages, so it starts in milliseconds.
"""

import json
import os
import socket
import sys


def request_worker(address: str, arguments: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(bytes.fromhex(address))
        socket.send_fds(connection, [b"\0"], [os.open(os.devnull, os.O_RDONLY), 1, 2])
        connection.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
        connection.recv(1)


if __name__ == "__main__":
    request_worker(sys.argv[1], sys.argv[2:])
