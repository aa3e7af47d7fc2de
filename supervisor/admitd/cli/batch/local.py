"""Runs a batch's lines on this host."""

import subprocess

from admitd.cli.batch.report import Report
from admitd.cli.batch.window import Item, Runner, Verdict, verdict
from admitd.cli.forking import original_environment
from admitd.client import request
from admitd.client.capture import Captures
from admitd.client.finder import Finder
from admitd.client.piped import PipedRun
from admitd.client.spawning import SHELL, KeeperServer
from admitd.core.text import to_wire
from admitd.keeper.launch import Launch
from admitd.keeper.process import inheritable_descriptors
from admitd.protocol.link import Link, Unreachable
from admitd.protocol.ops import Op


class LocalRunner(Runner):
    def __init__(self, report: Report) -> None:
        self._environment = original_environment()
        self._about = request.about_command([SHELL], request.current_folder(), self._environment)
        self._finder, self._keepers = Finder(on_notice=report.say), KeeperServer()
        self._report, self._captures = report, Captures(report.flush)
        self._links: list[Link] = []
        self._inherited = inheritable_descriptors()  # to look for each job would cost more with every job in flight

    def run(self, item: Item) -> Op[Verdict]:
        link = self._links.pop() if self._links else self._finder.link()
        link.has_work = self._report.has_begun or self._report.running > 0
        command = Launch([SHELL, b"-c", item.line.command], self._environment)
        parameters = item.wanted | self._about | {"command": [to_wire(word) for word in command.argv]}
        streams = subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE
        run = PipedRun(link, "Admit", parameters, command, self._keepers, streams)
        run.new_sink, run.on_start = self._captures.new, lambda _: item.start()
        run.inheritable, run.held, item.output = self._inherited.copy, item.held, run.captured
        try:
            ending = yield from run.run()
        finally:
            self._links.append(link)
            losses = [why for file in run.captured.values() if (why := self._captures.complete(file))]
        if ending.unreported:
            raise Unreachable(ending.unreported)
        if losses:
            return Verdict("failed", losses[:1])
        return verdict(ending.execution, joined=ending.joined)

    def close(self) -> None:
        self._keepers.close()
