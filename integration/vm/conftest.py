import pytest

from integration.service import Service


@pytest.fixture(scope="session")
def installed_vm(vm):
    vm.install_units()
    return vm


@pytest.fixture
def service(installed_vm):
    """The system daemon in the VM, with no config file."""
    with Service(installed_vm).tidied() as service:
        yield service
