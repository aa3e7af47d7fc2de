"""Space for a path has no exit status, so its outcome says whether it was held until its end."""

import pytest

from tests.harness import MIB, eventually


@pytest.mark.parametrize("end", ["cleared", "deleted"])
def test_space_that_was_held_to_its_end_has_succeeded(daemon, end):
    path = daemon.work / "data"
    path.touch()
    id = daemon.call("Admit", disk=MIB, path=str(path))["execution"]["id"]
    follower = daemon.submit("--after", id, "--", "true")
    if end == "cleared":
        daemon.admit("clear", id)
    else:
        path.unlink()
    assert eventually(lambda: daemon.show(id)["outcome"]) == "succeeded"
    daemon.admit("wait", id)
    daemon.admit("wait", follower)


def test_space_that_was_cancelled_has_not(daemon):
    id = daemon.call("Admit", disk=MIB, path=str(daemon.work))["execution"]["id"]
    assert daemon.call("Cancel", id=id)["execution"]["outcome"] == "stopped"
