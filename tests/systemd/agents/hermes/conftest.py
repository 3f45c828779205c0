import json
import os

import pytest

from tests.hermes.homes import FROM_GIT, GIT_ROOT, REAL_HERMES, Site, add_dependencies, offline_config
from tests.hermes.scripted_model import ScriptedModel

# Only the image of tests/hermes/run-0.22 has the library that the gateway's HTTP platforms need.
collect_ignore = [] if GIT_ROOT.exists() else ["test_gateway.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "early: for Hermes 0.19 alone, as 0.22 differs or would add nothing")
    config.addinivalue_line("markers", "from_git: for Hermes 0.22 alone")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not item.get_closest_marker("early" if FROM_GIT else "from_git")]
    # Beside the rest of the suite, two workers only: Hermes takes seconds of CPU to start, which counts as idle time.
    if os.environ.get("PYTEST_XDIST_WORKER") and not GIT_ROOT.exists():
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
