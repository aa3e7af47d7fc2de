"""Six imitated coding agents in a third of their joint peak, through admit-bash and through task-spooler's slots.

Their tests and compilers take memory and then sleep, so that the count of cores does not set the result.
"""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import NamedTuple

from integration.benchmarks.packing import Peak
from integration.benchmarks.tools import DEFAULT_CONFIG, ms, new_site, percentile, quietly, table, timed
from tests.agents import shapes
from tests.harness import MIB, PROGRAMS

AGENTS, ROUNDS, THINKING = 6, 3, 0.1
TINY = ("ls", "cat Makefile", "grep -c unit Makefile", "git status --short | head")
TOOL = f"""#!{sys.executable} -IS
import sys, time
size, seconds = open(sys.argv[-1]).read().split()
held = [time.sleep(0.001) or b"x" * (1 << 20) for _ in range(int(size))]
time.sleep(float(seconds))
"""
MAKEFILE = ".PHONY: all\nall: unit0.o unit1.o unit2.o unit3.o\n%.o:\n\t@compile $*.src\n"
SERVER = "serve server.conf >/dev/null 2>&1 & echo $! >server.pid"


class Project(NamedTuple):
    sizes: dict[str, tuple[int, float]]  # by file: the mebibytes and seconds of the tool that reads it
    commands: list[str]

    @property
    def largest(self):
        return sum(size for name, (size, _) in self.sizes.items() if name.endswith(".src")) * MIB

    @property
    def peak(self):
        return self.largest + self.sizes["server.conf"][0] * MIB


def project(random):
    """After a full build it edits, rebuilds one file and runs tests, with a look around between each."""
    sizes = {f"unit{index}.src": (random.randint(120, 280), random.uniform(1, 2)) for index in range(4)}
    sizes |= {f"suite{index}": (random.randint(40, 200), random.uniform(2, 4)) for index in range(3)}
    sizes["server.conf"] = random.randint(30, 60), 3600
    heavy = [SERVER]
    for _ in range(ROUNDS):
        heavy += [f"make unit{random.randrange(4)}.o", f"runtests suite{random.randrange(3)} 2>&1 | tail"]
    heavy.insert(random.randint(1, len(heavy)), "make -j4")
    commands = [each for command in heavy for each in (*random.sample(TINY, 2), command)]
    return Project(sizes, [*commands, "kill $(cat server.pid)"])


def prepare(site, projects):
    for name in ("compile", "runtests", "serve"):
        (site.work / name).write_text(TOOL)
        (site.work / name).chmod(0o755)
    for index, each in enumerate(projects):
        subprocess.run(["git", "init", "-q", folder := site.work / f"project{index}"], check=True, timeout=30)
        (folder / "Makefile").write_text(MAKEFILE)
        for name, (size, seconds) in each.sizes.items():
            (folder / name).write_text(f"{size} {seconds}")


def play(site, projects, shell, pool):
    """The time, the peak, and the 99th percentile of the tiny commands' times."""
    env = site.env | {"PATH": f"{site.work}:{site.env['PATH']}", "TS_SOCKET": str(site.folder / "ts")}
    tiny = []

    def agent(index):
        for number, command in enumerate(projects[index].commands):
            time.sleep(THINKING)
            script = shapes.claude_code(command, f"{number:04x}", str(site.work))[1:]
            seconds = timed(quietly(*shell, *script, env=env, cwd=site.work / f"project{index}"))
            tiny.extend([seconds] * (command in TINY))

    with ThreadPoolExecutor(AGENTS) as agents:
        seconds, peak = Peak().of(lambda: list(agents.map(agent, range(AGENTS))))
    return f"{seconds:.1f} s", f"{peak / pool:.0%}", ms(percentile(tiny, 0.99))


def with_admitd(site, projects, pool):
    known = len(site.json("list", "--all"))
    figures = play(site, projects, [PROGRAMS / "admit-bash"], pool)
    executions = site.json("list", "--all")[known:]
    assert len({each["tenant"] for each in executions}) == AGENTS
    assert {each["outcome"] for each in executions} == {"succeeded"}, "a job was evicted"
    waits = [site.show(each["id"])["history"] for each in executions if each["title"] in TINY]
    longest = max(history[1]["time"] - history[0]["time"] for history in waits)
    return *figures, ms(longest), sum(each["pauses"] for each in executions)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=Random().randrange(1000))
    options, _ = parser.parse_known_args()
    random = Random(options.seed)
    projects = [project(random) for _ in range(AGENTS)]
    pool = sum(each.peak for each in projects) // 3
    slots = pool // max(each.largest for each in projects)
    with new_site() as site:
        prepare(site, projects)
        site.start(**DEFAULT_CONFIG | {"memory": {"pool": f"{pool // MIB}M", "headroom": None}})
        rows = [[f"admit-bash, {name} run", *with_admitd(site, projects, pool)] for name in ("first", "second")]
        env = site.env | {"TS_SOCKET": str(site.folder / "ts")}
        quietly("tsp", "-S", slots, env=env)()
        try:
            rows.append([f"task-spooler, {slots} slot(s)", *play(site, projects, ["tsp", "-nf", "bash"], pool), "", ""])
        finally:
            quietly("tsp", "-K", env=env)()
    header = f"{pool // MIB}M (seed {options.seed})", "Time", "Peak", "Tiny: 99th percentile", "Longest wait", "Pauses"
    table(header, rows)


if __name__ == "__main__":
    main()
