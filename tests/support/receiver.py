"""A real HTTP server on loopback, for webhooks."""

import hashlib
import hmac
import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

SECRET = "whsec-5f1c9e07b2"


class Delivery(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def payload(self):
        return json.loads(self.body)

    @property
    def is_signed(self):
        expected = "sha256=" + hmac.new(SECRET.encode(), self.body, hashlib.sha256).hexdigest()
        return self.headers["X-Hermes-Signature-256"] == expected


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.deliveries.append(Delivery(self.path, dict(self.headers), body))
        answer = server.answers.pop(0) if server.answers else 200
        if answer == "hang":
            server.closing.wait()
        elif answer == "drip":
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not server.closing.wait(0.1):
                    self.wfile.write(b"z")
        elif answer != "drop":
            self.send_response(answer)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", "0")
            self.end_headers()

    do_GET = do_POST

    def log_message(self, *args):
        pass


class Receiver(ThreadingHTTPServer):
    """`answers` holds statuses, "hang", "drip" or "drop", one for each request. After them it answers 200."""

    def __init__(self, pem=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if pem else ''}://127.0.0.1:{self.server_port}/in"
        self.deliveries, self.answers, self.closing = [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
