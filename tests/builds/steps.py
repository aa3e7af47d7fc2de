"""Builds of synthetic steps, and ways to look at their processes."""

import shlex
import shutil
import sys

import psutil

from tests.harness import eventually, folder_of

DRIVER = "make" if shutil.which("make") else "xargs"

# Takes MEBIBYTES, a few at a time as a compiler does. Then it waits for a file if one is named, and makes its target.
STEP = """
import _signal, os, sys, time
_signal.signal(_signal.SIGINT, _signal.SIG_DFL)
_signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGINT])
target, mebibytes, *gate = sys.argv[1:]
held = []
for _ in range(int(mebibytes) // 2):
    held.append(b"x" * (2 << 20))
    time.sleep(0.004)
while gate and not os.path.exists(gate[0]):
    time.sleep(0.02)
open(target, "w").close()
"""


def step(site, *arguments):
    """As a line of shell. Python can swallow a SIGINT while it starts, so that signal is blocked until it has."""
    if not (script := site.work / "step.py").exists():  # an earlier step may be reading it
        script.write_text(STEP)
    return shlex.join(["env", "--block-signal=INT", sys.executable, "-I", "-S", "step.py", *map(str, arguments)])


def build(site, count, mebibytes, *gate, name="Makefile", before=None):
    """The command of a build with an unlimited -j, and its targets. The test hosts have no make.

    Each step stays tiny until the file `before` exists, if one is named.
    """
    targets = [f"{name}-{number}.out" for number in range(count)]
    recipe = step(site, "TARGET", mebibytes, *gate)
    if before:
        (site.work / "wait.sh").write_text(f'until [ -e {before} ]; do sleep 0.05; done; exec "$@"')
        recipe = f"sh wait.sh {recipe}"
    if DRIVER == "make":
        text = f"all: {' '.join(targets)}\n%.out:\n\t@{recipe.replace('TARGET', '$@')}\n"
        command = ["make", "-j", "-f", name]
    else:
        text, command = "\n".join(targets), ["xargs", "-a", name, "-P", "0", "-I", "TARGET", *shlex.split(recipe)]
    (site.work / name).write_text(text)
    return command, [site.work / target for target in targets]


def processes(site):
    """All that run in the site's folder, but for the daemon."""
    found = psutil.process_iter(["status", "name"])
    return [each for each in found if folder_of(each) == str(site.work) and each.pid != site.daemon.pid]


def stopped(site):
    return [each for each in processes(site) if each.info["status"] == psutil.STATUS_STOPPED]


def holding(site, *options, verb="run", **popen):
    """The client of a build that holds branches and its driver, and cannot end until the file `gate` exists."""
    command, targets = build(site, 10, 50, "gate")
    client = site.spawn(verb, "-m", "200M", *options, "--", *command, **popen)
    site.reaches(1, "ALLOCATED")
    eventually(
        lambda: DRIVER in [each.info["name"] for each in stopped(site)] and site.show(1)["memory_peak"] > 60 << 20
    )
    return client, targets
