"""What the daemon does for its callers still works inside its hardened unit."""

import pytest

from integration.service import Gate

# A shared repository has setgid folders.
NEW_REPOSITORY = """
set -e
git init --quiet --shared && echo committed >file && git add file
git -c user.name=Test -c user.email=test@localhost commit --quiet --message first
"""


def test_the_unit_is_hardened(service):
    status = service.sh(f"cat /proc/{service.json('status')['pid']}/status")
    assert "NoNewPrivs:\t1" in status and "Seccomp:\t2" in status


def test_scratch_belongs_to_the_caller_and_is_removed(service, ada):
    command = ["--scratch", "--", "sh", "-c", 'touch "$TMPDIR/file"; stat -c "%U %a %n" "$TMPDIR"']
    for result in (ada.admit("run", *command), ada.admit("logs", "--follow", ada.submit(*command))):
        owner, mode, folder = result.stdout.split()
        assert (owner, mode) == ("ada", "700")
        service.host.wait_until(["test", "!", "-e", folder])


@pytest.mark.parametrize("project", ["/home/ada/project", "/usr/local/src/project"])
def test_a_worktree_is_made_and_removed_with_the_callers_rights(service, ada, project):
    service.sh(["install", "--directory", "--owner=ada", "--group=builders", project])
    ada.sh(f"cd {project} || exit; {NEW_REPOSITORY}")
    output = ada.sh(f"cd {project} && admit run --worktree -- sh -c 'cat file; stat -c %U file; pwd'")
    content, owner, folder = output.splitlines()
    assert (content, owner) == ("committed", "ada")
    service.host.wait_until(["test", "!", "-e", folder])
    assert ada.sh(f"find {project} ! -user ada") == ""


def test_a_probe_runs_as_the_scopes_owner(service, bob):
    config = '[breaker]\ncooldown = "0.1s"\n[breaker.probes]\n"model:local" = "id -un >/home/bob/probed"\n'
    with service.configured(config):
        service.host.wait_until("journalctl --unit admitd --lines 5 | grep reloaded")
        for _ in range(3):
            bob.admit("run", "--uses", "model:local", "--", "false", status=1)
            bob.admit("breaker", "report", service.last()["id"], "model:local")
        bob.admit("run", "--uses", "model:local", "--", "true")
    assert bob.sh("cat probed") == "bob"


def test_the_process_backend_works_inside_the_unit_too(service, ada):
    gate = Gate(service.host)
    try:
        with service.configured('[launch]\nbackend = "process"\n'):
            service.sh("systemctl restart admitd")
            id = ada.submit("--", *gate.then("id", "-un"))
            assert ada.reaches(id, "ALLOCATED")["backend"] == "process"
            service.sh("systemctl restart admitd")
            gate.open()
            assert ada.admit("logs", "--follow", id).stdout == "ada\n"
    finally:
        service.sh("systemctl restart admitd")
