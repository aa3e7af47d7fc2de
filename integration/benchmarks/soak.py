"""Mixed jobs, killed clients and daemon restarts for 15 minutes, and then a search for anything that leaked."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random

import psutil

import admitd
from admitd.keeper.process import become_subreaper
from integration.benchmarks.tools import new_site, rss, table
from tests.builds.steps import step
from tests.harness import BACKEND, hog, is_alive

AT_ONCE = 6


def some_job(random, serial, site):
    mark = f"echo {serial} >>ran; "
    # The kernel's own lock goes with its holder, so it is busy only if admitd has let two holders in.
    alone = "exec 8>turn; flock -n 8 || echo >>shared; sleep 0.2"
    build = f"seq 8 | xargs -P 0 -I {{}} {step(site, '/dev/null', 40)}"
    return random.choice(
        [
            ["run", "--", "sh", "-c", mark + "sleep 0.2"],
            ["run", "-m", "200M", "--", "sh", "-c", mark + "exit 3"],
            ["run", "-m", "40M", "--retry", "2", "--", *hog(70, 0.3)],
            ["run", "--", *hog(random.randint(20, 250), 0.3)],
            ["run", "--no-keep-background", "--", "sh", "-c", mark + "setsid sleep 600 & trap '' TERM; sleep 600 &"],
            ["run", "--timeout", "0.3", "--", "sh", "-c", mark + "sleep 600"],
            ["run", "--scratch", "--disk", "10M", "--", "sh", "-c", mark + 'head -c 1M /dev/zero >"$TMPDIR/x"'],
            ["run", "-m", "300M", "--", "sh", "-c", mark + "admit run -q -m 100M -- sleep 0.1"],
            ["run", "--key", f"k{serial}", "--", "sh", "-c", mark + "admit step -q one -- true"],
            ["submit", "--", "sh", "-c", mark + "echo out; sleep 0.3"],
            ["submit", "--scratch", "-m", "100M", "--", "sh", "-c", mark + "exit 1"],
            ["run", "-m", "150M", "--", "sh", "-c", mark + build],
            ["submit", "-m", "150M", "--", "sh", "-c", mark + build],
            ["run", "--", "sh", "-c", mark + "sleep 2 >/dev/null 2>&1 &"],
            ["run", "--lock", "turn", "--", "sh", "-c", mark + alone],
            ["submit", "--lock", "turn", "--take", "port", "--", "sh", "-c", mark + alone],
            ["batch", "-q", "lines"],
            ["status"],
        ]
    )


def churn(site, seconds, random):
    counts, clients, end = Counter(), [], time.monotonic() + seconds
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    restart_at = time.monotonic() + 10
    while time.monotonic() < end:
        clients = [client for client in clients if client.poll() is None]
        if len(clients) < AT_ONCE:
            counts["Clients"] += 1
            clients.append(site.spawn(*some_job(random, counts["Clients"], site), **quiet))
        if random.random() < 0.04:
            counts["Clients killed"] += 1
            random.choice(clients).send_signal(random.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        if time.monotonic() > restart_at and end - time.monotonic() > seconds / 5:  # the last daemon gets time to leak
            counts["Daemon restarts"] += 1
            site.kill(random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            site.start()
            restart_at = time.monotonic() + random.uniform(2, 20)
        time.sleep(0.1)
    for client in clients:
        client.wait(120)
    return counts


def leaks(site, descriptors):
    daemon = psutil.Process(site.daemon.pid)
    open_now = daemon.num_fds()  # before any call of this function's own
    rescuers = [child for child in daemon.children() if child.name() == "rescuer"][:1]  # it stays once it is needed
    own = {daemon, *rescuers, *(child for child in daemon.children() if "admitd.launch.helper" in child.cmdline())}
    strays = [each for each in psutil.Process().children(recursive=True) if each not in own and is_alive(each.pid)]
    units = []
    if BACKEND == "systemd":
        command = ["systemctl", "list-units", "--all", "--no-legend", "admit-*.scope", "admit-*.service"]
        units = subprocess.run(command, capture_output=True, timeout=30, check=True).stdout.splitlines()
    status, shared = site.status(), site.work / "shared"
    memory = status["memory"]
    return {
        "Descriptors": max(open_now - descriptors - len(rescuers), 0),
        "Units": len(units),
        "Processes, running or stopped": len(strays),
        "Locks and items": status["locks"] + sum(each["taken"] for each in status["resources"]),
        "Locks held twice": shared.read_text().count("\n") if shared.exists() else 0,
        "Folders and files": len([*site.state.glob("workspaces/*/*"), *site.state.glob("jobs/*.env")]),
        "Reservations": len(site.call("List")["executions"]) + bool(memory["used"] + memory["promised"]),
        "Commands run twice": sum(count > 1 for count in Counter((site.work / "ran").read_text().split()).values()),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    become_subreaper()  # so that whatever escapes is found below this process
    with new_site() as site:
        site.start(workspaces={"rate": 20}, resources={"port": {"count": 1}}).admit("run", "--", "true")
        (site.work / "lines").write_text("true\nfalse\nsleep 0.1\n" * 3)
        time.sleep(2)  # the daemon has then opened the journal, and let go of that caller
        descriptors = psutil.Process(site.daemon.pid).num_fds()
        counts = churn(site, options.minutes * 60, Random(options.seed))
        counts["Executions"] = site.call("Admit", max_wait=120)["execution"]["id"]
        site.call("Clear", id=counts["Executions"])
        with admitd.Client(site.socket) as client:
            builds = [each for each in client.list(all=True) if each.branches and each.branches.holds]
        counts["Builds that had branches held"] = len(builds)
        counts["Of those, killed for memory"] = sum(each.outcome in ("memory-limit", "evicted") for each in builds)
        for _ in range(30):  # workers and connections take a moment to go
            time.sleep(1)
            if not any((found := leaks(site, descriptors)).values()):
                break
        else:
            print(site.admit("list").stdout, *map(os.readlink, Path(f"/proc/{site.daemon.pid}/fd").iterdir()), sep="\n")
        rows = [*counts.items(), *((f"Leaked: {name.lower()}", count) for name, count in found.items())]
        table(
            [f"{options.minutes:g} minutes", "Count"],
            [*rows, ["Daemon RSS at the end", f"{rss(site.daemon.pid):.0f} MiB"]],
        )
    if not builds:
        sys.exit("No build had a branch held, so this run says nothing about held builds.")
    sys.exit(any(found.values()))


if __name__ == "__main__":
    main()
