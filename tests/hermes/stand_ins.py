"""Stand-ins for what the real Hermes 0.19.0 cannot be made to do: a later version's options, and odd databases."""

import json
import sqlite3
import sys
import time

LATER_FLAGS = ("--query-file", "--run-budget", "--format")
_MAIN = """
import argparse, json, sys
from hermes_cli._parser import FLAGS

top = argparse.ArgumentParser(prog="hermes")
top.add_argument("-z", "--oneshot")
top.add_argument("--yolo", action="store_true")
chat = top.add_subparsers().add_parser("chat")
chat.add_argument("-q", "--query", help="the query; unlike --no-such-flag, this one exists")
chat.add_argument("-Q", "--quiet", action="store_true")
chat.add_argument("-c", "--continue", nargs="?")
for flag in ("--source", "--resume", "--max-turns", "--image", *FLAGS):
    chat.add_argument(flag, choices=["text", "stream-json"] if flag == "--format" else None)
for flag in ("--yolo", "--accept-hooks", "--safe-mode"):
    chat.add_argument(flag, action="store_true")
with open(__file__ + ".starts", "a") as file:
    file.write(".")
print(json.dumps(vars(top.parse_args())))
"""


def install(site, flags=LATER_FLAGS, version="0.22.0"):
    """A checkout behind a shell shim, as Hermes's own installer leaves it. A second call is a `git pull`."""
    package = site.base / "checkout" / "hermes_cli"
    if not package.exists():
        package.mkdir(parents=True)
        (package.parent / "agent").mkdir()
        (package / "__init__.py").write_text(f'__version__ = "{version}"\n')
        (package / "main.py").write_text(_MAIN)
        (package / "plugins.py").write_text(
            'VALID_HOOKS: set = {"pre_tool_call", "post_tool_call", "on_session_end", "on_later"}\n'
            'SHELL_UNSUPPORTED_HOOKS = frozenset({"on_later"})\n'
        )
        (package.parent / "agent/shell_hooks.py").write_text("fail_closed = None\n")
        (package.parent / "agent/outbound_webhooks.py").write_text("pass\n")
        site.program(
            "hermes", f'#!/bin/sh\nPYTHONPATH={package.parent} exec {sys.executable} -B -m hermes_cli.main "$@"\n'
        )
    (package / "_parser.py").write_text(f"FLAGS = {flags!r}\n")
    return package


SCHEMA = """
create table if not exists sessions (
    id text primary key, source text, parent_session_id text, started_at real, ended_at real, end_reason text,
    title text, model text, model_config text, system_prompt text, api_call_count integer default 0,
    input_tokens integer default 0, cache_read_tokens integer default 0, output_tokens integer default 0,
    estimated_cost_usd real default 0, cost_status text);
create table if not exists messages (
    id integer primary key autoincrement, session_id text, role text, content text, tool_call_id text,
    tool_calls text, tool_name text, timestamp real, finish_reason text, active integer default 1);
create index if not exists by_session on messages(session_id, timestamp);
create table if not exists async_delegations (
    delegation_id text, parent_session_id text, state text, dispatched_at real, completed_at real, event_json text);
"""


class State:
    """Writes rows as Hermes does, to the columns that we read. It holds the database open only while it writes."""

    def __init__(self, home):
        self.path = home / "state.db"
        self.log = home / "logs" / "agent.log"

    def sql(self, statement, *rows):
        db = sqlite3.connect(self.path)
        db.executescript("pragma synchronous = off; pragma journal_mode = wal;" + SCHEMA)
        with db:
            db.executemany(statement, rows or [()])
        db.close()

    def insert(self, table, **fields):
        self.sql(
            f"insert into {table} ({', '.join(fields)}) values ({', '.join('?' * len(fields))})", [*fields.values()]
        )

    def open(self, session, source, brief="brief", **fields):
        self.insert("sessions", id=session, source=source, started_at=time.time(), **fields)
        self.message(session, "user", brief)

    def message(self, session, role, content="", **fields):
        self.insert("messages", session_id=session, role=role, content=content, timestamp=time.time(), **fields)

    def count(self, session, cost=0):
        self.sql(
            "update sessions set api_call_count = api_call_count + 1, input_tokens = input_tokens + 60,"
            " cache_read_tokens = cache_read_tokens + 40, output_tokens = output_tokens + 10,"
            " estimated_cost_usd = estimated_cost_usd + ?, cost_status = ? where id = ?",
            (cost, "estimated" if cost else "unknown", session),
        )

    def call(self, session, call_id, tool="terminal", **arguments):
        calls = [{"id": call_id, "function": {"name": tool, "arguments": json.dumps(arguments)}}]
        self.message(session, "assistant", tool_calls=json.dumps(calls), finish_reason="tool_calls")

    def step(self, session, call_id, result="ok", tool="terminal", **arguments):
        self.call(session, call_id, tool, **arguments)
        content = result if isinstance(result, str) else json.dumps(result)
        self.message(session, "tool", content, tool_call_id=call_id, tool_name=tool)

    def answer(self, session, cost=0):
        self.count(session, cost)
        self.message(session, "assistant", "Done.", finish_reason="stop")

    def say(self, session, text):
        self.log.parent.mkdir(exist_ok=True)
        with self.log.open("a") as file:
            file.write(f"2026-01-02 03:04:05,678 INFO{f' [{session}]' if session else ''} agent.loop: {text}\n")
