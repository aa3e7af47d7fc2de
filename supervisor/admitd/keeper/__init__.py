"""The small parent of each job. It keeps the tree together, outlives the daemon, and learns the exit status.

A keeper is started or forked for each job, so this package imports little, and nothing outside the standard library.
"""

import os
import sys


def command(*arguments: str) -> "list[str]":
    """The command line of `python -m admitd.keeper`, without the cost of `site`."""
    return [
        sys.executable,
        "-I",
        "-S",
        os.path.join(os.path.dirname(os.path.abspath(__file__)), "__main__.py"),
        *arguments,
    ]
