"""The kernel's limit holds for the command, and not for what it leaves running."""

import shlex

import pytest

from integration.service import Gate, hog


@pytest.mark.parametrize("verb", ["run", "submit"])
def test_leftovers_may_grow_past_the_commands_limit(service, verb):
    gate = Gate(service.host)
    script = f"({gate.script}; {shlex.join(hog(120))} && touch {gate.path}.grown) >/dev/null 2>&1 &"
    service.admit(verb, "-m", "50M", "--", "sh", "-c", script)
    service.admit("wait", id := service.last()["id"])
    execution = service.show(id)
    service.eventually(lambda: service.cgroup_file(execution, "memory.max") == "max")
    gate.open()
    assert service.reaches(id, "RELEASED")["outcome"] == "succeeded"
    service.sh(["rm", f"{gate.path}.grown"])
