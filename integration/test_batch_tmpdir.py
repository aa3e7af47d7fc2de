"""A batch whose TMPDIR is a small tmpfs inside a test host."""

import pytest

from integration.test_full_disk import DISK, sh  # noqa: F401

pytestmark = pytest.mark.usefixtures("sh")
SMALL = f"{DISK}-work/tmp"


@pytest.fixture
def batch(request, bookworm):
    run = request.getfixturevalue("sh")
    run(f"mkdir {SMALL} && mount -t tmpfs -o size=4M none {SMALL}")

    def start(lines, reader):
        bookworm.write(f"{DISK}-work/jobs", "".join(f"{line}\n" for line in lines))
        return run(f"{{ TMPDIR={SMALL} admit batch jobs; echo status $? >&2; }} | {reader}")

    yield start
    run(f"umount -l {SMALL}")


def test_the_line_that_fills_it_fails_and_the_rest_finish(batch):
    """The second line is the one that finds the disk full."""
    wait = "until [ -e {} ]; do sleep 0.05; done".format
    lines = [
        f"head -c 3900000 /dev/zero; touch full; {wait('done')}",
        f"{wait('full')}; head -c 1000000 /dev/zero; touch done",
        f"{wait('done')}; echo",
    ]
    result = batch(lines, "wc -c")
    assert result.stdout == "1000001\n"
    assert "line 1 (head" in result.stderr and f"{SMALL}: No space left" in result.stderr
    assert result.stderr.endswith("see line 1\nstatus 1\n")


def test_output_that_only_waits_for_its_reader_fails_no_line(batch):
    lines = [
        "head -c 3000000 /dev/zero; touch first",
        "until [ -e first ]; do sleep 0.05; done; sleep 1; touch second; head -c 3000000 /dev/zero",
    ]
    result = batch(lines, "{ until [ -e second ]; do sleep 0.05; done; sleep 0.5; wc -c; }")
    assert result.stdout == "6000000\n" and result.stderr.endswith("2 succeeded\nstatus 0\n")
