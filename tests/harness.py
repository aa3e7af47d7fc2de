"""A daemon of a test's own, with its own state, config and socket.

It uses the process backend. With ADMIT_TEST_BACKEND=systemd, as the integration tests set it on a test host, the same
tests run against that host's manager. ADMIT_TEST_PATIENCE multiplies every timeout, for slow hosts.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

import admitd

BACKEND = os.environ.get("ADMIT_TEST_BACKEND", "process")
TIMEOUT = 30 * float(os.environ.get("ADMIT_TEST_PATIENCE", "1"))
PROGRAMS = Path(sys.executable).parent
MIB = 1 << 20

DEFAULTS = {
    "memory": {"pool": "1G", "headroom": "64M"},
    "pressure": {"enabled": False},
    "queue": {"max_running": 128},  # the default goes by the number of cores
    "disk": {"floor": "1M", "inode_floor": 10},  # a disk that is 95% full is below the default floor
    "launch": {"backend": BACKEND, "grace": "0.5s"},
}

# A run that was started with `&` or nohup ignores these, and so would every process that a test sends them to.
for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, signal.default_int_handler if _number == signal.SIGINT else signal.SIG_DFL)


def eventually(check, timeout=TIMEOUT):
    """The first true value of `check()`."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := check()):
        assert time.monotonic() < deadline, f"still not so after {timeout:g}s"
        time.sleep(pause)
        pause = min(1.5 * pause, 0.1)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def folder_of(process):
    """Empty if it cannot be read. psutil would raise for another test's process, whose folder's path is too long."""
    try:
        return os.readlink(f"/proc/{process.pid}/cwd")
    except OSError:
        return ""


def python(code):
    """A command that runs this code in a small interpreter."""
    return [sys.executable, "-I", "-S", "-c", code]


def hog(mebibytes, seconds=600):
    """A command that holds this much memory for a while."""
    return python(f"import time; held = b'x' * ({mebibytes} << 20); time.sleep({seconds})")


def hog_until_attempt(last, mebibytes):
    """A hog that has to be killed in each attempt before the last. It counts them in its folder's file `attempts`."""
    count = "file = open('attempts', 'ab', 0); file.write(b'x')"
    stay = f"time.sleep(600 if file.tell() < {last} else 0.2)"
    return python(f"import time; {count}; held = b'x' * ({mebibytes} << 20); {stay}")


def until_exists(path):
    """A command that ends when the file is there."""
    return ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.02; done', str(path)]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)} = {_toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)


class Wire:
    """A bare varlink connection, which owes nothing to the project's client."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        self._buffer = b""
        try:
            self.socket.connect(str(path))
        except OSError:
            self.close()
            raise

    def send(self, method, parameters=None, **flags):
        name = method if "." in method else f"io.admitd.Admission.{method}"
        self.socket.sendall(json.dumps({"method": name, "parameters": parameters or {}, **flags}).encode() + b"\0")

    def receive(self):
        """The next whole reply, or None when the daemon has hung up."""
        while b"\0" not in self._buffer:
            with suppress(ConnectionResetError):
                if data := self.socket.recv(1 << 20):
                    self._buffer += data
                    continue
            return None
        reply, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(reply)

    def call(self, method, **parameters):
        self.send(method, parameters)
        return self.receive()

    def close(self):
        self.socket.close()


class Site:
    """Call `start` for a daemon that stays down when it is killed, or `self_starting` to leave that to the clients."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.work = self.folder / "work"
        self.state = self.folder / "state" / "admitd"
        self.config = self.folder / "config" / "admitd" / "config.toml"
        self.socket = self.folder / "socket"
        self.work.mkdir(parents=True)
        self.config.parent.mkdir(parents=True)
        self.env = os.environ | {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "XDG_STATE_HOME": str(self.state.parent),
            "XDG_CONFIG_HOME": str(self.config.parent.parent),
            "ADMIT_SOCKET": str(self.socket),
        }
        self.daemon = None
        self._processes, self._open = [], []
        self.configure()

    def configure(self, **sections):
        """Write the config: `configure(memory={"pool": "200M"})`. A value of None leaves a default key out."""
        merged = {name: DEFAULTS.get(name, {}) | sections.get(name, {}) for name in DEFAULTS | sections}
        lines = []
        for name, keys in merged.items():
            lines += [f"[{name}]", *(f"{key} = {_toml(value)}" for key, value in keys.items() if value is not None)]
        self.config.write_text("\n".join(lines) + "\n")

    def start(self, prefix=(), **sections):
        """Start the daemon and wait until it answers. With sections, the config is written first."""
        if sections:
            self.configure(**sections)
        with open(self.folder / "daemon.stderr", "ab") as log:
            command = [*prefix, PROGRAMS / "admitd"]
            self.daemon = self.popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def answers():
            assert self.daemon.poll() is None, self.complaints
            with suppress(OSError), closing(Wire(self.socket)) as wire:
                return wire.call("org.varlink.service.GetInfo")

        eventually(answers)
        return self

    def self_starting(self, **sections):
        self.configure(**sections)
        del self.env["ADMIT_SOCKET"]
        self.env.pop("XDG_RUNTIME_DIR", None)
        self.socket = self.state / "socket"
        return self

    def kill(self, number=signal.SIGKILL):
        self.daemon.send_signal(number)
        self.daemon.wait(TIMEOUT)

    def restart(self):
        self.kill()
        return self.start()

    @property
    def complaints(self):
        """What the daemon has said about itself."""
        files = (self.folder / "daemon.stderr", self.state / "admitd.log")
        return "".join(file.read_text(errors="replace") for file in files if file.exists())

    def popen(self, command, **options):
        """Start any command in this site, in a session of its own. It is killed when the test ends."""
        options = {"env": self.env, "cwd": self.work, "start_new_session": True} | options
        self._processes.append(
            subprocess.Popen([each if isinstance(each, bytes) else str(each) for each in command], **options)
        )
        return self._processes[-1]

    def spawn(self, *arguments, **options):
        """Start `admit`, with its output piped as text."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.popen([PROGRAMS / "admit", *arguments], **pipes | options)

    def admit(self, *arguments, status=0, input=None, **options):
        """Run `admit` to its end. It must exit with `status`, unless that is None."""
        process = self.spawn(*arguments, **({} if input is None else {"stdin": subprocess.PIPE}) | options)
        stdout, stderr = process.communicate(input, TIMEOUT)
        assert status in (None, process.returncode), f"exit {process.returncode}, not {status}: {stderr}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments):
        return json.loads(self.admit(*arguments, "--json").stdout)

    def submit(self, *arguments, **options):
        return int(self.admit("submit", *arguments, **options).stdout)

    def wire(self):
        self._open.append(Wire(self.socket))
        return self._open[-1]

    def client(self):
        self._open.append(admitd.Client(self.socket))
        return self._open[-1]

    def call(self, method, **parameters):
        """The parameters of a reply that must not be an error."""
        with closing(Wire(self.socket)) as wire:
            reply = wire.call(method, **parameters)
        assert "error" not in reply, reply
        return reply["parameters"]

    def show(self, id):
        return self.call("Show", id=id)["execution"]

    def status(self):
        return self.call("GetStatus")["status"]

    def reaches(self, id, state):
        """The execution, once it exists and is in that state."""

        def look():
            with closing(Wire(self.socket)) as wire:
                execution = wire.call("Show", id=id)["parameters"].get("execution")
            return execution and execution["state"] == state and execution

        return eventually(look)

    def close(self):
        for each in self._open:
            each.close()
        try:
            for process in self._processes:
                if process is not self.daemon and process.poll() is None:
                    process.kill()
            self._shut_down()
        finally:
            for process in self._processes:
                with process:
                    process.kill()

    def _shut_down(self):
        """Detached jobs outlive their daemon, so one that is down is started again to stop them."""
        if self.daemon and self.daemon.poll() is not None and any(self.state.glob("jobs/*.env")):
            with suppress(AssertionError):
                self.start()
        with suppress(OSError), closing(Wire(self.socket)) as wire:
            wire.call("Shutdown", cancel=True)
            wire.receive()
