"""Running a command as an execution: start it held, ask for room, let it go once it is bound, and report its end."""

from __future__ import annotations

import time

from admitd.client.request import can_be_held_early, token
from admitd.core.errors import AdmitError, DeadlineExceeded, InvalidRequest, Lapsed, Requeued
from admitd.protocol.link import Unreachable
from admitd.protocol.ops import Wait, alongside, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    from admitd.client.input import Input
    from admitd.keeper.family import Exit
    from admitd.keeper.launch import Launch
    from admitd.protocol.link import Json, Link
    from admitd.protocol.ops import Op

    class Child(Protocol):
        """A command that is held before its exec."""

        pid: int
        keeper: int | None

        def fileno(self) -> int:
            """Readable once the child has ended."""

        def go(self) -> None: ...
        def wait(self) -> Op[Exit | None]: ...
        def leave(self) -> None: ...
        def close(self) -> None: ...


_LATE = 0.5  # a report that waited this long for a daemon says when the command ended
_CLEAN_UP = 45.0


def placed(launch: Launch, execution: Json) -> Launch:
    worktree = execution["directory"] if execution["workspace"] != execution["scratch"] else None
    return launch.placed(execution["scratch"], worktree, execution.get("variables") or {})


def _identity(child: Child) -> Json:
    return {"pid": child.pid, "keeper": child.keeper}


class Ending:
    """`exit` is None if the command was not run by this call, or if its keeper was killed."""

    def __init__(
        self, execution: Json, exit: Exit | None, *, joined: bool = False, unreported: str | None = None
    ) -> None:
        self.execution, self.exit, self.joined = execution, exit, joined
        self.unreported = unreported  # why the daemon could not be told


class Run:
    """One request, through all of its attempts. A subclass says how the command is started."""

    on_update: Callable[[Json], None] | None = None

    def __init__(self, link: Link, method: str, parameters: Json, command: Launch) -> None:
        self.link, self.command = link, command
        self._method, self._parameters = method, parameters | {"attached": True, "token": token()}
        self.hints: Json = {}  # further parameters of the request, which it can do without
        self.remarks: Json = {}  # further parameters of the Finish
        self._held: Child | None = None
        self._running: Child | None = None
        self._attempted: Json | None = None  # the daemon may keep this attempt's budget until it hears how it ended
        self._end: Exit | None = None
        self._may_retry = method == "Resume" or bool(parameters.get("retry"))
        self._input: Input | None = None
        self._deadline: float | None = time.monotonic() + parameters["deadline"] if "deadline" in parameters else None
        self._time_is_up_at = self._deadline  # for the latest attempt, by its timeout or the deadline

    def spawn(self, command: Launch) -> Op[Child]:
        raise NotImplementedError

    def may_spawn_early(self) -> bool:
        return self._method == "Admit" and can_be_held_early(self._parameters)

    def granted(self, execution: Json) -> None:
        """Called when the wait for an attempt is over."""

    def supervise(self, child: Child, execution: Json) -> Op[Exit | None]:
        others = [self._attend(execution["id"]), *self.meanwhile()]
        if isinstance(timeout := self._parameters.get("timeout"), int | float):
            end = time.monotonic() + timeout
            self._time_is_up_at = min(end, self._deadline or end)
            others.append(self._add_pauses(end, child.pid, execution["cgroup"]))
        child.go()
        return (yield from alongside(child.wait(), *others))

    def _add_pauses(self, end: float, pid: int, cgroup: str | None) -> Op[None]:
        """Puts off the timeout at `end` by each second that begins or ends in a pause."""
        was_paused = False
        while True:
            began = time.monotonic()
            yield Wait(timeout=1)
            from admitd.client.pauses import is_paused

            if (paused := is_paused(pid, cgroup)) or was_paused:
                end += time.monotonic() - began
                self._time_is_up_at = min(end, self._deadline or end)
            was_paused = paused

    def _attend(self, id: int) -> Op[None]:
        """The daemon keeps the job's time limit. Once that has passed, the job is killed here if no daemon answers."""
        if self._time_is_up_at is None:
            return (yield from self.link.attend())

        def time_left() -> float:
            return (self._time_is_up_at or 0) - time.monotonic()

        while time_left() > 0:
            try:
                yield from within(time_left(), self.link.attend())
                break  # no daemon can be reached
            except TimeoutError:
                pass
        while True:
            yield Wait(timeout=1)
            try:
                if time_left() < 0:
                    yield from self.link.call("Wait", {"id": id, "timeout": 0})
            except Unreachable as error:
                if time_left() < 0:
                    if self._running:
                        self._running.close()
                    self._running = None
                    message = f"execution {id} was killed, because its time is up and {error.message}"
                    raise DeadlineExceeded(message) from None

    def meanwhile(self) -> list[Op[None]]:
        """What must go on for as long as the job's processes do."""
        return []

    def offer(self, fd: int, *, is_stdin: bool = True) -> None:
        """Call with each input of each attempt."""
        if self._may_retry:
            from admitd.client.input import Input

            self._input = self._input or Input()
            self._input.offer(fd, is_stdin)

    def run(self) -> Op[Ending]:
        try:
            if self.may_spawn_early():
                try:
                    self._held = yield from self.spawn(self.command)
                except (AdmitError, OSError):
                    pass  # there may be processes and descriptors to spare by the time that it is admitted
            while (ending := (yield from self._attempt())) is None:
                pass
        except (GeneratorExit, Unreachable):
            raise
        except BaseException as error:
            self._discard_held()
            if self._running or not isinstance(error, AdmitError):
                yield from self._clean_up()
            raise
        finally:
            self._discard_held()
            if self._running:
                self._running.close()
            if self._input:
                self._input.close()
        return ending

    def _attempt(self) -> Op[Ending | None]:
        """None if there is to be another."""
        try:
            reply = yield from self._ask()
        except Lapsed:
            self._ask_anew()
            return None
        execution = reply["execution"]
        if reply["joined"]:
            self._discard_held()
            return Ending((yield from self._follow(execution)), None, joined=True)
        self.granted(execution)
        own = {"id": execution["id"], "attempt": execution["attempt"]}
        if self._held and execution["state"] == "ALLOCATED":
            self._attempted = own
        elif not (execution := (yield from self._start(own, placed(self.command, execution)))):
            return None
        assert self._held
        child, self._held = self._held, None
        self._running = child
        end = self._end = yield from self.supervise(child, execution)
        self._running = None
        try:
            if self._parameters.get("keep_background", True):  # if the host says no, its daemon stops them
                child.leave()
            execution = yield from self._finish(own, end)
        except AdmitError as error:
            return Ending(execution, end, unreported=error.message)
        finally:
            child.close()
        is_last = execution["attempt"] == own["attempt"] or (
            execution["ended"] and self._input and self._input.is_spent
        )
        return Ending(execution, end) if is_last else None

    def _ask(self) -> Op[Json]:
        """Make the request, with the held child if there is one."""
        if self._held is None:
            return (yield from self._call(self._method, self._parameters | self.hints, self.hints, self.on_update))
        hints = self.hints | {"child": _identity(self._held)}
        parameters = self._parameters | hints

        def on_update(reply: Json) -> None:
            if reply.get("child_declined"):
                del parameters["child"]  # the link repeats them to the next daemon
                self._discard_held()
            elif self.on_update:
                self.on_update(reply)

        return (yield from self._call(self._method, parameters, hints, on_update))

    def _start(self, own: Json, command: Launch) -> Op[Json | None]:
        """Have the held child bound to a reservation. None if the request must be made again."""
        if self._held and (command is not self.command or (yield Wait([self._held.fileno()], timeout=0))):
            self._discard_held()  # as when a signal for the whole process group has ended it during the wait
        try:
            self._held = self._held or (yield from self.spawn(command))
        except AdmitError:
            yield from self._clean_up()
            raise
        self._attempted, self._end = own, None
        try:
            execution: Json = (yield from self.link.call("Start", own | _identity(self._held)))["execution"]
        except Requeued:
            self._discard_held()
            return None
        except Lapsed:
            self._ask_anew()
            return None
        return execution

    def _ask_anew(self) -> None:
        """This process was stopped, as by Ctrl-Z, while its turn came and went."""
        self._discard_held()
        self._parameters["token"] = token()

    def _discard_held(self) -> None:
        if child := self._held:
            self._held = None
            child.close()

    def _call(
        self, method: str, parameters: Json, hints: Json, on_update: Callable[[Json], None] | None = None
    ) -> Op[Json]:
        """A private daemon goes on through an upgrade of its clients, and may not know those in `hints`."""
        try:
            return (yield from self.link.call(method, parameters, on_update))
        except InvalidRequest as error:
            if error.parameter not in hints:
                raise
        known = {name: value for name, value in parameters.items() if name not in hints}
        return (yield from self.link.call(method, known, on_update))

    def _follow(self, execution: Json) -> Op[Json]:
        """Another request's execution. This one's deadline ends the wait, not that job."""
        wait = self.link.call("Wait", {"id": (id := execution["id"])})
        if self._deadline is not None and execution["ended"] is None:
            wait = within(self._deadline - time.monotonic(), wait)
        try:
            ended: Json = (yield from wait)["execution"]
        except TimeoutError:
            message = f"execution {id} has this key, and has not ended by the deadline; see `admit show {id}`"
            raise DeadlineExceeded(message, id) from None
        return ended

    def _finish(self, own: Json, end: Exit | None) -> Op[Json]:
        report = (end.report() if end else {}) | ({"input_spent": self._input.is_spent} if self._input else {})

        def finish() -> Op[Json]:
            yield from self.link.open()
            now = time.clock_gettime(time.CLOCK_BOOTTIME)
            late = {"uptime": end.uptime} if end and now - end.uptime > _LATE else {}
            accounts = end.accounts() if end else {}
            return (yield from self._call("Finish", own | report | self.remarks | late | accounts, accounts))

        reply = yield from alongside(finish(), *self.meanwhile())
        execution: Json = reply["execution"]
        if execution.get("leftover"):
            from admitd.client import logout

            logout.hold_session()
        return execution

    def _clean_up(self) -> Op[None]:
        """Have the job stopped, and record how it really ended."""

        def stop() -> Op[None]:
            withdrawn = yield from self.link.call("Withdraw", {"token": self._parameters["token"]})
            if self._running:
                self._end = yield from alongside(self._running.wait(), *self.meanwhile())
            if own := self._attempted or withdrawn.get("started"):
                yield from self._finish(own, self._end)

        try:
            yield from within(_CLEAN_UP, stop())
        except (AdmitError, TimeoutError):
            pass  # the daemon also notices when this process ends
