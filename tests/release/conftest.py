import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.release.runs")

from tests.release.builds import install_release  # noqa: E402


@pytest.fixture(scope="session")
def old():
    """The release's executables."""
    with tempfile.TemporaryDirectory(prefix="hu-release-") as name:
        install_release(Path(name))
        yield Path(name)


@pytest.fixture(scope="session")
def new(bin_dir):
    return bin_dir


@pytest.fixture(params=["old", "new"])
def build(request):
    """The old build shows that a test describes the release, and the new one that the checkout keeps to it."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["old-then-new", "new-then-old"])
def builds(request, old, new):
    return (old, new) if request.param == "old-then-new" else (new, old)
