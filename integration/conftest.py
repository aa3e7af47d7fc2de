"""Fixtures that boot the test hosts. A host that cannot boot skips its tests, or fails them when CI=true."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import pytest

from integration.hosts import SUITES, Container, Host, HostError, VirtualMachine

# The first test to ask for a host also waits for its tree to be built.
TIMEOUT = 900

H = TypeVar("H", bound=Host)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent) and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(TIMEOUT))


@contextmanager
def booted(host: H) -> Iterator[H]:
    with ExitStack() as stack:
        try:
            stack.enter_context(host)
        except HostError as error:
            if os.environ.get("CI") == "true":
                raise
            pytest.skip(str(error))
        yield host


@pytest.fixture
def boot() -> Iterator[Callable[[H], H]]:
    """Boots any host for this test alone: `boot(Container("trixie", bare=True, shares=[tmp_path]))`."""
    with ExitStack() as stack:
        yield lambda host: stack.enter_context(booted(host))


@pytest.fixture(params=SUITES)
def fresh_container(request: pytest.FixtureRequest, boot: Callable[[Container], Container]) -> Container:
    """A container of each suite for this test alone."""
    return boot(Container(request.param))


@pytest.fixture(scope="session")
def bookworm() -> Iterator[Container]:
    """The shared container with systemd 252."""
    with booted(Container("bookworm")) as host:
        yield host


@pytest.fixture(scope="session")
def trixie() -> Iterator[Container]:
    """The shared container with systemd 257 and varlinkctl."""
    with booted(Container("trixie")) as host:
        yield host


@pytest.fixture(scope="session", params=SUITES)
def container(request: pytest.FixtureRequest) -> Container:
    """Each of the shared containers in turn."""
    host: Container = request.getfixturevalue(request.param)
    return host


@pytest.fixture(scope="session")
def vm() -> Iterator[VirtualMachine]:
    """The shared VM. A test that cuts its power must boot it again."""
    with booted(VirtualMachine()) as host:
        yield host
