"""The key of each line of a batch that has `--key`."""

from collections.abc import Mapping

from admitd.cli.batch.lines import Line
from admitd.client.spawning import SHELL
from admitd.core.job.durable import digest
from admitd.core.text import to_wire


class LineKeys:
    """Line N has the key K:N, unless its command has run under another number. An edit thus makes nothing run twice."""

    def __init__(self, prefix: str, recorded: Mapping[str, str]) -> None:
        """`recorded` has the keys that begin with `prefix` and are in use, each with the digest of its command."""
        self._prefix = prefix
        self._unclaimed: dict[str, dict[str, None]] = {}  # by command: its recorded keys that no line has yet
        self._exchanged: dict[tuple[str, str], str] = {}  # by key and command: the key of the line that has taken it
        for key, command in recorded.items():
            if key.removeprefix(prefix).isdecimal():
                self._unclaimed.setdefault(command, {})[key] = None

    def of(self, line: Line) -> str:
        """Call once for each line, in order. A command that is on several lines runs as often as it is there."""
        command, own = digest((to_wire(SHELL), "-c", to_wire(line.command))), f"{self._prefix}{line.number}"
        own = self._exchanged.pop((own, command), own)
        if not (unclaimed := self._unclaimed.get(command)):
            return own
        if own in unclaimed:
            del unclaimed[own]
            return own
        key, _ = unclaimed.popitem()
        self._exchanged[key, command] = own
        return key
