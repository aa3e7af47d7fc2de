"""admit recover"""

from datetime import datetime

from admitd.cli import calls
from admitd.cli.parse import Arguments, UsageError


def main(arguments: Arguments) -> int:
    id = arguments.execution()
    for name in ("digest", "outcome", "ended"):
        if not arguments.get(name):
            raise UsageError(f"--{name} is missing; `admit show {id}` prints the whole command")
    evidence = {"holder_digest": arguments.get("digest"), "outcome": arguments.get("outcome").lower()}
    return calls.change(arguments, "Recover", id=id, ended=_moment(arguments.get("ended")), **evidence)


def _moment(text: str) -> float:
    try:
        return float(text) if text.replace(".", "", 1).isdecimal() else datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise UsageError(
            f"--ended: {text!r} is not a moment; write it like 2030-01-31T14:05:00, or as seconds"
        ) from None
