"""A stand-in for an agent, which stores a session of 100 MB in that agent's format, and exits once it is read."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from tests.harness import wait_for
from tests.hermes.stand_ins import State

CALLS = 5000


def result_of(number):
    """20 kB of a file's text."""
    return f"part {number}: " + "a line of source code, " * 870


def claude():
    session = sys.argv[sys.argv.index("--session-id") + 1]
    path = Path.home() / ".claude/projects/repo" / f"{session}.jsonl"
    path.parent.mkdir(parents=True)

    def reply(number, part, stop_reason):
        usage = {"input_tokens": 100, "output_tokens": 10}
        return {"id": f"m{number}", "model": "made-up", "usage": usage, "content": [part], "stop_reason": stop_reason}

    def messages():
        yield "user", {"content": "work"}
        for number in range(CALLS):
            call = {"type": "tool_use", "id": f"c{number}", "name": "Bash", "input": {"command": f"cat {number}"}}
            yield "assistant", reply(number, call, "tool_use")
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": result_of(number)}
            yield "user", {"content": [result]}
        yield "assistant", reply(CALLS, {"type": "text", "text": "Done."}, "end_turn")

    with open(draft := path.with_suffix(".draft"), "w") as file:
        for number, (kind, message) in enumerate(messages()):
            row = {"type": kind, "uuid": str(number), "timestamp": datetime.now(UTC).isoformat(), "message": message}
            print(json.dumps(row), file=file)
    draft.rename(path)


def hermes():
    (home := Path.home() / ".hermes").mkdir(exist_ok=True)
    state = State(home)
    state.open("s", os.environ["HERMES_SESSION_SOURCE"], "work")

    def messages():
        for number in range(CALLS):
            function = {"name": "terminal", "arguments": json.dumps({"command": f"cat {number}"})}
            yield "assistant", "", json.dumps([{"id": f"c{number}", "function": function}]), None, time.time()
            yield "tool", result_of(number), None, f"c{number}", time.time()

    columns = "session_id, role, content, tool_calls, tool_call_id, timestamp"
    state.sql(f"insert into messages ({columns}) values ('s', ?, ?, ?, ?, ?)", *messages())
    state.answer("s")


def has_been_read():
    transcript = Path(os.environ["HERMES_WORK_ROOT"], "job/latest/transcript.jsonl")
    return b"Done." in subprocess.run(["tail", "-n1", transcript], capture_output=True).stdout


if __name__ == "__main__" and "work" in " ".join(sys.argv):  # Otherwise it is asked for its version or its options.
    {"claude": claude, "hermes": hermes}[sys.argv[1]]()
    wait_for(has_been_read, "the transcript", timeout=600)
    print("Done.")
