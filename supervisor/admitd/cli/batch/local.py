"""Runs a batch's lines on this host."""

import subprocess
from contextlib import closing

from admitd.cli.batch.receipts import Attempt
from admitd.cli.batch.report import Report
from admitd.cli.batch.window import Item, Runner, Verdict, verdict
from admitd.cli.forking import original_environment
from admitd.client import request
from admitd.client.capture import Captures
from admitd.client.captured import CapturedRun, report_lost_output
from admitd.client.finder import Finder
from admitd.client.spawning import SHELL, KeeperServer
from admitd.core.text import to_wire
from admitd.keeper.launch import Launch
from admitd.keeper.process import inheritable_descriptors
from admitd.protocol.link import Json, Link, Unreachable
from admitd.protocol.ops import Op, drive


class LocalRunner(Runner):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self._environment = original_environment()
        self._about = request.about_command([SHELL], request.current_folder(), self._environment)
        self._finder, self._keepers = Finder(on_notice=report.say), KeeperServer()
        self._captures = Captures(report.flush)
        self._links: list[Link] = []
        self._inherited = inheritable_descriptors()  # to look for each job would cost more with every job in flight

    def run(self, item: Item) -> Op[Verdict]:
        link = self._links.pop() if self._links else self._finder.link()
        link.has_work = self._report.has_begun or self._report.running > 0
        command = Launch([SHELL, b"-c", item.line.command], self._environment)
        parameters = item.wanted | self._about | {"command": [to_wire(word) for word in command.argv]}
        streams = subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE
        run = CapturedRun(link, "Admit", parameters, command, self._keepers, streams)
        run.new_sink, run.on_start = self._captures.new, lambda execution: self._started(item, execution)
        run.inheritable, run.held, item.output = self._inherited.copy, item.held, run.captured
        run.confirms_output = "key" in item.wanted
        try:
            ending = yield from run.run()
        finally:
            self._links.append(link)
            for file in run.captured.values():
                self._captures.complete(file)
        if ending.unreported:
            raise Unreachable(ending.unreported)
        return verdict(ending.execution, joined=ending.joined)

    def _started(self, item: Item, execution: Json) -> None:
        if "key" in item.wanted:
            self._receipts.attempts[item.line.number] = Attempt(execution["id"], execution["attempt"])
        item.start()

    def recorded_keys(self, prefix: str, tenant: str | None) -> dict[str, str]:
        self._links.append(link := self._finder.link())
        found: dict[str, str] = {}
        after = None
        while True:
            page = drive(link.call("ListKeys", {"prefix": prefix, "tenant": tenant, "after": after}))
            found |= page["keys"]
            if (after := page["next"]) is None:
                return found

    def _confirm(self, attempts: list[Attempt]) -> Op[None]:
        with closing(Link(self._finder.connect, expected=True)) as link:
            link.hurry()
            yield from link.call("ConfirmOutput", {"ids": [each.id for each in attempts]})

    def _report_lost(self, attempts: list[Attempt], why: str) -> Op[None]:
        with closing(self._finder.link()) as link:
            link.hurry()
            for each in attempts:
                yield from report_lost_output(link, each.id, each.number, why)

    def close(self) -> None:
        self._keepers.close()
