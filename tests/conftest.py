import shutil
import tempfile

import pytest
from hypothesis import settings

from tests.harness import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def new_site():
    """Makes sites without a daemon. A traceback in a daemon's log fails the test."""
    sites = []

    def make():
        # pytest's own folders are too deep for a socket's address, and /tmp may count as memory.
        sites.append(Site(tempfile.mkdtemp(prefix="admit-test-", dir="/var/tmp")))
        return sites[-1]

    yield make
    complaints = ""
    for site in sites:
        site.close()
        complaints += site.complaints
        shutil.rmtree(site.folder, ignore_errors=True)
    assert "Traceback" not in complaints, complaints


@pytest.fixture
def site(new_site):
    """A site whose daemon is still to be started."""
    return new_site()


@pytest.fixture
def daemon(site):
    """A site with a running daemon and a 1 GiB pool."""
    return site.start()
