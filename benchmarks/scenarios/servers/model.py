"""A model for the real Hermes, on loopback: model.py PORT FILE.

FILE is a Python expression for turn `n`, `t` seconds after the first: tool(NAME, **ARGUMENTS), shell(COMMAND),
say(TEXT, seconds=0) or hang().
"""

import json
import sys
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

Deltas = Iterator[dict]
turns: list[float] = []


def tool(name: str, **arguments: object) -> Deltas:
    time.sleep(1.5)
    function = {"name": name, "arguments": json.dumps(arguments)}
    yield {"tool_calls": [{"index": 0, "id": f"call_{len(turns)}", "type": "function", "function": function}]}


def shell(command: str) -> Deltas:
    return tool("terminal", command=command)


def say(text: str, seconds: int = 0) -> Deltas:
    words = text.split()
    for n in range(4 * seconds):
        yield {"content": f"{words[n % len(words)]} "}
        time.sleep(0.25)
    yield {"content": text}


def hang() -> Deltas:
    time.sleep(3600)
    return say("Too late.")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):
            self.send_error(404)
            return
        deltas = say("A title.")  # Hermes's side calls have no tools.
        if request.get("tools"):
            turns.append(time.monotonic())
            deltas = eval(Path(sys.argv[2]).read_text(), globals() | {"n": len(turns), "t": turns[-1] - turns[0]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        if not request.get("stream"):
            message = {"role": "assistant"} | list(deltas)[-1]
            self.wfile.write(self.body(message=message, finish_reason="stop").encode())
            return
        for delta in deltas:
            self.wfile.write(f"data: {self.body(delta={'role': 'assistant'} | delta)}\n\n".encode())
        last = self.body(delta={}, finish_reason="tool_calls" if "tool_calls" in delta else "stop")
        self.wfile.write(f"data: {last}\n\ndata: [DONE]\n\n".encode())

    def body(self, **choice: object) -> str:
        usage = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}
        counted = {"usage": usage} if "finish_reason" in choice else {}
        return json.dumps({"id": "scripted", "model": "scripted", "choices": [{"index": 0} | choice]} | counted)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
