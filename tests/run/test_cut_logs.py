"""A log that has lost a part is never passed off as the whole output."""

import asyncio
import resource

import psutil
import pytest

import admitd
from admitd import errors
from tests.harness import TIMEOUT, eventually, until_exists


@pytest.fixture
def overrun(site):
    """Its execution 1 wrote more than the log keeps."""
    site.start(limits={"log": "256K"}).admit("wait", site.submit("--", "seq", "100000"))
    return site


@pytest.mark.parametrize("options", [[], ["--follow"], ["--tail", "90000"]])
def test_logs_prints_what_is_left_and_fails(overrun, options):
    shown = overrun.admit("logs", *options, 1, status=125)
    assert shown.stdout.endswith("\n100000\n") and shown.stderr.count("[limits] log") == 1


def test_a_tail_that_is_whole_is_a_success(overrun):
    shown = overrun.admit("logs", "--tail", "2", 1)
    assert (shown.stdout, shown.stderr) == ("99999\n100000\n", "")
    assert overrun.client().logs(1, tail=1) == b"100000\n"


def test_the_python_clients_give_what_is_left_and_raise(overrun):
    client, pieces = overrun.client(), []
    with pytest.raises(errors.OutputCut, match=r"is left out.*\[limits\] log") as raised:
        client.logs(1)
    assert raised.value.output.endswith(b"\n100000\n")

    async def follow():
        async with admitd.AsyncClient(overrun.socket) as other:
            async for piece in other.follow(1):
                pieces.append(piece)

    for read in (lambda: pieces.extend(client.follow(1)), lambda: asyncio.run(asyncio.wait_for(follow(), TIMEOUT))):
        pieces.clear()
        with pytest.warns(RuntimeWarning, match="is left out"), pytest.raises(errors.OutputCut):
            read()
        assert b"".join(pieces) == raised.value.output


def test_output_that_could_not_be_written_is_missed_while_the_job_runs_and_afterwards(daemon):
    """A limit on the size of the keeper's files stands in for a full disk."""
    waits = [until_exists(name)[2].replace("$0", name) for name in ("full", "freed")]
    id = daemon.submit("--", "sh", "-c", f"echo $$ >pid; {waits[0]}; seq 1000; {waits[1]}; echo; echo last")
    pid = daemon.work / "pid"
    keeper = psutil.Process(int(eventually(lambda: pid.exists() and pid.read_text()))).parent()
    usual = keeper.rlimit(resource.RLIMIT_FSIZE)
    keeper.rlimit(resource.RLIMIT_FSIZE, (1024, usual[1]))
    (daemon.work / "full").touch()
    shown = eventually(lambda: (shown := daemon.admit("logs", id, status=None)).returncode and shown)
    assert shown.returncode == 125 and shown.stdout.startswith("1\n2\n") and "disk was full" in shown.stderr
    keeper.rlimit(resource.RLIMIT_FSIZE, usual)
    (daemon.work / "freed").touch()
    assert daemon.admit("logs", "--follow", id, status=125).stdout.endswith("\nlast\n")
    daemon.admit("logs", "--tail", "2", id, status=125)
    assert daemon.admit("logs", "--tail", "1", id).stdout == "last\n"
