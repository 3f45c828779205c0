"""The HTTP server behind $SERVER. The first part of a path picks a `serve_` method; any other is never answered."""

import json
import os
import socket
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from scenarios.common import STEPS

TICKS = 4 * STEPS
WORDS = ["The", "import", "reads", "each", "row", "once", "and", "keeps", "only", "its", "key"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        route, _, rest = self.path[1:].partition("/")
        with suppress(ConnectionError):
            getattr(self, f"serve_{route}", self.hang)(rest)

    def do_PUT(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def hang(self, _: str = "") -> None:
        time.sleep(600)

    def begin(self, length: int | None = None, status: int = 200) -> None:
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()

    def reply(self, body: bytes, status: int = 200) -> None:
        self.begin(len(body), status)
        self.wfile.write(body)

    def drip(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            self.wfile.write(piece)
            time.sleep(STEPS / TICKS)

    def serve_slow(self, path: str) -> None:
        """A file, after a second."""
        time.sleep(1)
        self.reply(Path("/", path).read_bytes())

    def serve_download(self, rate: str) -> None:
        """So many bytes a second, for STEPS seconds."""
        size = int(rate) * STEPS // TICKS
        self.begin(size * TICKS)
        self.drip(os.urandom(size) for _ in range(TICKS))

    def serve_dies(self, _: str) -> None:
        self.begin(10_000_000)
        self.drip(os.urandom(32768) for _ in range(4))
        self.hang()

    def serve_upload(self, _: str) -> None:
        """Takes 64 KiB a second."""
        left = int(self.headers["Content-Length"])
        while left and (data := self.rfile.read(min(left, 16384))):
            left -= len(data)
            time.sleep(len(data) / 65536)
        self.reply(b"")

    def serve_page(self, _: str) -> None:
        self.reply(json.dumps([{"id": str(uuid.uuid4()), "total": n} for n in range(400)]).encode())

    def serve_pending(self, _: str) -> None:
        self.reply(b'{"job": "export", "state": "pending"}\n')

    def serve_unavailable(self, _: str) -> None:
        self.reply(json.dumps({"error": "service unavailable", "request_id": str(uuid.uuid4())}).encode() + b"\n", 503)

    def serve_answer(self, _: str) -> None:
        """A model's answer, word by word."""
        self.begin()
        events = ({"choices": [{"delta": {"content": f"{WORDS[n % len(WORDS)]} "}}]} for n in range(TICKS))
        self.drip(f"data: {json.dumps(event)}\n\n".encode() for event in events)


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # With loopback's huge segments and buffers, a sender would be rid of a whole upload at once.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
