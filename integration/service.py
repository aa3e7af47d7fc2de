"""admitd on a test host, as one of its users sees it."""

import json
import time
import uuid
from contextlib import contextmanager

MIB = 1 << 20
SOCKET = "/run/admitd/socket"
CONFIG = "/etc/admitd/config.toml"


def hog(mebibytes):
    """A command that touches this much memory and exits. It starts far sooner than Python in an emulated guest."""
    return ["dd", "if=/dev/zero", "of=/dev/null", f"bs={mebibytes}M", "count=1", "iflag=fullblock", "status=none"]


def holding(mebibytes):
    """A line of shell that holds this much memory until it is stopped."""
    return f"dd if=/dev/zero bs={mebibytes}M count=1 iflag=fullblock status=none | sleep 600"


class Gate:
    """Holds commands until it is opened, at no cost in CPU time."""

    def __init__(self, host):
        self._host, self.path = host, f"/run/gate-{uuid.uuid4().hex}"
        host.run(["mkfifo", "-m", "666", self.path])
        self.script = f"cat {self.path} >/dev/null"

    def then(self, *command):
        return ["sh", "-c", f'{self.script}; exec "$@"', "-", *(command or ["true"])]

    def open(self):
        """Waits for a command to arrive. Those that come later pass at once."""
        self._host.run(f"exec 3>{self.path}; echo >{self.path}.open; mv {self.path}.open {self.path}")


class Service:
    def __init__(self, host, user="root", env=None):
        self.host, self.user, self.env = host, user, env

    def sh(self, script, **options):
        return self.host.run(script, user=self.user, env=self.env, **options).stdout.strip()

    def start(self, *arguments):
        return self.host.start(["admit", *map(str, arguments)], user=self.user, env=self.env)

    def admit(self, *arguments, status=0):
        """Run `admit` to its end. It must exit with `status`, unless that is None."""
        result = self.start(*arguments).wait()
        assert status in (None, result.returncode), f"exit {result.returncode}, not {status}: {result.stderr}"
        return result

    def json(self, *arguments):
        return json.loads(self.admit(*arguments, "--json").stdout)

    def python(self, code, *arguments):
        """What the code prints, as JSON."""
        return json.loads(self.sh([self.host.python, "-c", code, *map(str, arguments)]))

    def submit(self, *arguments):
        return int(self.admit("submit", *arguments).stdout)

    def show(self, id):
        return self.json("show", id)

    def last(self):
        return max(self.json("list", "--all"), key=lambda execution: execution["id"])

    def eventually(self, check):
        """The first true value of `check()`."""
        deadline = time.monotonic() + self.host.timeout / 2
        while not (value := check()):
            assert time.monotonic() < deadline, "still not so"
            time.sleep(0.05)
        return value

    def reaches(self, id, state):
        return self.eventually(lambda: (execution := self.show(id))["state"] == state and execution)

    def running(self, name):
        """The execution of that name, once it is bound."""
        wanted = (name, "ALLOCATED")
        found = self.eventually(lambda: [each for each in self.json("list") if (each["name"], each["state"]) == wanted])
        return found[0]

    def bound(self, command, *options):
        """Start a command, and bind it to a new reservation. Returns the id and the command's job."""
        job = self.host.start(command, user=self.user)
        id = int(self.admit("reserve", *options).stdout)
        self.admit("bind", id, job.pid)
        return id, job

    def cgroup_file(self, execution, name):
        return self.sh(["cat", f"/sys/fs/cgroup{execution['cgroup']}/{name}"])

    def journal(self, *matches):
        lines = self.host.run(["journalctl", "--all", "--output=json", *matches]).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def cursor(self):
        return self.host.run("journalctl --lines=0 --show-cursor --quiet").stdout.split()[-1]

    def log_after(self, cursor):
        return self.host.run(["journalctl", "--output=cat", f"--after-cursor={cursor}"]).stdout

    def story(self, id):
        """The system daemon's journal entries for an execution, once they tell of its end."""

        def ended():
            entries = self.journal(f"ADMIT_ID={id}", "SYSLOG_IDENTIFIER=admitd", "_UID=0")
            return any(entry.get("ADMIT_OUTCOME") for entry in entries) and entries

        return self.eventually(ended)

    def wait_for_no_units(self):
        manager = "--system" if self.user == "root" else "--user"
        units = f"systemctl {manager} list-units --all --plain --no-legend 'admit-*.scope' 'admit-*.service'"
        self.host.wait_until(f"! {units} | grep .", self.host.timeout / 5, user=self.user)

    @contextmanager
    def configured(self, text):
        """The system daemon with more sections in its config, for a while."""
        before = self.host.run(["cat", CONFIG], check=False).stdout
        self._reload(before + text)
        try:
            yield
        finally:
            self._reload(before)

    def _reload(self, config):
        self.host.write(CONFIG, config)
        self.host.run("systemctl start admitd && systemctl reload admitd")

    @contextmanager
    def tidied(self):
        """Stops what is left live, and fails if a daemon has logged a traceback."""
        since = self.cursor()
        yield self
        if live := [execution["id"] for execution in self.json("list")]:
            self.admit("stop", *live)
        log = self.log_after(since)
        assert "Traceback" not in log, log
