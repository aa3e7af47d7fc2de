"""drain, shutdown and reload."""

import fcntl
import signal

from tests.harness import MIB, TIMEOUT, eventually
from tests.restart.support import ended, error_of, gated, let_go, ran, running, submit


def test_drain_lets_running_and_nested_work_end_and_holds_the_rest(daemon):
    running(daemon, "job", "admit run -m 32M -- touch nested")
    drain = daemon.spawn("drain")
    eventually(lambda: daemon.status()["draining"])
    held = submit(daemon, ["true"])
    assert drain.poll() is None
    let_go(daemon, "job")
    assert drain.wait(TIMEOUT) == 0
    assert (daemon.work / "nested").exists()
    assert "drain" in daemon.restart().show(held)["blockers"][0]["message"]
    daemon.admit("drain", "--undo")
    assert ended(daemon, held)["outcome"] == "succeeded"


def test_undone_drain_does_not_claim_to_be_done(daemon):
    running(daemon, "job")
    drain = daemon.spawn("drain")
    eventually(lambda: daemon.status()["draining"])
    daemon.client().drain(undo=True)
    assert "undone" in drain.communicate(timeout=TIMEOUT)[1]
    assert drain.returncode == 125


def test_job_cannot_wait_for_its_own_end(daemon):
    for verb in ("drain", "shutdown"):
        assert "wait for itself" in daemon.admit("run", "--", "admit", verb, status=125).stderr
    assert not daemon.status()["draining"]


def test_shutdown_waits_and_leaves_detached_waiters_to_the_next_daemon(daemon):
    running(daemon, "job", "exit 3", memory="1G")
    waiter = submit(daemon, ["true"])
    shutdown = daemon.spawn("shutdown")
    eventually(lambda: daemon.status()["draining"])
    assert error_of(daemon.wire().call("Admit")) == "ShuttingDown"
    let_go(daemon, "job")
    assert shutdown.communicate(timeout=TIMEOUT)[0] == "execution 1: failed, exit code 3\n"
    with open(daemon.state / "lock", "r+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the next daemon can start at once
    assert daemon.daemon.wait(TIMEOUT) == 0
    assert ended(daemon.start(), waiter)["outcome"] == "succeeded"


def test_cancel_reports_each_real_exit(site):
    daemon = site.start(launch={"grace": "3s"})
    for name, trap in [("plain", ":"), ("tidy", "trap 'exit 9' TERM"), ("stubborn", "trap '' TERM")]:
        submit(daemon, ["sh", "-c", f"{trap}; {gated(name)[2]}"])
    foreground = daemon.spawn("run", "-m", "64M", "--", *gated("foreground"))
    eventually(lambda: len(ran(daemon)) == 4)
    submit(daemon, ["true"], "1G")
    assert daemon.admit("shutdown", "--cancel").stdout.splitlines() == [
        "execution 1: stopped, killed by signal 15",
        "execution 2: stopped, exit code 9",
        "execution 3: stopped, killed by signal 9",
        "execution 4: stopped, killed by signal 15",
        "execution 5: stopped, never started",
    ]
    assert foreground.wait(TIMEOUT) == -signal.SIGTERM
    assert daemon.daemon.wait(TIMEOUT) == 0


def test_shutdown_goes_on_without_its_caller(daemon):
    running(daemon, "job")
    wire = daemon.wire()
    wire.send("Shutdown")
    eventually(lambda: daemon.status()["draining"])
    wire.close()
    let_go(daemon, "job")
    assert daemon.daemon.wait(TIMEOUT) == 0


def test_shutdown_starts_no_daemon(site):
    assert "no daemon is running" in site.self_starting().admit("shutdown").stderr
    assert not site.state.exists()


def test_reload_takes_a_good_config_and_keeps_the_old_for_a_bad_one(site):
    def reload(**sections):
        site.configure(**sections)
        site.daemon.send_signal(signal.SIGHUP)

    site.start(memory={"pool": "100M"})
    running(site, "job", memory="100M")
    waiter = submit(site, ["true"])
    for bad, word in [({"pool": "lots"}, "lots"), ({"pol": "1G"}, "pol'"), ({"headroom": "900T"}, "headroom")]:
        reload(memory=bad)
        eventually(lambda: [each for each in site.status()["problems"] if word in each["message"]])  # noqa: B023
        assert site.status()["memory"]["pool"] == 100 * MIB
    reload(memory={"pool": "200M"})
    assert ended(site, waiter)["outcome"] == "succeeded"
    assert site.status()["problems"] == []
