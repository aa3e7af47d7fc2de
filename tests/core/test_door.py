"""The linters hold that code outside the core goes through its door. These show that they notice when it does not."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import PROGRAMS

ROOT = Path(__file__).parents[2]
CHANGES = [
    "job.state = State.RELEASED",
    "job.attempt.peak += 1",
    "_, job.grant.reserved = 1, 2",
    "for claim in job.disks: claim.size_credit = 0",
    "job.grant.loans[1] = 2",
    "del job.grant.loans[1]",
    "job.attempt.notes.append('note')",
    "notes = job.attempt.notes; notes.clear()",
    "job.pending.pop()",
    "durable.add_step(job, 'name', 'started', 0)",
]
READS = [
    "own = list(job.attempt.notes); own.append(job.digest)",
    "other = job.pending.copy(); other.clear()",
    "durable.is_settled(job)",
]

pytestmark = pytest.mark.skipif(not (PROGRAMS / "lint-imports").exists(), reason="the linters are not installed")


def lint(*command, cwd):
    environment = os.environ | {"COLUMNS": "200"}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300).stdout


def test_mypy_finds_each_change_of_the_cores_state(tmp_path):
    head = [
        "from admitd.core.job import durable",
        "from admitd.core.job.model import Job, State",
        "def act(job: Job) -> None:",
    ]
    lines = [*head, *(f"    {line}" for line in CHANGES + READS)]
    (tmp_path / "outside.py").write_text("\n".join(lines))
    said = lint(PROGRAMS / "mypy", "--cache-dir", os.devnull, tmp_path / "outside.py", cwd=ROOT)
    found = [lines[int(number) - 1].strip() for number in re.findall(r"outside.py:(\d+): .* send an event", said)]
    assert found == CHANGES, said


def test_import_linter_finds_each_way_round_the_door(tmp_path):
    copy = shutil.copytree(ROOT / "supervisor/admitd", tmp_path / "admitd", ignore=shutil.ignore_patterns("*.pyc"))
    inner = ["scheduling.queue", "resources.memory", "elastic.tuning", "breaker.circuit"]
    (copy / "daemon" / "shortcut.py").write_text("".join(f"import admitd.core.{name}\n" for name in inner))
    said = lint(PROGRAMS / "lint-imports", "--no-cache", "--config", ROOT / "pyproject.toml", cwd=tmp_path)
    for name in inner:
        assert f"admitd.daemon.shortcut -> admitd.core.{name}" in said
