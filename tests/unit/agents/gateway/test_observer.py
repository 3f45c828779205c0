"""The gateway's observer against written state, with a clock that the test moves."""

import json
import time
from types import SimpleNamespace

import pytest

from hermes_units.agents.gateway import observer as module
from hermes_units.core.events import HungTurn, Notice, Progress
from tests.hermes.stand_ins import State

IDLE, TOOL_IDLE = 10, 30


class Gateway(State):
    def __init__(self, home, monkeypatch):
        super().__init__(home)
        self.now = 0
        monkeypatch.setattr(module, "time", SimpleNamespace(time=time.time, monotonic=lambda: self.now))
        self.sql("alter table sessions add column chat_id text")
        self.sql("create table session_turn_leases (conversation_id text, holder text)")
        (home / "logs").mkdir()
        self.observer = module.Observer(module.Plan(str(home), "usual", IDLE, TOOL_IDLE, 5, 1), home / "memo")
        self.events = []
        self.says(0)

    def says(self, active, **more):
        fields = {"pid": 7, "gateway_state": "running", "active_agents": active}
        fields |= {"platforms": {"chat": {}, "api_server": {}}, **more}
        self.path.with_name("gateway_state.json").write_text(json.dumps(fields))

    def logs(self, text):
        with self.log.with_name("gateway.log").open("a") as file:
            file.write(f"2026-01-02 03:04:05,678 INFO gateway.run: {text}\n")

    def receives(self, chat):
        self.logs(f"inbound message: platform=chat user=A Name chat={chat} msg='hello'")

    def begins(self, chat):
        self.receives(chat)
        self.open(chat, "chat", chat_id=chat, model="chosen")

    def passes(self, seconds):
        """The verdict, if one falls within that time."""
        for _ in range(seconds):
            self.now += 1
            self.events = self.observer.sample()
            if verdicts := [event.verdict for event in self.events if isinstance(event, HungTurn)]:
                return verdicts[0]
        return None


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    return Gateway(tmp_path, monkeypatch)


def test_a_stale_count_failed_turns_and_neighbours_are_no_ghosts(gateway):
    gateway.says(1)
    gateway.open("failed", "api_server")
    gateway.open("neighbour", "cli")
    gateway.insert("session_turn_leases", conversation_id="neighbour", holder="pid=77:")
    gateway.begins("answered")
    gateway.logs("response ready: platform=chat chat=answered time=1.0s")
    assert gateway.passes(3 * TOOL_IDLE) is None
    assert [type(event) for event in gateway.events] == [Progress]


def test_a_turn_that_logged_no_end_is_no_ghost_once_the_count_leaves_no_room_for_it(gateway):
    gateway.says(1)
    gateway.receives("crashed")
    gateway.begins("busy")
    for step in range(8):
        gateway.step("busy", str(step))
        assert gateway.passes(IDLE - 2) is None
    gateway.says(0)
    assert gateway.passes(2 * IDLE) is None


def test_a_turn_that_stores_nothing_is_a_cache_loop(gateway):
    gateway.says(1)
    gateway.receives("ghost")
    assert gateway.passes(IDLE) is None
    assert gateway.passes(1).rule == "cache_loop"
    assert [gateway.observer.report()[key] for key in ("model", "iteration")] == ["usual", 0]


def test_a_ghost_is_found_although_its_turn_was_counted_a_few_samples_late(gateway):
    gateway.passes(IDLE)
    gateway.receives("ghost")
    gateway.passes(3)
    gateway.says(1)
    assert gateway.passes(IDLE).rule == "cache_loop"


def test_a_turn_that_failed_unlogged_is_forgotten_once_the_gateway_has_been_idle(gateway):
    gateway.receives("crashed")
    gateway.passes(IDLE)
    gateway.says(1)
    assert gateway.passes(2 * IDLE) is None


def test_the_end_of_a_chats_last_turn_does_not_hide_a_ghost_that_follows_at_once(gateway):
    gateway.says(1)
    gateway.begins("a")
    gateway.passes(1)
    gateway.answer("a")
    gateway.logs("response ready: platform=chat chat=a time=1.0s")
    gateway.receives("a")
    assert "session a never reached the model" in gateway.passes(IDLE + 1).reason


def test_a_tool_has_the_longer_limit_and_a_subagents_work_counts_for_its_parent(gateway):
    gateway.says(1)
    gateway.begins("a")
    gateway.call("a", "1", "delegate_task")
    gateway.open("child", "subagent", parent_session_id="a", model_config='{"_delegate_from": "a"}')
    for step in range(3):
        gateway.step("child", str(step))
        assert gateway.passes(TOOL_IDLE) is None
    verdict = gateway.passes(1)
    assert (verdict.rule, verdict.facts["stall_phase"]) == ("stall", "in_tool")
    assert [gateway.observer.report()[key] for key in ("session_id", "model", "iteration")] == ["a", "chosen", 1]


def test_a_question_to_a_person_has_no_limit(gateway):
    gateway.says(1)
    gateway.begins("a")
    gateway.call("a", "1", "clarify")
    assert gateway.passes(3 * TOOL_IDLE) is None


def test_a_lease_shows_that_an_api_turn_is_still_active(gateway):
    gateway.open("api", "api_server")
    gateway.insert("session_turn_leases", conversation_id="api", holder="pid=7:turn=api")
    assert "no reply from the model" in gateway.passes(IDLE + 1).reason


@pytest.mark.parametrize("finishes", [True, False])
def test_a_healthy_turn_is_waited_for_within_the_grace(gateway, finishes):
    gateway.says(2)
    gateway.receives("ghost")
    gateway.begins("busy")
    for step in range((IDLE + TOOL_IDLE) // 5 - finishes):
        gateway.step("busy", str(step))
        assert gateway.passes(5) is None
    gateway.answer("busy") if finishes else gateway.step("busy", "more")
    assert ("1 healthy turn outlasted the grace" in gateway.passes(1).reason) is not finishes


def test_a_freeze_is_not_held_against_a_turn(gateway):
    gateway.says(1)
    gateway.begins("a")
    gateway.passes(1)
    gateway.now += 1000
    assert gateway.passes(1) is None


def test_a_served_profiles_turn_is_followed_in_its_own_home(gateway):
    (home := gateway.path.parent / "profiles/other").mkdir(parents=True)
    other = State(home)
    other.sql("alter table sessions add column chat_id text")
    gateway.says(1, served_profiles=["default", "other"])
    gateway.passes(1)
    gateway.receives("a")
    other.open("a", "chat", chat_id="a")
    for step in range(3):
        other.step("a", str(step))
        assert gateway.passes(IDLE) is None
    assert gateway.passes(1).rule == "stall"


def test_state_that_we_do_not_know_is_said_once_and_ends_nothing(gateway):
    gateway.receives("ghost")
    gateway.says({"chat": 1})
    seen = [type(event) for _ in range(5 * IDLE) if not gateway.passes(1) for event in gateway.events]
    assert (seen.count(Notice), seen.count(Progress)) == (1, 5 * IDLE)


def test_a_gateway_that_never_starts_makes_no_progress(gateway):
    gateway.says(0, gateway_state="starting")
    assert gateway.observer.sample() == []
