"""The process that hears from the kernel how other processes end. It needs CAP_NET_ADMIN and the first namespaces.

Its stdin is a socket to the daemon, with one message a line. The daemon sends `PID START_TICKS` to follow a process,
and `PID` to forget it. The first line back is empty, and says that records arrive from now on. Then, for each process
that has ended, comes `PID WAIT_STATUS PEAK_BYTES`, or `PID` alone if its record was missed.
"""

import asyncio
import errno
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from pyroute2.netlink import NETLINK_GENERIC, NLM_F_ACK, NLM_F_REQUEST
from pyroute2.netlink.exceptions import NetlinkError
from pyroute2.netlink.taskstats import TASKSTATS_CMD_GET, AsyncTaskStats, taskstatsmsg, tcmd

from admitd.host import processes
from admitd.host.files import read

_LAST_THREAD = 0x20  # AGROUP, among a record's flags
_MARKS_LAST_THREAD = 12  # the version of the records from Linux 5.19 on
_SO_RCVBUFFORCE = 33


async def _family() -> int:
    """The generic netlink family of the exit records."""
    async with AsyncTaskStats() as link:
        await link.bind()
        async for message in await link.get_pid_stat(os.getpid()):
            if message.get_nested("TASKSTATS_TYPE_AGGR_PID", "TASKSTATS_TYPE_STATS")["version"] < _MARKS_LAST_THREAD:
                raise OSError("this kernel does not tell the end of a process from that of a thread")
        return int(link.prid)


def subscribe() -> socket.socket:
    """A plain socket, so that the records of all the host's other processes can be dropped without being parsed."""
    request = tcmd()
    request["cmd"], request["version"] = TASKSTATS_CMD_GET, 1
    cpus = read("/sys/devices/system/cpu/possible").decode().strip()
    request["attrs"].append(["TASKSTATS_CMD_ATTR_REGISTER_CPUMASK", cpus])
    request["header"]["type"], request["header"]["flags"] = asyncio.run(_family()), NLM_F_REQUEST | NLM_F_ACK
    request.encode()
    kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC)
    kernel.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 4 << 20)
    kernel.sendto(request.data, (0, 0))
    while (words := memoryview(kernel.recv(4096)).cast("i"))[1] & 0xFFFF == request["header"]["type"]:
        pass  # a record overtook the acknowledgement
    if error := -words[4]:
        raise OSError(error, os.strerror(error))
    kernel.setblocking(False)
    return kernel


class Listener:
    def __init__(self, daemon: socket.socket, kernel: socket.socket) -> None:
        self._daemon, self._kernel = daemon, kernel
        self._followed: dict[int, int] = {}  # start ticks by pid
        self._unchecked: set[int] = set()  # these may have ended unheard
        self._unfinished = b""

    def serve(self) -> None:
        self._tell()
        while True:
            if not self._unchecked:
                select.select([self._daemon, self._kernel], [], [])
            self._take_orders()
            # A record is sent before its process is seen to be gone, so what is not there after this never comes.
            gone = [pid for pid in self._unchecked if not self._lives(pid)]
            self._unchecked.clear()
            self._take_records()
            for pid in gone:
                if self._followed.pop(pid, None) is not None:
                    self._tell(pid)

    def _lives(self, pid: int) -> bool:
        stat = processes.try_stat(pid)
        return stat is not None and stat.start_ticks == self._followed.get(pid)

    def _take_orders(self) -> None:
        with suppress(BlockingIOError):
            while data := self._daemon.recv(1 << 16, socket.MSG_DONTWAIT):
                *lines, self._unfinished = (self._unfinished + data).split(b"\n")
                for line in lines:
                    pid, *start = map(int, line.split())
                    if start:
                        self._followed[pid] = start[0]
                        self._unchecked.add(pid)
                    else:
                        self._followed.pop(pid, None)
            raise ConnectionResetError

    def _take_records(self) -> None:
        while True:
            try:
                data = self._kernel.recv(4096)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self._unchecked.update(self._followed)
                continue
            self._take_orders()  # one for this very process may have come since the last look
            if not self._followed.keys().isdisjoint(memoryview(data).cast("I")):
                self._read(data)

    def _read(self, data: bytes) -> None:
        message = taskstatsmsg(data)
        message.decode()
        thread = message.get_attr("TASKSTATS_TYPE_AGGR_PID")
        stats = thread.get_attr("TASKSTATS_TYPE_STATS")
        group = message.get_nested("TASKSTATS_TYPE_AGGR_TGID", "TASKSTATS_TYPE_TGID")
        pid = group or thread.get_attr("TASKSTATS_TYPE_PID")
        if stats["ac_flag"] & _LAST_THREAD and self._followed.pop(pid, None) is not None:
            self._tell(pid, stats["ac_exitcode"], stats["hiwater_rss"] * 1024)

    def _tell(self, *numbers: int) -> None:
        self._daemon.sendall(" ".join(map(str, numbers)).encode() + b"\n")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        Listener(socket.socket(fileno=0), subscribe()).serve()
    except ConnectionError:
        pass
    except (OSError, NetlinkError) as error:
        sys.exit(f"admitd: no exit records from the kernel, so only a launcher can report a bound job's end: {error}")
