import os
from pathlib import Path

from tests.disk.folders import blockers, gc, kept, listed, settled, then_wait
from tests.harness import eventually

FILL = 'cd "$TMPDIR"; pwd -P; ls -A; mkdir a; seq 999 > a/b; chmod 0 a'


def test_each_way_to_run_gets_a_fresh_folder_that_goes_with_the_job(daemon):
    command, client = ["sh", "-c", f"{FILL}; exit 3"], daemon.client()
    id = daemon.submit("--scratch", "--", *command)
    daemon.admit("wait", id, status=3)
    outputs = [
        daemon.admit("logs", id).stdout,
        daemon.admit("run", "--scratch", "--", *command, status=3).stdout,
        client.run(command, scratch=True, capture_output=True, text=True).stdout,
    ]
    assert len(set(outputs)) == 3
    assert {Path(output.strip()).parent for output in outputs} == {daemon.state / "workspaces" / str(os.geteuid())}
    settled(daemon)


def test_it_stays_until_the_last_process_is_gone(daemon):
    gate = daemon.folder / "gate"
    script = f'(until [ -e {gate} ]; do sleep 0.05; done) >/dev/null 2>&1 & realpath "$TMPDIR"'
    folder = Path(daemon.admit("run", "--scratch", "--keep-background", "--", "sh", "-c", script).stdout.strip())
    assert kept(gc(daemon)["workspaces"]) == {str(folder): "a live execution uses it"}
    assert "stop it first" in daemon.admit("workspace", "discard", 1, status=125).stderr
    assert folder.stat().st_mode & 0o777 == 0o700
    gate.touch()
    settled(daemon)


def test_it_is_kept_for_a_job_that_can_be_resumed(daemon):
    script = 'if [ -e "$TMPDIR/half" ]; then exit 0; fi; touch "$TMPDIR/half"'
    id = daemon.submit("--scratch", "--key", "k", "--", *then_wait(script, daemon.folder / "never"))
    eventually(lambda: any(daemon.state.glob("workspaces/*/*/half")))
    daemon.admit("stop", id)
    assert settled(daemon, 1)[0]["kept"] == [f"execution {id} can still be resumed"]
    daemon.admit("resume", id)
    settled(daemon)


def test_creation_is_rate_limited_and_holds_up_nothing_else(site):
    site.start(workspaces={"burst": 2, "rate": 0.001})
    for _ in range(2):
        site.call("Admit", memory=1 << 20, scratch=True)
    id = site.call("Admit", memory=1 << 20, scratch=True, wait=False)["execution"]["id"]
    assert "after a burst of 2" in blockers(site, id)["workspace"]
    assert site.call("Admit", memory=1 << 20)["execution"]["state"] == "RESERVED"
    assert len(listed(site)) == 2


def test_a_request_that_the_rate_held_back_goes_by_itself(site):
    site.start(workspaces={"burst": 1, "rate": 4})
    ids = [site.call("Admit", memory=1 << 20, scratch=True, wait=False)["execution"]["id"] for _ in range(3)]
    first, _, last = (site.reaches(id, "RESERVED")["history"][1]["time"] for id in ids)
    assert last - first >= 0.49


def test_a_root_that_cannot_be_made_is_named(site):
    (site.folder / "file").touch()
    site.start(workspaces={"root": f"{site.folder}/file/spaces"})
    assert "[workspaces] root" in site.admit("run", "--scratch", "--", "true", status=125).stderr
    assert listed(site) == []
