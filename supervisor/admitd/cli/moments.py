"""The option --since."""

from admitd.cli.parse import Arguments, UsageError
from admitd.client.moments import parse_moment


def since(arguments: Arguments) -> float | None:
    """In seconds since the epoch."""
    try:
        return None if (text := arguments.get("since")) is None else parse_moment(text)
    except ValueError as error:
        raise UsageError(f"--since: {error}") from None
