"""A slow TCP link on loopback: link.py PORT TARGET_PORT BYTES. After BYTES a connection stays open, but dead."""

import socket
import sys
import threading
import time
from contextlib import suppress

RATE = 65536


def carry(source: socket.socket, target: socket.socket, left: list[int]) -> None:
    with suppress(OSError):
        while data := source.recv(8192):
            left[0] -= len(data)
            time.sleep(len(data) / RATE if left[0] > 0 else 3600)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def main(port: int, target_port: int, limit: int) -> None:
    server = socket.create_server(("127.0.0.1", port))
    # With loopback's huge segments and buffers, a sender would be rid of a whole upload at once.
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    while True:
        near, far, left = server.accept()[0], socket.create_connection(("127.0.0.1", target_port)), [limit]
        for ends in (near, far), (far, near):
            threading.Thread(target=carry, args=(*ends, left)).start()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
