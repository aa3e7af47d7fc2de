"""The Python API as operations. `Client` runs them blocking, and `AsyncClient` on asyncio."""

import io
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar, Unpack

import msgspec

from admitd.client import logout, request, steps, streams
from admitd.client.arguments import (
    Args,
    Options,
    Ref,
    Since,
    Text,
    about,
    argv_of,
    command_of,
    descriptor_of,
    moment_of,
    parameters_of,
    wanted_by,
)
from admitd.client.finder import Finder
from admitd.client.job import Ending
from admitd.client.piped import PipedRun, Stream
from admitd.client.pipes import about_streams
from admitd.client.spawning import KeeperServer
from admitd.core.errors import AdmitError, InvalidRequest, OutputCut, StillRunning
from admitd.core.text import from_wire
from admitd.keeper.launch import Launch
from admitd.protocol.link import Json, Link
from admitd.protocol.methods import Planned
from admitd.protocol.ops import Op, within
from admitd.protocol.types import BreakerScope, Execution, PhaseReport, Status, Usage, Workspace

T = TypeVar("T")
_IDLE_LINKS = 16


class Completed(subprocess.CompletedProcess[Any]):
    """With `joined`, an earlier request had the key: the status is that one's, and there is no output."""

    execution: Execution
    joined: bool = False


class Session:
    def __init__(self, socket: Text | None) -> None:
        self.finder = Finder(None if socket is None else os.fsdecode(socket))
        self._pid = os.getpid()
        self._idle: list[Link] = []
        self._keepers = KeeperServer()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._keepers.close(own=self._pid == os.getpid())

    def take(self) -> Link:
        if self._pid != os.getpid():  # after a fork, the daemon would take us for the parent
            self.close()
            self._pid = os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return self.finder.link()

    def give_back(self, link: Link) -> None:
        if len(self._idle) < _IDLE_LINKS:
            self._idle.append(link)
        else:
            link.close()

    def call(self, method: str, parameters: Json) -> Op[Json]:
        parameters = yield from self._with_ids(parameters)
        link = self.take()
        try:
            return (yield from link.call(method, parameters))
        finally:
            self.give_back(link)

    def find(self, id: Ref) -> Op[int]:
        """The id of the caller's live execution of this name, or else of the latest."""
        return (yield from self.call("Find", {"name": id}))["id"] if isinstance(id, str) else id

    def _with_ids(self, parameters: Json) -> Op[Json]:
        found = dict(parameters)
        if "id" in found:
            found["id"] = yield from self.find(found["id"])
        if "after" in found:
            found["after"] = []
            for each in parameters["after"]:
                found["after"].append((yield from self.find(each)))
        return found

    def piped(self, method: str, parameters: Json, command: Launch, streams: tuple[Stream, Stream, Stream]) -> PipedRun:
        """Give its link back when it is done."""
        return PipedRun(self.take(), method, parameters, command, self._keepers, streams)

    def _get(self, kind: type[T], field: str, method: str, **parameters: object) -> Op[T]:
        given = {name: value for name, value in parameters.items() if value is not None}
        return msgspec.convert((yield from self.call(method, given))[field], kind)

    def _one(self, method: str, **parameters: object) -> Op[Execution]:
        return self._get(Execution, "execution", method, **parameters)

    # Running

    def run(
        self,
        args: Args,
        *,
        input: str | bytes | None = None,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        capture_output: bool = False,
        shell: bool = False,
        cwd: Text | None = None,
        env: Mapping[Any, Any] | None = None,
        check: bool = False,
        text: bool = False,
        encoding: str | None = None,
        errors: str | None = None,
        resume: Ref | None = None,
        **options: Unpack[Options],
    ) -> Op[Completed]:
        """As subprocess.run, once the command is admitted. With `resume`, it is that execution's next attempt."""
        if (capture_output and (stdout, stderr) != (None, None)) or (input is not None and stdin is not None):
            raise ValueError("capture_output excludes stdout and stderr, and input excludes stdin")
        if subprocess.STDOUT in (stdin, stdout):
            raise ValueError("only stderr can be STDOUT")
        command = command_of(argv_of(args, shell), cwd, env)
        pipes = (subprocess.PIPE, subprocess.PIPE) if capture_output else (stdout, stderr)
        if resume is None:
            method, parameters = "Admit", parameters_of(options) | about(command)
        else:
            method, parameters = (
                "Resume",
                parameters_of(options) | {"id": resume, "command": about(command)["command"]},
            )
        parameters = yield from self._with_ids(parameters)
        run = self.piped(method, parameters, command, (stdin, *pipes))
        if resume is None:
            shared = map(descriptor_of, range(3), (stdin if input is None else subprocess.PIPE, *pipes))
            run.hints = about_streams(*shared)
        run.input = input.encode(encoding or "utf-8", errors or "strict") if isinstance(input, str) else input
        try:
            ending = yield from run.run()
        finally:
            self.give_back(run.link)

        def captured(number: int) -> str | bytes | None:
            if pipes[number - 1] != subprocess.PIPE:
                return None
            sink = run.captured.get(number) or io.BytesIO()
            sink.seek(0)
            return io.TextIOWrapper(sink, encoding, errors).read() if text or encoding or errors else sink.read()

        if run.cut_short:
            limit = parameters.get("timeout") or parameters.get("deadline") or 0
            raise subprocess.TimeoutExpired(args, limit, captured(1), captured(2))
        return _completed(args, command, ending, captured(1), captured(2), check=check)

    def submit(
        self,
        args: Args,
        *,
        shell: bool = False,
        cwd: Text | None = None,
        env: Mapping[Any, Any] | None = None,
        **options: Unpack[Options],
    ) -> Op[Execution]:
        """Queue a detached job, and return as soon as that is on disk."""
        command = command_of(argv_of(args, shell), cwd, env)
        if not (command.folder or request.current_folder()):
            raise InvalidRequest("the current folder has been deleted, so a detached job cannot enter it; give cwd")
        inherit = request.inheritance(command.environment)
        return self._detach("Submit", **parameters_of(options), **about(command), inherit=inherit)

    def _detach(self, method: str, /, **parameters: Any) -> Op[Execution]:
        execution = yield from self._one(method, **parameters, token=request.token())
        logout.hold_session()
        return execution

    def resume(
        self, /, id: Ref, *, detach: bool = False, env: Mapping[Any, Any] | None = None, **streams: Any
    ) -> Op[Completed | Execution]:
        """Run an unsettled execution again, in this process's environment: as `run` does, or as `submit` does."""
        if detach:
            inherit = request.inheritance(command_of([], None, env).environment)
            return (yield from self._detach("Resume", id=id, inherit=inherit))
        recorded = yield from self.show(id)
        in_worktree = recorded.workspace != recorded.scratch
        cwd = from_wire(recorded.cwd) if recorded.cwd and not in_worktree else None
        return (
            yield from self.run([*map(from_wire, recorded.command)], cwd=cwd, env=env, resume=recorded.id, **streams)
        )

    def step(
        self, name: str, args: Args, *, shell: bool = False, needs: Sequence[str] = ()
    ) -> Op[subprocess.CompletedProcess[bytes]]:
        """From inside a job: run a command unless it has succeeded before, and return its stdout either way."""
        link, output = self.take(), io.BytesIO()
        try:
            needs = [needs] if isinstance(needs, str) else needs
            argv = argv_of(args, shell)
            result = yield from steps.step(link, name, argv, needs, steps.capture(argv, output))
        finally:
            self.give_back(link)
        return subprocess.CompletedProcess(args, result.returncode, result.replayed or output.getvalue())

    def wait(self, id: Ref, timeout: float | None = None) -> Op[Execution]:
        """Until it has ended or needs attention. After `timeout` it is returned as it is."""
        return self._one("Wait", id=id, timeout=timeout)

    def logs(self, id: Ref, *, tail: int | None = None) -> Op[bytes]:
        """A detached job's output so far, or its last `tail` lines. Raises OutputCut if a part of that is missing."""
        id = yield from self.find(id)
        link, pieces = self.take(), []
        try:
            output = streams.Output(link, id, follow=False, tail=tail, on_gap=lambda _: None)
            while (piece := (yield from output.next())) is not None:
                pieces.append(piece)
        except OutputCut as error:
            error.output = b"".join(pieces)
            raise
        finally:
            self.give_back(link)
        return b"".join(pieces)

    def stop(self, id: Ref) -> Op[Execution]:
        return self._one("Stop", id=id)

    def stop_tenant(self, tenant: str) -> Op[list[Execution]]:
        """Stop all live executions of one of the caller's tenants."""
        return self._get(list[Execution], "executions", "StopTenant", tenant=tenant)

    def pause(self, id: Ref, *, undo: bool = False) -> Op[Execution]:
        return self._one("Pause", id=id, undo=undo)

    def set_priority(self, id: Ref, priority: int) -> Op[Execution]:
        return self._one("SetPriority", id=id, priority=priority)

    # For launchers that start their own processes

    def admit(self, wait: bool, options: Mapping[str, Any]) -> Op[tuple[Execution, bool]]:
        token = request.token()
        parameters = wanted_by(options) | {"wait": wait, "token": token, "attached": not options.get("path")}
        reply = yield from self._withdrawing("Admit", parameters, token)
        return msgspec.convert(reply["execution"], Execution), reply["joined"]

    def admit_group(self, requests: Iterable[Options]) -> Op[list[Execution]]:
        token = request.token()
        members = [wanted_by(each) | {"token": f"{token}.{i}", "attached": True} for i, each in enumerate(requests)]
        reply = yield from self._withdrawing("AdmitGroup", {"requests": members}, f"{token}.0")
        return msgspec.convert(reply["executions"], list[Execution])

    def _withdrawing(self, method: str, parameters: Json, token: str) -> Op[Json]:
        """A grant can cross an interruption, and nobody would know of it."""
        try:
            return (yield from self.call(method, parameters))
        except (AdmitError, GeneratorExit, TypeError):
            raise
        except BaseException:
            with suppress(AdmitError, TimeoutError):
                yield from within(5, self.call("Withdraw", {"token": token}))
            raise

    def plan(self, **options: Unpack[Options]) -> Op[Planned]:
        """Whether such a request would fit now."""
        return msgspec.convert((yield from self.call("Plan", wanted_by(options))), Planned)

    def bind(self, id: Ref, pid: int) -> Op[Execution]:
        return self._one("Bind", id=id, pid=pid)

    def transfer(self, id: Ref, pid: int) -> Op[Execution]:
        return self._one("Transfer", id=id, pid=pid)

    def clear(self, id: Ref, returncode: int | None = None) -> Op[Execution]:
        """`returncode` is as in subprocess: negative for a signal."""
        status = {} if returncode is None else {"signal" if returncode < 0 else "exit_code": abs(returncode)}
        return self._one("Clear", id=id, **status)

    def leave(self, execution: Execution) -> Op[Execution]:
        """Clear it, unless its processes live on: then the daemon releases it when they are gone."""
        try:
            return (yield from self.clear(execution.id))
        except StillRunning:
            return execution

    def cancel(self, id: Ref) -> Op[Execution]:
        return self._one("Cancel", id=id)

    def recover(self, id: Ref, holder_digest: str, outcome: str, ended: float) -> Op[Execution]:
        return self._one("Recover", id=id, holder_digest=holder_digest, outcome=outcome, ended=ended)

    # Looking

    def show(self, id: Ref) -> Op[Execution]:
        return self._one("Show", id=id)

    def executions(
        self,
        *,
        all: bool = False,
        since: Since = None,
        tenant: str | None = None,
        name: str | None = None,
        last: int | None = None,
    ) -> Op[list[Execution]]:
        """The live executions, with `since` also those that have ended since then, or all that are on record."""
        link, found = self.take(), []
        try:
            pages = streams.Pages(link, all=all, since=moment_of(since), tenant=tenant, name=name, last=last)
            while (page := (yield from pages.next())) is not None:
                found += msgspec.convert(page, list[Execution])
        finally:
            self.give_back(link)
        return found

    def usage(self, *, since: Since = None, by: str = "name") -> Op[Usage]:
        """Who used what, by user, tenant or name. The default period is the last day."""
        return self._get(Usage, "usage", "GetUsage", since=moment_of(since), by=by)

    def status(self, limit: int = 20) -> Op[Status]:
        return self._get(Status, "status", "GetStatus", limit=limit)

    # Operating

    def drain(self, *, undo: bool = False) -> Op[None]:
        yield from self.call("Drain", {"undo": undo})

    def shutdown(self, *, cancel: bool = False) -> Op[list[Execution]]:
        return self._get(list[Execution], "executions", "Shutdown", cancel=cancel)

    def gc(self, *, dry_run: bool = False) -> Op[list[PhaseReport]]:
        return self._get(list[PhaseReport], "phases", "Gc", dry_run=dry_run)

    def workspaces(self) -> Op[list[Workspace]]:
        return self._get(list[Workspace], "workspaces", "ListWorkspaces")

    def discard_workspace(self, id: int) -> Op[None]:
        yield from self.call("DiscardWorkspace", {"id": id})

    def repair(self, ticket: str, grant: Sequence[str] | None = None) -> Op[Execution]:
        return self._one("Repair", ticket=ticket, grant=None if grant is None else [*grant])

    def scopes(self) -> Op[list[BreakerScope]]:
        return self._get(list[BreakerScope], "scopes", "ListScopes")

    def report_scope(self, id: Ref, scope: str, *, ok: bool = False, retry_after: float = 0) -> Op[BreakerScope]:
        """Tell the breaker that something which execution `id` uses has failed, or with `ok` that it works."""
        parameters = {"id": id, "scope": scope, "ok": ok, "retry_after": retry_after}
        return (yield from self._get(list[BreakerScope], "scopes", "ReportScope", **parameters))[0]

    def reset_scope(self, scope: str | None = None, *, owner: int | None = None) -> Op[list[BreakerScope]]:
        return self._get(list[BreakerScope], "scopes", "ResetScope", scope=scope, owner=owner)


def _completed(args: Args, command: Launch, ending: Ending, stdout: Any, stderr: Any, *, check: bool) -> Completed:
    execution, end = msgspec.convert(ending.execution, Execution), ending.exit
    if end and end.error:
        name = command.argv[0] if end.error > 0 else command.folder or b"."
        raise OSError(abs(end.error), os.strerror(abs(end.error)), os.fsdecode(name))
    if execution.outcome == "deadline-exceeded" and execution.limits:
        raise subprocess.TimeoutExpired(
            args, execution.limits.timeout or execution.limits.deadline or 0, stdout, stderr
        )
    code = end.returncode if end else -execution.signal if execution.signal else execution.exit_code
    if not code and execution.outcome not in (None, "succeeded"):
        code = execution.exit_status or 125  # it was ended for a reason, whatever it exited with
    result = Completed(args, 125 if code is None else code, stdout, stderr)
    result.execution, result.joined = execution, ending.joined
    if check:
        result.check_returncode()
    return result
