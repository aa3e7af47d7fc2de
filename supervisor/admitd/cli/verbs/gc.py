"""admit gc"""

from admitd.cli import calls
from admitd.cli.parse import Arguments
from admitd.core.quantities import format_size
from admitd.core.text import printable


def main(arguments: Arguments) -> int:
    phases = calls.call("Gc", dry_run=arguments.get("dry-run"))["phases"]
    if arguments.get("json"):
        calls.print_json(phases)
        return 0
    removed, reclaimed = ("would remove", "would reclaim") if arguments.get("dry-run") else ("removed", "reclaimed")
    for phase in phases:
        unknown = f", and {phase['unknown_size']} of unknown size" if phase["unknown_size"] else ""
        print(
            f"{phase['phase']}: scanned {phase['scanned']}, {removed} {phase['removed']}, "
            f"{reclaimed} {format_size(phase['reclaimed'])}{unknown}"
        )
        for kept in phase["kept"]:
            print(printable(f"  kept {kept['what']}: {kept['why']}"))
    return 0
