"""The daemon when it is idle, at the hand-over between two jobs, and with a full host."""

import statistics
import time

from integration.benchmarks import load
from integration.benchmarks.tools import (
    DEFAULT_CONFIG,
    add_history,
    cpu_seconds,
    ms,
    new_site,
    percentile,
    quietly,
    rss,
    side_by_side,
    table,
    timed,
)
from tests.harness import BACKEND, MIB, PROGRAMS

IDLE = 20


def idle_share(site):
    time.sleep(12)  # jobs settle, and the cleanup at the start ends
    before = cpu_seconds(site.daemon.pid)
    time.sleep(IDLE)
    return f"{(cpu_seconds(site.daemon.pid) - before) / IDLE:.3%}"


def idle():
    with new_site() as site:
        site.start(**DEFAULT_CONFIG).admit("run", "--", "true")
        rows = [["No job", idle_share(site), f"{rss(site.daemon.pid):.1f} MiB"]]
        for _ in range(100):
            site.submit("--name", "sleeper", "--", "sleep", "3600")
        site.reaches(101, "ALLOCATED")
        rows.append(["100 sleeping jobs", idle_share(site), f"{rss(site.daemon.pid):.1f} MiB"])
    table(["Idle", "Share of a core", "RSS"], rows)


def hand_over():
    """Each command prints the time as it starts and as it ends, so the gap includes one start of bash."""
    rows = []
    with new_site() as site:
        site.start(queue={"max_running": 1})
        stamp = "echo $EPOCHREALTIME >>stamps"
        script = f"{stamp}; sleep 0.15; {stamp}"
        for verb in ("run", "submit"):
            for _ in range(20):
                site.spawn(verb, "-q", "--", "bash", "-c", script)
                time.sleep(0.03)
            time.sleep(3)  # asking whether they are done would disturb them
            site.admit("run", "-q", "--", "true")
            stamps = [float(line) for line in (site.work / "stamps").read_text().split()]
            (site.work / "stamps").unlink()
            gaps = [start - end for end, start in zip(stamps[1::2], stamps[2::2], strict=False)]
            rows.append([f"`admit {verb}`", ms(statistics.median(gaps))])
    table(["A job's exit to the next waiter's start", "Median"], rows)


def under_load(running, waiting, history):
    with new_site() as site:
        add_history(site, history, **load.config(running))
        load.add_running(site, running)
        filling = timed(lambda: load.add_waiting(site, waiting, running))
        wire, admits = site.wire(), []
        for _ in range(2000):
            began = time.perf_counter()
            id = wire.call("Admit", memory=MIB)["parameters"]["execution"]["id"]
            admits.append(time.perf_counter() - began)
            wire.call("Clear", id=id)
            time.sleep(0.002)
        status = side_by_side({"": quietly(PROGRAMS / "admit", "status", env=site.env)}, rounds=10)[""]
        memory = rss(site.daemon.pid)
        site.kill()
        restart = timed(lambda: site.start().status())
        assert site.status()["counts"]["running"] == running
        return [
            f"{running:,} / {waiting:,} / {history:,}",
            ms(filling / waiting),
            ms(statistics.median(admits)),
            ms(percentile(admits, 0.99)),
            ms(status),
            f"{restart:.2f} s",
            f"{max(memory, rss(site.daemon.pid)):.0f} MiB",
        ]


def main():
    idle()
    hand_over()
    sizes = [(100, 1000, 10_000), (1000, 10_000, 100_000)] + [(1000, 100_000, 1_000_000)] * (BACKEND == "process")
    header = [
        "Running / waiting / finished",
        "To queue one",
        "Admit, median",
        "99th",
        "`admit status`",
        "Restart",
        "RSS",
    ]
    table(header, [under_load(*size) for size in sizes])


if __name__ == "__main__":
    main()
