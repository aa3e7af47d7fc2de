"""admit usage"""

from admitd.cli import calls, moments
from admitd.cli.display import layout, usage
from admitd.cli.parse import Arguments, UsageError


def main(arguments: Arguments) -> int:
    if (by := arguments.get("by")) not in (None, "user", "tenant", "name"):
        raise UsageError(f"--by: {by!r} is not one of user, tenant and name")
    found = calls.call("GetUsage", since=moments.since(arguments), by=by)["usage"]
    if arguments.get("json"):
        calls.print_json(found)
    else:
        layout.emit(usage.report(found, layout.terminal_width()))
    return 0
