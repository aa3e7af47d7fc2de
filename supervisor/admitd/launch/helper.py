"""The process that makes the daemon's calls to the service manager. It ends when the daemon's socket closes."""

import select
import signal
import socket
import sys
from contextlib import suppress

from msgspec import msgpack

from admitd.launch.bus import Bus, DBusBaseError

_QUEUES_A_JOB = ("start", "start_transient", "stop")  # answered with the job's result, when the job is removed


def _text(value: bytes | str | None) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value or ""


def serve(daemon: socket.socket, bus: Bus) -> None:
    """A request is (serial, method, arguments), and its reply (serial, result, None or (error name, message)).

    A message without a serial has the name of a scope that is being stopped.
    """
    jobs: dict[str, int] = {}

    def tell_of_stops() -> None:
        for scope in bus.stopped_scopes():
            daemon.send(msgpack.encode((None, scope, None)))

    while True:
        if daemon.fileno() in select.select([daemon.fileno(), bus.fileno()], [], [])[0]:
            if not (request := daemon.recv(1 << 17)):
                return
            serial, method, arguments = msgpack.decode(request)
            try:
                result = getattr(bus, method)(*arguments)
            except DBusBaseError as error:
                daemon.send(msgpack.encode((serial, None, (_text(error.err_name), _text(error.err_message)))))
            else:
                if method in _QUEUES_A_JOB:
                    jobs[result] = serial
                else:
                    tell_of_stops()  # ahead of the reply to `catch_up`
                    daemon.send(msgpack.encode((serial, result, None)))
        for job, result in bus.removed_jobs():
            if job in jobs:
                daemon.send(msgpack.encode((jobs.pop(job), result, None)))
        tell_of_stops()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(DBusBaseError, ConnectionError):  # the daemon sees the socket close, and starts another helper
        serve(socket.socket(fileno=0), Bus(sys.argv[1]))
