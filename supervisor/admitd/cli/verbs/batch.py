"""admit batch"""

import signal
import subprocess
from importlib.util import find_spec
from typing import TYPE_CHECKING

from admitd.cli.batching import Batch, Interrupted, Item, Runner, Verdict, verdict
from admitd.cli.foreground import original_environment
from admitd.cli.lines import Lines
from admitd.cli.parse import Arguments, UsageError
from admitd.cli.tally import Tally
from admitd.client import request
from admitd.client.capture import Captures
from admitd.client.finder import Finder
from admitd.client.job import Command
from admitd.client.piped import PipedRun
from admitd.client.spawning import SHELL, KeeperServer
from admitd.core.text import to_wire
from admitd.keeper.process import inheritable_descriptors
from admitd.protocol.link import Link, Unreachable
from admitd.protocol.ops import Op

if TYPE_CHECKING:
    from admitd.protocol.link import Json


def main(arguments: Arguments) -> int:
    jobs, wanted, address = arguments.get("jobs"), arguments.wants(), arguments.get("scheduler")
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be 1 or more; leave it out to run as many as fit")
    lines = Lines(arguments.operands[0])
    tally = Tally(lines.total, quiet=bool(arguments.get("quiet")))
    try:
        Batch(lines, wanted, jobs, tally, Here(tally) if address is None else _spread(address, wanted, tally)).main()
    except BaseException as error:
        if not isinstance(error, KeyboardInterrupt):
            _flush_after_error(tally)
        if isinstance(error, KeyboardInterrupt) or (tally.has_begun and not isinstance(error, BrokenPipeError)):
            tally.close(interrupted=True)
        if not tally.printer.backlog:
            tally.hide()
        if isinstance(error, Interrupted):
            return -error.number
        raise
    tally.close()
    return 1 if tally.failures else 0


def _flush_after_error(tally: Tally) -> None:
    """The lines that have ended keep their output. No job is left, so a signal may now end the batch at once."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    tally.flush()


def _spread(address: str, wanted: "Json", tally: Tally) -> Runner:
    if find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask; install it with: pip install 'admitd[dask]'")
    from admitd.cli.spread import Spread
    from admitd.dask.hosts import check

    check(wanted)
    return Spread(address, tally)


class Here(Runner):
    def __init__(self, tally: Tally) -> None:
        self._environment = original_environment()
        self._about = request.about_command([SHELL], request.current_folder(), self._environment)
        self._finder, self._keepers = Finder(on_notice=tally.say), KeeperServer()
        self._tally, self._captures = tally, Captures(tally.flush)
        self._links: list[Link] = []
        self._inherited = inheritable_descriptors()  # to look for each job would cost more with every job in flight

    def run(self, item: Item) -> Op[Verdict]:
        link = self._links.pop() if self._links else self._finder.link()
        link.has_work = self._tally.has_begun or self._tally.running > 0
        command = Command([SHELL, b"-c", item.line.command], self._environment, None)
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
