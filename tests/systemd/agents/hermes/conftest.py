import json
import os

import pytest

from tests.hermes.homes import REAL_HERMES, Site, add_dependencies, offline_config
from tests.hermes.scripted_model import ScriptedModel


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps these tests to two workers: Hermes takes seconds of CPU to start, and that counts as idle time."""
    if os.environ.get("PYTEST_XDIST_WORKER"):
        for number, item in enumerate(each for each in items if "real_hermes" in each.fixturenames):
            item.add_marker(pytest.mark.xdist_group(f"hermes-{number % 2}"))


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def site(tmp_path):
    """A Hermes home with no Hermes installed."""
    made = Site(tmp_path)
    yield made
    for watched in made.watched:
        watched.close()


@pytest.fixture(scope="session")
def real_hermes():
    # Hermes makes requests that its config cannot turn off.
    if not REAL_HERMES.exists() or not os.path.exists("/etc/hermes-units-testbed"):
        pytest.skip("the real Hermes runs only in the testbed, which has no network")
    return REAL_HERMES


@pytest.fixture
def hermes(site, model, real_hermes):
    """A Hermes home in which the real Hermes talks to the scripted model."""
    (site.bin / "hermes").symlink_to(real_hermes)
    add_dependencies(site.home)
    site.configure(**offline_config(model.url))
    return site


@pytest.fixture
def equip(model, real_hermes):
    """Gives a host the real Hermes, talking to the scripted model, and a git repo."""

    def equip(host, **sections):
        host.env |= {"PATH": f"{host.env['PATH']}:{real_hermes.parent}", "HERMES_WORKER_POLL": "0.3"}
        add_dependencies(host.home / ".hermes")
        host.write(host.home / ".hermes/config.yaml", json.dumps(offline_config(model.url) | sections))
        host.init_git()

    return equip
