"""A daemon with many running jobs and a long queue."""

from tests.harness import MIB

SLEEPER = 8 * MIB


def config(running):
    """The pool holds the running jobs and 100M more, which no waiting one fits in."""
    return {
        "memory": {"pool": f"{running * SLEEPER // MIB + 100}M", "headroom": None},
        "queue": {"max_running": running + 100, "passing": "1h"},
        "history": {"executions": 2_000_000},
        "limits": {"live": 200_000},
    }


def add_running(site, count):
    wire = site.wire()
    for _ in range(count):
        id = wire.call("Admit", memory=SLEEPER)["parameters"]["execution"]["id"]
        assert "error" not in (reply := wire.call("Bind", id=id, pid=site.popen(["sleep", "3600"]).pid)), reply


def add_waiting(site, count, running):
    """Of several sizes, tenants and priorities."""
    wire = site.wire()
    for start in range(0, count, 50):
        for index in range(start, min(start + 50, count)):
            size = 100 * MIB + (1 + index % 7) * running * SLEEPER // 8
            request = {
                "memory": size,
                "tenant": f"t{index % 5}",
                "priority": index % 2,
                "command": ["make", f"{index}"],
            }
            wire.send("Admit", request | {"wait": False})
        for _ in range(start, min(start + 50, count)):
            assert (reply := wire.receive())["parameters"]["execution"]["state"] == "WAITING", reply
