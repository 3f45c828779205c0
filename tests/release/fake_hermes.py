"""Stands in for `hermes chat -Q`, which takes many seconds to start. It writes state.db as Hermes 0.19 does.

The brief says how it ends: `answer`, `hang` (after two model calls) or `rejected` (by the provider).
"""

import argparse
import json
import os
import signal
import sqlite3
import sys
import time
from pathlib import Path

SCHEMA = """
pragma journal_mode = wal;
create table if not exists sessions (
    id text primary key, source text, parent_session_id text, started_at real, ended_at real, end_reason text,
    title text, model text, model_config text, system_prompt text, api_call_count integer default 0,
    input_tokens integer default 0, cache_read_tokens integer default 0, output_tokens integer default 0,
    estimated_cost_usd real default 0, cost_status text);
create table if not exists messages (
    id integer primary key autoincrement, session_id text, role text, content text, tool_call_id text,
    tool_calls text, tool_name text, timestamp real, finish_reason text, active integer default 1);
"""


def insert(db, table, **row):
    db.execute(f"insert into {table} ({', '.join(row)}) values ({', '.join('?' * len(row))})", [*row.values()])


def write_session(db, session, brief, **columns):
    def message(role, **fields):
        insert(db, "messages", session_id=session, role=role, timestamp=time.time(), **fields)

    columns |= {"model": "fake", "model_config": json.dumps({"max_iterations": 60})}
    if brief != "rejected":
        columns |= {"api_call_count": 2, "input_tokens": 100, "output_tokens": 10}
        columns |= {"estimated_cost_usd": 0.25, "cost_status": "estimated"}
    insert(db, "sessions", id=session, started_at=time.time(), **columns)
    message("user", content=brief)
    if brief != "rejected":
        call = {"id": "call", "function": {"name": "terminal", "arguments": "{}"}}
        message("assistant", content="", tool_calls=json.dumps([call]), finish_reason="tool_calls")
        message("tool", content="ok", tool_call_id="call", tool_name="terminal")
    if brief == "answer":
        message("assistant", content="Done.", finish_reason="stop")


def main():
    parser = argparse.ArgumentParser(prog="hermes")
    chat = parser.add_subparsers().add_parser("chat")
    chat.add_argument("-q", "--query")
    chat.add_argument("-Q", "--quiet", action="store_true")
    brief = parser.parse_known_args()[0].query.strip()
    session = f"{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(3).hex()}"
    db = sqlite3.connect(Path(os.environ.get("HERMES_HOME") or Path.home() / ".hermes", "state.db"), timeout=60)
    db.execute("pragma synchronous = off")
    with db:
        write_session(db, session, brief, source=os.environ["HERMES_SESSION_SOURCE"])
        if brief == "answer":
            write_session(db, f"{session}_child", brief, source="subagent", parent_session_id=session)
    db.close()
    if brief == "hang":
        signal.pause()
    print("Done." if brief == "answer" else "HTTP 401: invalid key", flush=True)
    print(f"session_id: {session}", file=sys.stderr)
    sys.exit(brief != "answer")


if __name__ == "__main__":
    main()
