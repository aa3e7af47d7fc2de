import subprocess

import pytest

from tests.harness import TIMEOUT


@pytest.fixture
def call(site):
    """Runs a command in the site to its end, with further variables. Returns its status, stdout and stderr."""

    def run(*argv, input="", env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = site.popen(argv, env=site.env | {"HOME": str(site.folder)} | (env or {}), **pipes | options)
        output = process.communicate(input, TIMEOUT)
        return process.returncode, *output

    return run
