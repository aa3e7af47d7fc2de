"""The keeper of a detached job. Its stdin has the command and environment, and its stdout is the output file."""

from __future__ import annotations

import os

from admitd import syscalls
from admitd.core.errors import AdmitError
from admitd.core.text import from_wire
from admitd.cpython import signal, socket
from admitd.keeper import journal, output, process
from admitd.keeper.family import Exit, Family
from admitd.keeper.launch import Launch
from admitd.protocol import fastjson
from admitd.protocol.addresses import unix_socket
from admitd.protocol.link import Link, Unreachable
from admitd.protocol.ops import Wait, block, drive, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from admitd.protocol.ops import Op


def main(orders: bytes) -> None:
    process.block_signals()
    Keeper(fastjson.loads(orders)).run()


def forked(orders: bytes, spec: int, log: int, lifeline: int) -> None:
    """The daemon sees `lifeline` close when this keeper has ended."""
    os.setsid()
    os.dup2(spec, 0)
    os.dup2(log, 1)
    syscalls.close_all_but(0, 1, 2, lifeline)
    Keeper(fastjson.loads(orders)).run()


class Keeper:
    def __init__(self, orders: dict[str, Any]) -> None:
        self.orders = orders
        self.log = output.Writer(1, orders["written"], orders["ring"])
        with open(0, "rb", closefd=False) as file:
            spec = fastjson.loads(file.read())
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        self.pipe, sink = os.pipe()
        os.set_blocking(self.pipe, False)
        pairs = (from_wire(entry).partition(b"=") for entry in spec["inherit"]["environment"])
        self.launch = Launch(
            [from_wire(word) for word in spec["command"]],
            {name: value for name, _, value in pairs if name},
            from_wire(spec["cwd"] or "/"),
            streams=(0, sink, sink),
            limits=spec["inherit"],
        ).placed(orders["scratch"], orders["worktree"], orders.get("variables", {}))
        self.family = Family(self.launch, prepare=os.setpgrp)
        os.close(sink)
        unit = orders["in_service"] and journal.user_unit()
        self.journal = journal.UserJournal(orders["id"], unit) if unit else None

    def run(self) -> None:
        family = self.family
        sources = [family.listen(), self.pipe]
        try:
            self._call("Start", {"pid": family.pid, "keeper": os.getpid()}, patience=60)
            self.log.leave_receipt({"attempt": self.orders["attempt"]})  # the mark that the command was started
        except (AdmitError, OSError):
            family.kill()
            return
        family.go()
        reported = False
        while True:
            family.reap()
            if family.exit and not reported:
                reported = True
                self._report(family.exit)
            if family.empty:
                self._pump(everything=True)
                self._flush_journal()
                return
            ready = block(Wait(sources, timeout=self.journal.due_in if self.journal else None))
            if self.journal:
                self.journal.write(b"")
            if sources[0] in ready:
                os.read(sources[0], 4096)
            if self.pipe in ready and not self._pump():
                sources.pop()

    def _pump(self, *, everything: bool = False) -> bool:
        """False at the end of the output. A pipe holds 1 MiB at most, so leftovers that go on writing end it too."""
        for _ in range(16 if everything else 1):
            try:
                data = os.read(self.pipe, output.CHUNK)
            except BlockingIOError:
                break
            if not data:
                return False
            self._write(data)
        return True

    def _write(self, data: bytes) -> None:
        self.log.write(data)
        if self.journal:
            self.journal.write(data)
            return
        try:
            while data and self.orders["in_service"]:
                data = data[os.write(2, data) :]  # the journal
        except OSError:
            pass

    def _flush_journal(self) -> None:
        if self.journal:
            self.journal.flush()

    def _report(self, end: Exit) -> None:
        self._pump(everything=True)
        if complaint := end.complaint(self.launch.argv[0], self.launch.folder):
            self._write(f"admit: {complaint}\n".encode())
        self._flush_journal()
        # The daemon never signals a keeper, so this was the service manager: `systemctl stop`, or a shutdown.
        stopped = signal.SIGTERM in signal.sigpending()
        extra = {"attempt": self.orders["attempt"], "stopped": stopped, "lost": self.log.lost, "error": end.error}
        try:
            self.log.leave_receipt(end.accounts() | end.report() | extra | self._oom_counts() | {"uptime": end.uptime})
            self._call("Finish", end.report(), patience=0)
        except (AdmitError, OSError):
            os.fdatasync(1)  # the next daemon reads the receipt, perhaps after a reboot

    def _oom_counts(self) -> dict[str, int]:
        """The service's cgroup may be gone before a daemon reads it."""
        if not self.orders["in_service"]:
            return {}
        try:
            with open("/proc/self/cgroup", "rb") as file:
                path = file.read().rpartition(b"0::")[2].strip()
            with open(b"/sys/fs/cgroup" + path + b"/memory.events", "rb") as file:
                counts = {name: int(count) for name, count in map(bytes.split, file)}
        except OSError:
            return {}
        return {"oom_kills": counts.get(b"oom_kill", 0), "ooms": counts.get(b"oom", 0)}

    def _call(self, method: str, parameters: dict[str, int | bool], patience: float) -> None:
        link = Link(self._connect, patience, expected=True)
        own = {"id": self.orders["id"], "attempt": self.orders["attempt"]}
        try:
            drive(within(patience + 30, link.call(method, parameters | own)))
        finally:
            link.close()

    def _connect(self) -> Op[socket.socket]:
        yield from ()
        try:
            return unix_socket(self.orders["socket"])
        except OSError as error:
            # A pending SIGTERM is the service manager's, which would wait for us at a logout or a shutdown.
            raise Unreachable(str(error), passing=signal.SIGTERM not in signal.sigpending()) from None
