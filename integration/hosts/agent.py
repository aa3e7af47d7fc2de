"""The guest's end of the link: runs commands as they are asked for, and reports on them.

Each message is a line of JSON with the `id` of its command. Bytes travel as Latin-1 text.

    to the guest:  {id, argv, user, env, input}   {id, signal}
    to the host:   {id: 0} once, when ready   {id, pid}   {id, stdout}   {id, stderr}   {id, status}

This file runs on the guest's own Python and imports nothing but the standard library.
"""

import fcntl
import json
import os
import pwd
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

SOCKET = "/run/test-link/socket"
SERIAL_PORT = "/dev/virtio-ports/test-link"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def connect() -> int:
    if os.path.exists(SOCKET):
        link = socket.socket(socket.AF_UNIX)
        link.connect(SOCKET)
        return link.detach()
    deadline = time.monotonic() + 120
    while not os.path.exists(SERIAL_PORT):
        if time.monotonic() > deadline:
            sys.exit(f"neither {SOCKET} nor {SERIAL_PORT} exists")
        time.sleep(0.1)
    return os.open(SERIAL_PORT, os.O_RDWR)


def set_oom_score(score: int) -> None:
    with suppress(PermissionError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"%d" % score)


def spawn(argv: list[str], user: str, overrides: dict[str, str | None], stdio: list[int]) -> subprocess.Popen[bytes]:
    account = pwd.getpwnam(user)
    env = {"PATH": PATH, "LANG": "C.UTF-8", "HOME": account.pw_dir, "USER": user, "LOGNAME": user}
    if os.path.isdir(runtime := f"/run/user/{account.pw_uid}"):
        env["XDG_RUNTIME_DIR"] = runtime
    identity: dict[str, Any] = {}  # left empty for root, so that Python can use vfork
    if account.pw_uid != 0:
        groups = os.getgrouplist(user, account.pw_gid)
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
        for pipe in stdio:
            os.fchown(pipe, account.pw_uid, account.pw_gid)  # or it could not open /dev/stderr
    set_oom_score(0)  # the agent is safe from the OOM killer, and its commands must not inherit that
    try:
        return subprocess.Popen(
            argv,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            cwd=account.pw_dir if os.path.isdir(account.pw_dir) else "/",
            env={name: value for name, value in (env | overrides).items() if value is not None},
            start_new_session=True,
            **identity,
        )
    finally:
        set_oom_score(-1000)


def feed(pipe: int, data: bytes) -> None:
    with suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.write(data)


class Agent:
    def __init__(self, link: int) -> None:
        self._link = link
        self._sending = threading.Lock()
        self._groups: dict[int, int] = {}

    def serve(self) -> None:
        self._send(0)
        with open(self._link, "rb") as requests:
            for line in requests:
                request = json.loads(line)
                if "argv" in request:
                    self._start(**request)
                elif group := self._groups.get(request["id"]):
                    with suppress(ProcessLookupError):
                        os.killpg(group, request["signal"])

    def _send(self, id: int, **facts: object) -> None:
        data = json.dumps({"id": id, **facts}).encode() + b"\n"
        with self._sending:
            while data:
                data = data[os.write(self._link, data) :]

    def _start(self, id: int, argv: list[str], user: str, env: dict[str, str | None], input: str) -> None:
        (their_in, stdin), (stdout, their_out), (stderr, their_err) = os.pipe(), os.pipe(), os.pipe()
        unused = theirs = [their_in, their_out, their_err]
        try:
            process = spawn(argv, user, env, theirs)
        except (OSError, KeyError, ValueError) as error:
            unused = [*theirs, stdin, stdout, stderr]
            self._send(id, stderr=f"cannot start {argv!a} as {user!a}: {error!a}\n")
            self._send(id, status=127 if isinstance(error, FileNotFoundError) else 126)
            return
        finally:
            for fd in unused:
                os.close(fd)
        self._groups[id] = process.pid
        self._send(id, pid=process.pid)
        if input:
            threading.Thread(target=feed, args=(stdin, input.encode("latin-1")), daemon=True).start()
        else:
            os.close(stdin)
        streams = {stdout: "stdout", stderr: "stderr"}
        threading.Thread(target=self._follow, args=(id, process, streams), daemon=True).start()

    def _follow(self, id: int, process: subprocess.Popen[bytes], streams: dict[int, str]) -> None:
        """Report output and the exit. Processes left in the background do not delay that, and keep their pipes."""
        exit_fd = os.pidfd_open(process.pid)
        poll = select.poll()
        for fd in (*streams, exit_fd):
            poll.register(fd, select.POLLIN)
        while streams or process.returncode is None:
            ready = dict(poll.poll())
            if exit_fd in ready:
                ready = dict(poll.poll(0))  # now with all that it wrote before it ended
            for fd in streams.keys() & ready:
                if data := os.read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ)):
                    self._send(id, **{streams[fd]: data.decode("latin-1")})
                else:
                    poll.unregister(fd)
                    del streams[fd]
                    os.close(fd)
            if exit_fd in ready:
                poll.unregister(exit_fd)
                del self._groups[id]
                self._send(id, status=process.wait())
        os.close(exit_fd)


if __name__ == "__main__":
    set_oom_score(-1000)
    Agent(connect()).serve()
