import pytest

from tests.hermes.homes import Site


@pytest.fixture
def site(tmp_path):
    """A Hermes home with no Hermes installed."""
    return Site(tmp_path)
