"""What a second host gains, and what Dask costs for each task: `python -m integration.benchmarks.dask`.

Both hosts are daemons on this machine, so the jobs hold memory and sleep: they must not compete for its cores.
"""

import shlex
import statistics
import time
from contextlib import closing

from integration.cluster import Cluster, most_reserved
from tests.harness import MIB, hog

POOL = 400 * MIB
TINY = 300


def timed(start, *options, lines):
    began = time.monotonic()
    batch = start(*options, lines=lines)
    said = batch.communicate(timeout=600)[1]
    assert batch.returncode == 0, said
    return time.monotonic() - began


def main():
    with closing(Cluster("400M", "400M")) as cluster:
        first = cluster.hosts[0]

        def here(*options, lines):
            (first.work / "jobs").write_text("\n".join(lines))
            return first.spawn("batch", *options, "jobs")

        lines = [shlex.join(hog(60, seconds=2))] * 48
        one, two = (timed(start, "-m", "100M", lines=lines) for start in (here, cluster.batch))
        peaks = [most_reserved(host.json("list", "--all")) for host in cluster.hosts]
        print(f"48 jobs of 100M and 2 s: {one:.1f} s on one host, {two:.1f} s on two; ratio {two / one:.2f}")
        print(f"most reserved at once: {[peak // MIB for peak in peaks]} MiB, of {POOL // MIB} each")
        for name, start in (("one host", here), ("Dask", cluster.batch)):
            fixed = statistics.median(timed(start, lines=["true"]) for _ in range(3))
            serial, parallel = (
                1000 * (timed(start, "-m", "10M", *options, lines=["true"] * count) - fixed) / (count - 1)
                for options, count in ((["-j1"], TINY // 3), ([], TINY))
            )
            print(f"{name}: {fixed:.2f} s for one `true`, then {serial:.1f} ms each in turn, {parallel:.1f} ms at once")
    return int(two > 0.6 * one or max(peaks) > POOL)


if __name__ == "__main__":
    raise SystemExit(main())
