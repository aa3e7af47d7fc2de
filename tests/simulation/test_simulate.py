"""`admit simulate`, which needs no daemon."""

import json
import subprocess

import pytest

from tests.harness import PROGRAMS, TIMEOUT

JOB = {"command": ["work"], "seconds": 100, "memory_mib": [600, 600], "declared_mib": 1000}


def simulate(text, *options, status=0):
    data = text if isinstance(text, bytes) else text.encode()
    command = [PROGRAMS / "admit", "simulate", "-", *options]
    done = subprocess.run(command, input=data, capture_output=True, timeout=TIMEOUT, env={"ADMIT_SOCKET": "/nowhere"})
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def lines(*jobs):
    return "".join(f"{json.dumps(job)}\n" for job in jobs)


def test_the_figures_of_each_pass_and_what_they_are_compared_with():
    result = json.loads(simulate(lines(*[JOB] * 6), "--pool", "2G", "--passes", "2", "--json"))
    assert (result["declared_seconds"], round(result["lower_bound_seconds"])) == (300, 132)
    first, second = result["passes"]
    assert first.keys() == {"seconds", "peak_mib", "pauses", "evictions", "seconds_lost"}
    assert (round(second["seconds"]), second["peak_mib"], second["evictions"]) == (200, 1800, 0)


def test_cores_are_scarce_only_when_they_are_given():
    jobs = lines(*[JOB | {"memory_mib": [50], "cores": 1}] * 4)
    times = [json.loads(simulate(jobs, "--pool", "2G", "--json", *cores)) for cores in ((), ("--cores", "2"))]
    assert [round(each["passes"][0]["seconds"]) for each in times] == [100, 200]


def test_a_job_is_not_started_before_it_arrives():
    result = json.loads(simulate(lines(JOB, JOB | {"arrives": 500}), "--pool", "2G", "--json"))
    assert round(result["passes"][0]["seconds"]) == 600


def test_an_evicted_job_starts_again_and_its_lost_work_is_counted():
    late = [JOB | {"command": [name], "seconds": 1000, "memory_mib": [300] * 9 + [900]} for name in "abc"]
    (played,) = json.loads(simulate(lines(*late), "--pool", "1G", "--json"))["passes"]
    assert played["evictions"] >= 1 and played["seconds"] > 1800 and played["seconds_lost"] > 800


def test_people_get_a_chart():
    text = simulate(lines(JOB), "--pool", "1G")
    assert "pass 1: 1m40s, a peak of 600M, 0 pause(s), 0 eviction(s)" in text
    assert "     1G │" in text and "with the declared sizes: 1m40s" in text


def test_a_file_saved_with_a_byte_order_mark_crlf_and_blank_lines_reads_as_a_clean_one():
    clean = lines(JOB, JOB)
    saved = "\ufeff" + clean.replace("\n", "\r\n \r\n")
    assert simulate(saved, "--pool", "1G", "--json") == simulate(clean, "--pool", "1G", "--json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines(JOB) + "\n{oops\n", "line 3: JSON is malformed"),
        (lines(JOB, JOB | {"seconds": -1}), "line 2: seconds: it must be 0 or more"),
        (lines(JOB | {"memory_mib": []}), "line 1: memory_mib: it must not be empty"),
        (lines(JOB | {"command": "make"}), "line 1: command: it must be a list"),
        (lines({"command": ["a"], "seconds": 1}), "line 1: memory_mib: it is missing"),
        (lines(JOB | {"memory_mib": [5000]}), "reaches 4.88G, so it can never finish in 1G"),
        (lines(JOB).encode("utf-16"), "is not UTF-8 text"),
        ("\n", "has no jobs"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line_and_cause(text, cause):
    assert cause in simulate(text, "--pool", "1G", status=125)
