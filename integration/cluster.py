"""A real Dask scheduler and workers on loopback. Each worker stands for a host, with a daemon and a pool of its own."""

import json
import shutil
import subprocess
import tempfile
from contextlib import suppress

from tests.harness import PROGRAMS, TIMEOUT, Site, eventually


class Cluster:
    """`home` is where clients run; it has no daemon. `variables` go to the scheduler, the workers and the clients."""

    def __init__(self, *pools, variables=None, protocol="tcp"):
        self._sites, self._variables, self._protocol = [], variables or {}, protocol
        self.workers = {}
        try:
            self.home = self._new_site()
            self._file = self.home.folder / "scheduler.json"
            self.scheduler = self._dask(self.home, "scheduler", "--port", "0")
            self.hosts = [self._new_site().start(memory={"pool": pool}) for pool in pools]
            self.address = eventually(self._read_address)
            self.add_workers(*self.hosts)
        except BaseException:
            self.close()
            raise

    def add_workers(self, *hosts):
        """With one thread each, which must not limit how many jobs run."""
        for host in hosts:
            self.workers[host] = self._dask(host, "worker", "--nthreads", "1", "--no-nanny")
        for host in hosts:
            eventually(lambda host=host: "Registered to" in self.log(host))

    def replace_scheduler(self, *hosts):
        """The new one has a worker on each of these hosts, and on no other."""
        for process in (*self.workers.values(), self.scheduler):
            process.kill()
            process.wait(TIMEOUT)
        self._file.unlink(missing_ok=True)
        self.scheduler = self._dask(self.home, "scheduler", "--port", "0")
        self.address = eventually(self._read_address)
        self.add_workers(*hosts)

    def log(self, site):
        return (site.folder / "dask.log").read_text()

    def batch(self, *options, lines):
        (self.home.work / "jobs").write_text("".join(f"{line}\n" for line in lines))
        return self.home.spawn("batch", "--scheduler", self.address, *options, "jobs")

    def is_idle(self):
        return not any(count for host in self.hosts for count in host.status()["counts"].values())

    def close(self):
        for site in self._sites:
            site.close()
        complaints = "".join(site.complaints for site in self._sites)
        for site in self._sites:
            shutil.rmtree(site.folder, ignore_errors=True)
        assert "Traceback" not in complaints, complaints

    def _new_site(self):
        site = Site(tempfile.mkdtemp(prefix="admit-test-", dir="/var/tmp"))
        site.env |= self._variables | {
            "HOST_NUMBER": str(len(self._sites)),
            "DASK_TEMPORARY_DIRECTORY": str(site.folder),
        }
        self._sites.append(site)
        return site

    def _dask(self, site, *arguments):
        loopback = "--host", "127.0.0.1", "--protocol", self._protocol, "--dashboard-address", "127.0.0.1:0"
        command = [PROGRAMS / "dask", *arguments, *loopback, "--no-dashboard", "--scheduler-file", self._file]
        with open(site.folder / "dask.log", "wb") as log:
            return site.popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _read_address(self):
        assert self.scheduler.poll() is None, self.log(self.home)
        with suppress(FileNotFoundError, ValueError):
            return json.loads(self._file.read_text())["address"]


def most_reserved(executions):
    """The highest sum of reservations that were held at one time, by the daemon's own history."""
    changes = []
    for execution in executions:
        for event in execution["history"]:
            if event["what"] == "reserved":
                size = execution["memory_reserved"]
                changes += [(event["time"], size), (execution["ended"], -size)]
    held = most = 0
    for _, change in sorted(changes):
        held += change
        most = max(most, held)
    return most
