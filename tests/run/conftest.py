import shutil
import tempfile

import pytest

from tests.harness import Site, eventually


@pytest.fixture(scope="session")
def _lasting_site():
    site = Site(tempfile.mkdtemp(prefix="admit-test-", dir="/var/tmp"))
    try:
        yield site.start(memory={"default": "32M"})
    finally:
        site.close()
        complaints = site.complaints
        shutil.rmtree(site.folder, ignore_errors=True)
    assert "Traceback" not in complaints, complaints


@pytest.fixture
def shared(_lasting_site):
    """As `daemon`, but started once. Each test gets a fresh folder, and what it leaves live is stopped."""
    site = _lasting_site
    site.work = type(site.work)(tempfile.mkdtemp(dir=site.folder))
    yield site
    for execution in site.call("List")["executions"]:
        site.call("Stop", id=execution["id"])
    eventually(lambda: not site.call("List")["executions"])
