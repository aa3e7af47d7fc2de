import pytest

from integration.conftest import booted
from integration.hosts import SUITES, Container
from integration.service import Service


@pytest.fixture(scope="session", params=SUITES)
def installed(request):
    """A container of each suite with the system socket, two members of its group, and an outsider."""
    with booted(Container(request.param)) as host:
        host.install_units()
        host.add_user("ada", groups=["admit", "builders"])
        host.add_user("bob", groups=["admit"])
        host.add_user("eve")
        # The container sees the PSI of the whole machine, where other tests run.
        host.write("/etc/admitd/config.toml", "[pressure]\nenabled = false\n")
        yield host


@pytest.fixture
def service(installed):
    """The system daemon, as root."""
    with Service(installed).tidied() as service:
        yield service


@pytest.fixture
def ada(service):
    return Service(service.host, "ada")


@pytest.fixture
def bob(service):
    return Service(service.host, "bob")


@pytest.fixture
def solo(service, request):
    """A lingering user outside the group, who therefore gets a private daemon."""
    host, name = service.host, f"solo{abs(hash(request.node.name)) % 10**8}"
    uid = host.add_user(name, linger=True)
    host.write(".config/admitd/config.toml", "[pressure]\nenabled = false\n", user=name)
    yield Service(host, name)
    host.run(f"loginctl disable-linger {name}; systemctl stop user@{uid}.service")
