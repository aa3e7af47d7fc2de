import fcntl
import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from tests.disk.folders import gc, kept, listed, make_repository, settled, sh, then_wait
from tests.harness import MIB, eventually

DAY = 86400
UNKNOWN = "the ledger does not know it"
WITHOUT_ROTATION = """
import sys
from admitd.daemon.storage import cleanup
from admitd.daemon import main
cleanup.TICK = 3600
del sys.argv[1:]
sys.exit(main.main())
"""


def reserve_and_clear(site, count, **request):
    for _ in range(count // 100):
        wire = site.wire()
        group = wire.call("AdmitGroup", requests=[{"memory": MIB, **request}] * 50)["parameters"]["executions"]
        group += wire.call("AdmitGroup", requests=[{"memory": MIB, **request}] * 50)["parameters"]["executions"]
        for execution in group:
            wire.call("Clear", id=execution["id"])


def query(site, statement):
    with closing(sqlite3.connect(site.state / "ledger.db")) as ledger, ledger:
        return ledger.execute(statement).fetchall()


def ids(site):
    return [id for (id,) in query(site, "SELECT id FROM executions ORDER BY id")]


def test_a_dry_run_foresees_what_gc_then_removes(site):
    site.start([sys.executable, "-P", "-c", WITHOUT_ROTATION], workspaces={"grace": "1h"})
    id = site.submit("--scratch", "--key", "k", "--", *then_wait('head -c 1M /dev/zero > "$TMPDIR/a"; touch b', "no"))
    eventually((site.work / "b").exists)
    site.admit("stop", id)
    folder = Path(settled(site, 1)[0]["path"])
    stranger = folder.with_name("9-scratch-00000000")
    stranger.mkdir()
    assert f"kept {folder}: execution {id} can still be resumed" in site.admit("gc").stdout
    site.configure(workspaces={"grace": "0s"})
    site.daemon.send_signal(1)
    eventually(lambda: gc(site, dry_run=True)["workspaces"]["removed"])
    lines = site.admit("gc", "--dry-run").stdout.splitlines()
    phases = [line.split(":")[0] for line in lines if not line.startswith(" ")]
    assert phases == ["workspaces", "logs", "history", "units", "compaction"]
    assert lines[0].startswith("workspaces: scanned 2, would remove 1, would reclaim 1")
    assert folder.exists()
    report = site.client().gc()[0]
    assert (report.removed, report.reclaimed // MIB) == (1, 1)
    assert [(each.what, each.why) for each in report.kept] == [(str(stranger), UNKNOWN)]
    assert stranger.exists() and not folder.exists()


def test_a_long_report_says_what_it_leaves_out(daemon):
    home = daemon.state / "workspaces" / str(os.geteuid())
    for number in range(205):
        (home / str(number)).mkdir(parents=True)
    assert list(kept(gc(daemon)["workspaces"]))[200:] == ["5 more"]


def test_history_is_cut_to_its_count_and_the_ledger_shrinks(site):
    site.start(history={"executions": 10}, queue={"max_running": 200})
    live = site.call("Admit", disk=MIB, path=str(site.work))["execution"]["id"]
    site.admit("run", "--key", "once", "--", "true")
    reserve_and_clear(site, 200, command=["x" * 4000])
    gc(site)
    assert ids(site) == [live, live + 1, *range(193, 203)]
    assert query(site, "PRAGMA page_count")[0][0] < 60
    assert "its record has expired" in site.admit("show", 5, status=125).stderr
    assert site.restart().call("Admit", memory=MIB)["execution"]["id"] == 203


def test_history_keys_and_sizes_expire_by_age_at_the_start(site):
    site.start(history={"keep": "1h", "sizes": "1h"})
    client = site.client()
    for key in "old", "young", None, None:
        client.run(["sleep", "0.05"], key=key)
    site.admit("shutdown")
    site.daemon.wait(30)
    assert query(site, "SELECT * FROM histories")
    query(site, f"UPDATE executions SET ended = ended - iif(id = 1, 31, 29) * {DAY}")
    query(site, f"UPDATE histories SET learned = learned - {DAY}")
    site.start()
    eventually(lambda: ids(site) == [2, 4] and not query(site, "SELECT * FROM histories"))
    site.admit("run", "--key", "old", "--", "true")
    site.admit("run", "--key", "young", "--", "true", status=125)


def test_logs_go_by_age_and_by_total_but_never_a_live_jobs_or_a_strangers(site):
    site.start(history={"logs": "1h", "logs_total": "700K"})
    client, jobs = site.client(), site.state / "jobs"
    client.submit(then_wait("echo live", site.folder / "never"))
    for _ in range(3):
        client.wait(client.submit(["head", "-c", "300K", "/dev/zero"]).id)
    sh(jobs, "touch notes.env 999.out 0123456789abcdef.env; mkdir 0.out; touch -d '2 days ago' *; touch 4.out")
    os.utime(jobs / "3.out", (time.time() - DAY,) * 2)  # silent for a day, but it has only just ended
    assert kept(gc(site)["logs"]) == {str(jobs / name): UNKNOWN for name in ("notes.env", "999.out", "0.out")}
    assert {path.name for path in jobs.glob("?.out")} == {"0.out", "1.out", "3.out", "4.out"}
    assert len(list(jobs.glob("*.env"))) == 2
    site.configure(history={"logs": "0s"})
    site.restart()
    eventually(lambda: {path.name for path in jobs.glob("?.out")} == {"0.out", "1.out"})


def test_a_stuck_removal_holds_up_neither_other_removals_nor_the_other_phases(site):
    make_repository(site.work)
    site.start()
    for request in {"worktree": "HEAD", "cwd": str(site.work)}, {"scratch": True}:
        site.call("Admit", memory=MIB, **request)
    reserve_and_clear(site, 100)
    lock = os.open(site.work / ".git", os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        site.call("Cancel", id=1)
        eventually(lambda: listed(site)[0]["state"] == "removing")
        site.configure(history={"executions": 1})
        site.restart()
        eventually(lambda: ids(site) == [1, 2, 102])
        patient = site.wire()
        patient.send("Gc")
        site.call("Cancel", id=2)
        eventually(lambda: len(listed(site)) == 1)
        report = kept(patient.receive()["parameters"]["phases"][0])
        assert report[listed(site)[0]["path"]] == "its removal is still under way"
    finally:
        os.close(lock)
    settled(site)


def test_what_a_job_leaves_cannot_lead_removal_outside(daemon):
    sh(daemon.work, "mkdir outside; echo precious > outside/file")
    deep = "import os\nfor _ in range(5000): os.mkdir('d'); os.chdir('d')"
    script = f"""cd "$TMPDIR"; ln -s {daemon.work}/outside link; ln {daemon.work}/outside/file hard
        mkdir -p closed/in; chmod 0 closed/in closed; python -IS -c "{deep}" """
    daemon.admit("run", "--scratch", "--", "sh", "-ec", script)
    settled(daemon)
    swap = f'rmdir "$TMPDIR"; ln -s {daemon.work}/outside "$TMPDIR"'
    daemon.admit("run", "--scratch", "--", "sh", "-ec", swap)
    assert list(kept(gc(daemon)["workspaces"]).values()) == ["replaced"]
    assert (daemon.work / "outside/file").read_text() == "precious\n"
