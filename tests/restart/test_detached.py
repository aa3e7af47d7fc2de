"""submit, wait, logs, --after and events."""

import asyncio
import base64
import json
import os
import shutil
import signal
import subprocess

import pytest

import admitd
from tests.harness import TIMEOUT, eventually, python
from tests.restart.support import assert_nothing_held, ended, gated, let_go, running, submit


def test_command_line_submits_waits_and_prints_the_log(daemon):
    id = daemon.submit("--", "sh", "-c", "echo out; echo err >&2; pwd; cat; exit 7")
    assert daemon.admit("wait", id, status=7).stderr == ""
    assert daemon.admit("logs", id).stdout == f"out\nerr\n{daemon.work}\n"
    assert_nothing_held(daemon)


def test_socket_does_the_same_with_only_a_command(daemon):
    id = daemon.call("Submit", command=["echo", "hello"])["execution"]["id"]
    assert ended(daemon, id)["outcome"] == "succeeded"
    piece = daemon.call("Logs", id=id)
    assert base64.b64decode(piece["data"]) == b"hello\n"
    assert daemon.call("Logs", id=id, offset=piece["offset"])["end"]


def test_asyncio_client_does_the_same(daemon):
    async def go():
        async with admitd.AsyncClient(daemon.socket) as client:
            id = (await client.submit("echo hello; exit 3", shell=True)).id
            return (await client.wait(id)).exit_code, await client.logs(id)

    assert asyncio.run(go()) == (3, b"hello\n")


def test_arguments_and_environment_arrive_unchanged(daemon):
    words = [b"$$", b"${X}", b"%n", b"", b"a\nb", b"\xff\xfe", b"a\\x20 ;", b"--"]
    script = 'printf "%s\\0" "$@" "$ODD"'
    id = daemon.submit("--", "sh", "-c", script, "sh", *words, env=daemon.env | {"ODD": os.fsdecode(b"$X=%n\n\xff")})
    ended(daemon, id)
    assert daemon.client().logs(id).split(b"\0") == [*words, b"$X=%n\n\xff", b""]


def test_wait_exits_as_the_first_job_that_failed(daemon):
    scripts = "exit 0", "kill -TERM $$", "exit 5"
    good, killed, bad = (submit(daemon, ["sh", "-c", script]) for script in scripts)
    missing, slow = submit(daemon, ["no-such-program"]), submit(daemon, ["sleep", "600"], timeout=0.1)
    both = daemon.admit("wait", "--json", good, bad, killed, status=5)
    assert [each["exit_status"] for each in json.loads(both.stdout)] == [0, 5, 143]
    daemon.admit("wait", killed, status=-signal.SIGTERM)
    daemon.admit("wait", missing, status=127)
    assert b"command not found" in daemon.client().logs(missing)
    assert "--timeout" in daemon.admit("wait", slow, status=124).stderr


def test_wrong_ids_are_told_at_once(daemon):
    id = running(daemon, "a")["id"]
    assert "no execution 99" in daemon.admit("wait", id, 99, status=125).stderr
    assert daemon.call("Wait", id=id, timeout=0)["execution"]["state"] == "ALLOCATED"
    attached = daemon.call("Admit")["execution"]["id"]
    assert "not detached" in daemon.admit("logs", attached, status=125).stderr


def test_logs_follow_from_before_the_start_to_the_end(daemon):
    running(daemon, "first", memory="1G")
    id = submit(daemon, ["sh", "-c", f"echo early; {gated('second', 'echo late')[2]}"])
    follower, pieces = daemon.spawn("logs", "-f", id), daemon.client().follow(id)
    let_go(daemon, "first")
    assert follower.stdout.readline() == "early\n"
    assert next(pieces) == b"early\n"
    let_go(daemon, "second")
    assert (follower.stdout.read(), follower.wait()) == ("late\n", 0)
    assert b"".join(pieces) == b"late\n"


def test_log_keeps_the_latest_within_its_bound(site):
    site.start(limits={"log": "256K"})
    id = submit(site, python("print(''.join(f'{n:999}\\n' for n in range(1000)), end='')"))
    ended(site, id)
    shown = site.admit("logs", id, status=125)
    assert (site.state / "jobs" / f"{id}.out").stat().st_size <= 256 << 10
    assert len(shown.stdout) > 128 << 10
    assert "".join(f"{n:999}\n" for n in range(1000)).endswith(shown.stdout)
    assert "left out" in shown.stderr


def test_logs_do_not_chase_a_job_that_goes_on_writing(daemon):
    id = submit(daemon, ["sh", "-c", f"head -c 600000 /dev/zero; {gated('more', 'head -c 900000 /dev/zero')[2]}"])
    eventually(lambda: len(daemon.client().logs(id)) == 600000)
    reader = daemon.spawn("logs", id, text=False)
    assert reader.stdout.read(1) == b"\0"  # it is now held up by its pipe
    (daemon.work / "more").touch()
    ended(daemon, id)
    assert 600000 <= len(reader.stdout.read()) + 1 < 1000000


def test_after_waits_for_success_and_passes_failure_on(daemon):
    good, bad = running(daemon, "good")["id"], running(daemon, "bad", "exit 1")["id"]
    goes = daemon.submit("--after", good, "--", "touch", "went")
    stays = daemon.submit("--after", good, "--after", bad, "--", "touch", "wrong")
    last = submit(daemon, ["touch", "wrong"], after=stays)
    assert [each["kind"] for each in daemon.show(goes)["blockers"]] == ["after"]
    let_go(daemon, "good", "bad")
    daemon.admit("wait", goes)
    assert f"execution {bad}" in daemon.admit("wait", stays, status=125).stderr
    assert ended(daemon, last)["outcome"] == "refused"
    assert "ended as failed" in daemon.admit("submit", "--after", bad, "--", "true", status=125).stderr
    assert (daemon.work / "went").exists()
    assert not (daemon.work / "wrong").exists()


def test_events_tell_the_story_in_order(daemon):
    wire = daemon.wire()
    assert wire.call("Events")["error"] == "org.varlink.service.ExpectedMore"
    wire.send("Events", more=True)
    assert wire.receive()["parameters"]["events"] == []
    submit(daemon, ["true"])
    story = [wire.receive()["parameters"]["events"][0] for _ in range(4)]
    assert [each["what"] for each in story] == ["queued", "reserved", "allocated", "released"]
    assert story[-1]["outcome"] == "succeeded"


def test_a_submit_says_what_to_do_when_the_state_folder_has_moved(daemon):
    moved = daemon.state.rename(daemon.folder / "moved")
    assert "put it back" in daemon.admit("submit", "--", "true", status=125).stderr
    moved.rename(daemon.state)
    assert ended(daemon, submit(daemon, ["true"]))["outcome"] == "succeeded"


def test_the_events_of_one_execution_end_with_it(daemon):
    id, wire = running(daemon, "job")["id"], daemon.wire()
    wire.send("Events", {"id": id}, more=True)
    assert wire.receive()["continues"]
    let_go(daemon, "job")
    assert [each["what"] for each in wire.receive()["parameters"]["events"]] == ["released"]
    assert "continues" not in wire.receive()
    assert daemon.admit("events", id).stdout == ""
    assert list(daemon.client().events(id)) == []


@pytest.mark.parametrize("way", ["command", "python"])
def test_events_go_on_after_a_restart(daemon, way):
    told = daemon.work / "told"
    code = "import admitd\nfor event in admitd.Client().events(): print(f'{{\"id\": {event.id}}}', flush=True)"
    with told.open("w") as file:
        if way == "command":
            daemon.spawn("events", "--json", stdout=file)
        else:
            daemon.popen([python("")[0], "-c", code], stdout=file)

    def hears():
        ids.add(daemon.call("Admit", memory=1 << 20)["execution"]["id"])
        daemon.call("Cancel", id=max(ids))
        return ids & {json.loads(line)["id"] for line in told.read_text().split("\n")[:-1]}

    for _ in range(2):
        ids = set()
        eventually(hears)
        daemon.restart()


def test_environment_is_private_and_goes_with_the_job(daemon):
    daemon.env["SECRET"] = "correct-horse"
    first = running(daemon, "a", 'test "$SECRET"', memory="1G")["id"]
    second = submit(daemon, ["true"])
    files = list(daemon.state.glob("jobs/*.env"))
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600, 0o600]
    assert all(b"correct-horse" in file.read_bytes() for file in files)
    assert "correct-horse" not in json.dumps(daemon.show(first))
    daemon.call("Cancel", id=second)
    let_go(daemon, "a")
    assert ended(daemon, first)["outcome"] == "succeeded"
    assert not [file for file in daemon.state.rglob("*") if file.is_file() and b"correct-horse" in file.read_bytes()]


def test_deleted_folder_strands_nothing(daemon):
    (folder := daemon.work / "doomed").mkdir()
    script = 'touch "$0/up"; until [ -e "$0/go" ]; do sleep 0.03; done'
    first, second = (daemon.submit("-m", "1G", "--", "sh", "-c", script, daemon.work, cwd=folder) for _ in range(2))
    eventually((daemon.work / "up").exists)
    shutil.rmtree(folder)
    let_go(daemon.restart(), "go")
    assert ended(daemon, first)["outcome"] == "succeeded"
    assert ended(daemon, second)["exit_code"] == 125
    assert b"doomed: No such file" in daemon.client().logs(second)
    assert_nothing_held(daemon)


def test_new_ledger_does_not_inherit_old_logs(daemon):
    ended(daemon, submit(daemon, ["echo", "old"]))
    daemon.kill(signal.SIGTERM)
    for file in filter(os.path.isfile, daemon.state.glob("ledger.db*")):
        file.unlink()
    assert ended(daemon.start(), submit(daemon, ["echo", "new"]))["id"] == 1
    assert daemon.client().logs(1) == b"new\n"


@pytest.mark.parametrize(
    ("line", "is_said"),
    [
        ("admit submit -- cat <lines", True),
        ("{ cat lines; touch sent; } | { until [ -e sent ]; do sleep 0.02; done; exec admit submit -- cat; }", True),
        ("while read line; do admit submit -- true; done <lines", False),
        ("cat lines | while read line; do admit submit -- true; done", False),
        ("admit submit -- true </dev/null", False),
    ],
)
def test_input_that_was_meant_for_a_detached_job_is_not_dropped_in_silence(daemon, line, is_said):
    (daemon.work / "lines").write_text("one\ntwo\n")
    shell = daemon.popen(["sh", "-c", line], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    said = shell.communicate(timeout=TIMEOUT)[1]
    assert (shell.returncode, b"does not get this input" in said) == (0, is_said)
