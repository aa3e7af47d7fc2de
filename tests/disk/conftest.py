import pytest

from tests.disk.folders import make_repository


@pytest.fixture
def repo(daemon):
    """A site with a running daemon, whose working folder is a git repository."""
    make_repository(daemon.work)
    return daemon
