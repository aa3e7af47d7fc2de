"""Every verb through the command line, the Python client and the bare socket, with a small and a large ledger."""

import select
import statistics
import time
from collections import defaultdict

from integration.benchmarks import load
from integration.benchmarks.tools import add_history, new_site, quietly, table
from tests.harness import MIB, PROGRAMS

ROUNDS = 15
WAYS = ("CLI", "Python", "socket")


class Stopwatch:
    def __init__(self, site):
        self.site, self.client, self.wire = site, site.client(), site.wire()
        self.times = defaultdict(list)
        self.way = ""

    def __call__(self, verb, words, python, method=None, **parameters):
        """Do one thing in the current way. Any ids that it needs are worked out by the caller."""
        began = time.perf_counter()
        if self.way == "CLI":
            quietly(PROGRAMS / "admit", *words, env=self.site.env, cwd=self.site.work)()
        elif self.way == "Python":
            python(self.client)
        elif method:
            assert "error" not in (reply := self.wire.call(method, **parameters)), reply
        else:
            return
        self.times[verb, self.way].append(time.perf_counter() - began)

    def new(self, method, **parameters):
        return self.wire.call(method, **parameters)["parameters"]["execution"]["id"]


def one_round(do, waiter):
    small, true = {"memory": 16 * MIB}, {"memory": 16 * MIB, "command": ["/bin/true"]}
    do("run", ["run", "-m", "16M", "true"], lambda c: c.run(["true"], **small))
    id = do.new("Admit", **small)
    do("cancel", ["cancel", id], lambda c: c.cancel(id), "Cancel", id=id)
    do("reserve", ["reserve", "-m", "16M"], lambda c: c.reserve(**small), "Admit", **small)
    id += 1
    child = do.site.popen(["sleep", "60"])
    do("bind", ["bind", id, child.pid], lambda c: c.bind(id, child.pid), "Bind", id=id, pid=child.pid)
    do("show", ["show", id], lambda c: c.show(id), "Show", id=id)
    do("pause", ["pause", id], lambda c: c.pause(id), "Pause", id=id)
    do("stop", ["stop", id], lambda c: c.stop(id), "Stop", id=id)
    child.wait()
    id = do.new("Admit", **small)
    do("clear", ["clear", id], lambda c: c.clear(id), "Clear", id=id)
    do("submit", ["submit", "-m", "16M", "true"], lambda c: c.submit(["true"], **small), "Submit", **true)
    id = do.new("Wait", id=id + 1)
    do("wait", ["wait", id], lambda c: c.wait(id), "Wait", id=id)
    do("logs", ["logs", id], lambda c: c.logs(id), "Logs", id=id)
    do("plan", ["plan", "-m", "16M"], lambda c: c.plan(**small), "Plan", **small)
    do("why", ["why", waiter], lambda c: c.show(waiter), "Show", id=waiter)
    do("priority", ["priority", waiter, 1], lambda c: c.set_priority(waiter, 1), "SetPriority", id=waiter, priority=1)
    do("run --lock", ["run", "-m", "16M", "--lock", "a", "true"], lambda c: c.run(["true"], lock="a", **small))
    do("list -n 20", ["list", "--all", "-n", 20], lambda c: c.list(all=True, last=20), "List", all=True, last=20)
    do("status", ["status"], lambda c: c.status(), "GetStatus")
    do("usage", ["usage"], lambda c: c.usage(), "GetUsage")
    named = {"all": True, "name": "name-7"}
    do("list --all --name", ["list", "--all", "--name", "name-7"], lambda c: c.list(**named), "List", **named)
    do("breaker list", ["breaker", "list"], lambda c: c.scopes(), "ListScopes")
    do("workspace list", ["workspace", "list"], lambda c: c.workspaces(), "ListWorkspaces")
    do("gc", ["gc"], lambda c: c.gc(), "Gc")


def show_during_usage(do, id):
    """Time calls on a second connection for as long as the daemon works on a report."""
    other = do.site.wire()
    do.wire.send("GetUsage")
    while not select.select([do.wire.socket], [], [], 0)[0]:
        began = time.perf_counter()
        other.call("Show", id=id)
        do.times["show, during usage", "socket"].append(time.perf_counter() - began)
    do.wire.receive()


def measure(running, waiting, history):
    with new_site() as site:
        add_history(site, history, **load.config(running))
        load.add_running(site, running)
        load.add_waiting(site, waiting, running)
        do = Stopwatch(site)
        for round in range(ROUNDS):
            for do.way in WAYS:
                one_round(do, history + running + waiting)
                if round < 3:
                    do("list", ["list"], lambda c: c.list())
                if round < 3 and do.way == "CLI":
                    do("trace", ["trace"], None)
        for _ in range(ROUNDS):
            show_during_usage(do, 1)
        return {key: statistics.median(times) for key, times in do.times.items()}


def main():
    small, large = measure(5, 10, 10), measure(100, 10_000, 100_000)
    rows = [
        [
            f"`{verb}`",
            *(
                f"{small[verb, way] * 1e3:.1f} / {large[verb, way] * 1e3:.1f}"
                if (verb, way) in small and (verb, way) in large
                else ""
                for way in WAYS
            ),
        ]
        for verb in dict.fromkeys(verb for verb, _ in small)
    ]
    table(["Median ms, small / large", *WAYS], rows)


if __name__ == "__main__":
    main()
