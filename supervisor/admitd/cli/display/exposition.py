"""The status as Prometheus metrics. Every label's value comes from a fixed set, never from a user."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from admitd.core.job.model import Happening, Outcome
from admitd.protocol.link import Json

_MEMORY = {
    "total": "RAM, or the lowest cgroup limit above the jobs.",
    "available": "Memory that the host has available.",
    "headroom": "Memory that is kept for the host.",
    "pool": "The most that all jobs together may claim.",
    "used": "Memory that admitted jobs use.",
    "promised": "Memory that is reserved and not yet used.",
    "free": "The most that could be granted now.",
}
_RESOURCES = (
    ("resource_capacity", "count", "How many there are of a resource that the config declares."),
    ("resource_taken", "taken", "How many of them jobs hold."),
)


_TOTALS = {
    "cpu_time": ("cpu_seconds", "CPU time"),
    "io_read": ("io_read_bytes", "Reads from disks"),
    "io_written": ("io_written_bytes", "Writes to disks"),
    "waited": ("waited_seconds", "Time in the queue"),
}


def exposition(status: Json | None, now: float) -> bytes:
    """Without a status, only `admitd_up 0`."""
    registry = CollectorRegistry()
    registry.register(_Snapshot([_gauge("up", "Whether the daemon answered.", bool(status)), *_families(status, now)]))
    return generate_latest(registry)


class _Snapshot(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"admitd_{name}", help, value)


def _gauges(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"admitd_{name}", help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _counters(name: str, help: str, label: str, keys: Iterable[str], values: Mapping[str, int]) -> Metric:
    """Each series is there from the start, so that rate() sees its first rise."""
    family = CounterMetricFamily(f"admitd_{name}", help, labels=[label])
    for key in map(str, keys):
        family.add_metric([key], values.get(key, 0))
    return family


def _families(status: Json | None, now: float) -> Iterator[Metric]:
    if status is None:
        return
    counts, pressure, ledger = status["counts"], status["pressure"], status["ledger"]
    labels = ["version", "backend", "enforcement"]
    info = GaugeMetricFamily("admitd_info", "The daemon's version, and how it enforces memory.", labels=labels)
    info.add_metric([status[name] for name in labels], 1)
    yield info
    yield _gauge("start_time_seconds", "When the daemon started.", status["started"])
    for name, help in _MEMORY.items():
        yield _gauge(f"memory_{name}_bytes", help, status["memory"][name])
    states = counts | {"running": counts["running"] - counts["paused"]}
    yield _gauges("executions", "Live executions; each is in one state.", "state", states)
    yield _gauge("max_running", "The most jobs that may run at once.", status["max_running"])
    for name, field, help in _RESOURCES:
        yield _gauges(name, help, "resource", {each["name"]: each[field] for each in status["resources"]})
    yield _gauge("locks_held", "Locks that jobs hold.", status["locks"])
    quotas = {kind: size for kind, size in (status["quota"] or {}).items() if size and kind != "held"}
    yield _gauges("quota_bytes", "The most memory that each user or tenant may hold.", "kind", quotas)
    oldest = min((each["created"] for each in status["waiting"]), default=now)
    yield _gauge("oldest_waiting_seconds", "The age of the oldest waiting request.", max(now - oldest, 0))
    yield _counters("ended", "Executions that ended since the daemon started.", "outcome", Outcome, status["outcomes"])
    yield _counters("events", "History entries since the daemon started.", "kind", Happening, status["happenings"])
    for field, total in status.get("totals", {}).items():
        name, what = _TOTALS[field]
        yield CounterMetricFamily(f"admitd_{name}", f"{what} of executions that ended since the daemon started.", total)
    levels = {name: level / 100 for name, level in pressure["levels"].items()}
    yield _gauges("pressure_ratio", "The share of the last seconds in which a task stalled.", "resource", levels)
    closed = {name: name in pressure["closed"] for name in levels}
    yield _gauges("gate_closed", "Whether this resource holds the pressure gate closed.", "resource", closed)
    yield _gauge("draining", "Whether new work is held back.", status["draining"])
    yield _gauge("breaker_open_scopes", "Breaker scopes that are not closed.", status["open_scopes"])
    yield _gauge("problems", "Problems that the daemon reports to admit doctor.", len(status["problems"]))
    yield _gauge("ledger_size_bytes", "The size of the ledger.", ledger["size"])
    yield _gauge("ledger_failing", "Whether the last commit failed.", ledger["error"] is not None)
