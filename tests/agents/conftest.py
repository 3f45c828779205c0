import os
import tempfile

import pytest

from tests.agents import programs
from tests.agents.scripted_model import ScriptedModel
from tests.harness import IN_TESTBED


@pytest.fixture(autouse=True)
def real_agents(monkeypatch):
    if not (IN_TESTBED and programs.BIN.exists()):
        pytest.skip("the real agents run only in their container, which has no network; use tests/agents/run")
    # Codex makes no helper programs for a home under /tmp.
    os.makedirs("/srv/tests", exist_ok=True)
    monkeypatch.setattr(tempfile, "tempdir", "/srv/tests")


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def equipped(model, user):
    """An account with a user manager, a git repo, and both agents set up for the scripted model."""
    return programs.equip(user, model)


@pytest.fixture(params=["claude-plain", "claude-json", "codex-plain", "codex-json"])
def each_mode(request, equipped, model):
    return programs.Program(equipped, model, *request.param.split("-"))


@pytest.fixture(params=["claude", "codex"])
def agent(request, equipped, model):
    return programs.Program(equipped, model, request.param)


@pytest.fixture
def claude(equipped, model):
    return programs.Program(equipped, model, "claude")


@pytest.fixture
def codex(equipped, model):
    return programs.Program(equipped, model, "codex")
