"""A private daemon cannot signal a process that has become root's, and its record must not say that it did."""

import pytest

from integration.service import Gate

AS_ROOT = ["/usr/local/bin/become", "--reuid=0"]  # as under sudo, the real uid changes too


@pytest.fixture
def sudoer(service, solo):
    service.sh(["install", "-m", "4750", "-g", solo.user, "/usr/bin/setpriv", AS_ROOT[0]])
    yield solo
    service.sh(["rm", AS_ROOT[0]])


@pytest.mark.parametrize(("backend", "verb"), [("process", "run"), ("systemd", "submit")])
def test_the_record_says_that_the_command_ran_on(sudoer, backend, verb):
    sudoer.sh(f"""printf '[launch]\\nbackend = "{backend}"\\n' >>.config/admitd/config.toml""")
    gate = Gate(sudoer.host)
    caller = sudoer.start(verb, "--timeout", "3s", "--name", "root", "--", *AS_ROOT, "cat", gate.path)
    id = sudoer.running("root")["id"]
    assert sudoer.eventually(lambda: sudoer.show(id)["reason"]).startswith("cat (pid ")
    gate.open()
    caller.wait()
    said = sudoer.admit("wait", id, status=124).stderr
    assert "could not be stopped and ran on" in said and "--timeout of 3s" in said
    assert sudoer.show(id)["exit_code"] == 0
    sudoer.admit("shutdown")


def test_in_a_scope_it_is_stopped_all_the_same(sudoer):
    said = sudoer.admit("run", "--timeout", "3s", "--", *AS_ROOT, "sleep", "600", status=124).stderr
    assert "stopped at its --timeout" in said and "ran on" not in said
    assert sudoer.last()["signal"] == 9
