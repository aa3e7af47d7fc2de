"""admit batch"""

import signal
from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING

from admitd.cli.batch.lines import Lines
from admitd.cli.batch.local import LocalRunner
from admitd.cli.batch.report import Report
from admitd.cli.batch.window import Batch, Interrupted, Runner
from admitd.cli.parse import Arguments, UsageError
from admitd.protocol.ops import drive

if TYPE_CHECKING:
    from admitd.protocol.link import Json

_NEVER_WRITTEN = "its output was lost, because its batch ended before it could write it"


def main(arguments: Arguments) -> int:
    jobs, wanted, address = arguments.get("jobs"), arguments.wants(), arguments.get("scheduler")
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be 1 or more; leave it out to run as many as fit")
    lines = Lines(arguments.operands[0])
    report = Report(lines.total, quiet=bool(arguments.get("quiet")))
    runner: Runner | None = None
    try:
        runner = LocalRunner(report) if address is None else _cluster_runner(address, wanted, report)
        Batch(lines, wanted, jobs, report, runner).main()
    except BaseException as error:
        if not isinstance(error, KeyboardInterrupt):
            _flush_after_error(report)
        if isinstance(error, KeyboardInterrupt) or (report.has_begun and not isinstance(error, BrokenPipeError)):
            report.close(interrupted=True)
        if not report.printer.backlog:
            report.hide()
        if runner:
            drive(runner.report_lost_output(_NEVER_WRITTEN))
        if isinstance(error, Interrupted):
            return -error.number
        raise
    finally:
        if runner:
            with closing(runner):
                drive(runner.confirm_output())
    report.close()
    return 1 if report.failures else 0


def _flush_after_error(report: Report) -> None:
    """The lines that have ended keep their output. No job is left, so a signal may now end the batch at once."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    report.flush()


def _cluster_runner(address: str, wanted: "Json", report: Report) -> Runner:
    if find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask; install it with: pip install 'admitd[dask]'")
    from admitd.cli.batch.cluster import ClusterRunner
    from admitd.dask.hosts import check

    check(wanted)
    return ClusterRunner(address, report)
