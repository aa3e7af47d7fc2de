"""A run whose output is kept for somebody else. If that output is lost, the daemon's record must not say success."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from admitd.client.capture import why_lost
from admitd.client.job import Ending
from admitd.client.piped import PipedRun
from admitd.core.errors import AdmitError
from admitd.protocol.link import Json, Link
from admitd.protocol.ops import Op

if TYPE_CHECKING:
    from admitd.client.job import Child


def report_lost_output(link: Link, id: int, attempt: int, why: str) -> Op[Json]:
    reply = yield from link.call("ReportLostOutput", {"id": id, "attempt": attempt, "why": why})
    execution: Json = reply["execution"]
    return execution


class CapturedRun(PipedRun):
    """Its `new_sink` must be `Captures.new`."""

    confirms_output = False  # its owner calls ConfirmOutput once it has passed the output on
    pending: tuple[int, int] | None = None  # the execution and attempt for which the daemon then expects that call

    def supervise(self, child: "Child", execution: Json) -> Op[Any]:
        end = yield from super().supervise(child, execution)
        if self.confirms_output:
            self._read_what_is_there()
            is_collecting = self.held is None and bool(self._pipes)  # what a leftover process writes is captured too
            self.remarks = {"output_pending": is_collecting or self.has_output()}
            if self.remarks["output_pending"]:
                self.pending = execution["id"], execution["attempt"]
        with suppress(AdmitError):  # `run` tries again
            yield from self._report_loss(execution)  # ahead of the exit status, so that nobody ever sees a success
        return end

    def run(self) -> Op[Ending]:
        ending = yield from super().run()
        if not (ending.joined or ending.unreported):
            ending.execution = yield from self._report_loss(ending.execution)
        return ending

    def has_output(self) -> bool:
        return any(file.tell() for file in self.captured.values())

    def loss(self) -> str | None:
        return next(filter(None, map(why_lost, self.captured.values())), None)

    def _report_loss(self, execution: Json) -> Op[Json]:
        if why := self.loss():
            return (yield from report_lost_output(self.link, execution["id"], execution["attempt"], why))
        return execution
