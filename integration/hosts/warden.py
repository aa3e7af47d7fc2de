"""Wait for the end of standard input, then remove a cgroup, all its processes and a folder.

Run as `warden.py CGROUP FOLDER`. The owner holds the other end of the pipe, so this happens however the owner ends.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

TIMEOUT = 60


def remove_cgroup(cgroup: Path) -> None:
    deadline = time.monotonic() + TIMEOUT
    while cgroup.exists():
        if time.monotonic() > deadline:
            sys.exit(f"{cgroup} still holds processes {TIMEOUT} s after SIGKILL")
        with suppress(OSError):  # busy until the last process is gone
            (cgroup / "cgroup.kill").write_text("1")
            for branch, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(branch)
        time.sleep(0.01)


def main() -> None:
    cgroup, folder = sys.argv[1:]
    sys.stdin.buffer.read()
    remove_cgroup(Path(cgroup))
    subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True, timeout=TIMEOUT)


if __name__ == "__main__":
    main()
