"""Who is calling. The kernel says so; nothing in a message does."""

import os
import socket
import struct
from contextlib import suppress
from functools import cached_property

from admitd.core.errors import NotPermitted
from admitd.core.job.model import Holder, Job, Owner
from admitd.host import processes, sandbox

_SO_PEERGROUPS = 59


class Peer:
    def __init__(self, connection: socket.socket) -> None:
        self.pid, self.uid, gid = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        try:
            groups = memoryview(connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024)).cast("I").tolist()
        except OSError:  # Python's buffer holds 256 groups
            groups = processes.status_numbers(self.pid, b"Groups:")
        self.owner = Owner(self.uid, gid, tuple(groups))
        self.is_operator = self.uid in (0, os.geteuid())

    @cached_property
    def ancestry(self) -> list[Holder]:
        """The caller, its parent, and so on. Empty if it has gone, or is outside the daemon's pid namespace."""
        return [stat.holder for stat in processes.ancestry(self.pid)]

    @cached_property
    def process(self) -> Holder | None:
        """None if it cannot be seen. A caller can die before its call is read, and is then a holder that is dead."""
        if self.pid:
            with suppress(OSError):
                stat = processes.stat(self.pid)
                return stat.holder if stat else Holder(processes.boot_id(), self.pid, 0)
        return None

    @cached_property
    def shares_pid_namespace(self) -> bool:
        return sandbox.shares_pid_namespace(self.pid)

    def may_see(self, job: Job) -> bool:
        return self.is_operator or job.owner.uid == self.uid

    def require_owner(self, job: Job) -> None:
        """For what only the owner can do, because it runs something or speaks for the job."""
        if job.owner.uid != self.uid:
            raise NotPermitted(f"execution {job.id} belongs to uid {job.owner.uid}; ask its owner", job.id)

    def require_operator(self, doing: str) -> None:
        if not self.is_operator:
            raise NotPermitted(f"only the operator can {doing}; use sudo")
