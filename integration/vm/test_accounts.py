"""CPU time and disk IO, against the counters of the job's cgroup."""

import re

import pytest

from integration.service import MIB

# Its work is done by an orphan. The shell then prints the cgroup's counters without starting another program.
# Its loop outweighs the 25 ms that the emulated process spends before it joins the cgroup and after it has printed.
SCRIPT = """
(dd if=/dev/zero of=/srv/counted bs=1M count=16 oflag=direct status=none &&
 dd if=/srv/counted of=/dev/null bs=1M iflag=direct status=none && rm /srv/counted &) | cat
i=0; while [ $i -lt 60000 ]; do i=$((i + 1)); done
IFS=: read -r _ _ path </proc/self/cgroup
for file in cpu.stat io.stat; do while read -r line; do echo "$line"; done <"/sys/fs/cgroup$path/$file"; done
"""


def test_the_record_agrees_with_the_cgroup(service):
    # A unit gets the io controller only with a limit.
    counters = service.admit("run", "--io-write", "1G", "--", "sh", "-c", SCRIPT).stdout
    execution = service.last()
    for field, name, unit in (
        ("cpu_time", "usage_usec ", 1e6),
        ("io_read", "rbytes=", 1),
        ("io_written", "wbytes=", 1),
    ):
        counted = sum(map(int, re.findall(rf"{name}(\d+)", counters))) / unit
        assert execution[field] == pytest.approx(counted, rel=0.1), (field, counters)
    assert execution["io_written"] >= 16 * MIB
