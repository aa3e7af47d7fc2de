"""What a message says is true, is said once, and can be followed."""

import subprocess

import pytest

from admitd.core.errors import InvalidRequest
from tests.harness import TIMEOUT, hog


def test_each_retry_is_told_once_with_its_real_size(site):
    site.start(memory={"pool": "50M"})
    lines = site.admit("run", "-m", "30M", "--retry", "1", "--", *hog(100), status=137).stderr.splitlines()
    retry, end = lines
    assert retry.startswith("admit: attempt 1 ended as memory-limit")
    assert retry.endswith("retrying with 50M")
    assert end.endswith("raise [memory] pool")


def test_a_suggested_size_fits_the_pool(site):
    site.start(memory={"pool": "100M"})
    message = site.admit("run", "-m", "60M", "--", *hog(70), status=137).stderr
    size = message.partition("as in -m ")[2].partition(",")[0]
    site.admit("run", "-m", size, "--", *hog(70, 0.2))


@pytest.mark.parametrize("command", [["echo a | wc"], ["A=1", "env"]])
def test_a_line_of_shell_is_recognised(daemon, command):
    assert "sh -c" in daemon.admit("run", "--", *command, status=127).stderr


def test_no_detached_job_starts_from_a_deleted_folder(daemon):
    def from_nowhere(line):
        script = f"mkdir gone && cd gone && rmdir ../gone && admit {line}"
        process = daemon.popen(["sh", "-c", script], stderr=subprocess.PIPE, text=True)
        return process.communicate(timeout=TIMEOUT)[1], process.returncode

    message, status = from_nowhere("submit true")
    assert "the current folder has been deleted" in message and status == 125
    assert from_nowhere("run --timeout 0.1s sleep 60")[1] == 124
    assert "no folder on record" in daemon.admit("resume", 1, "--detach", status=125).stderr


@pytest.mark.parametrize("size", [["-m", "100%"], []])
def test_a_job_that_had_the_whole_pool_is_not_retried(site, size):
    site.start(memory={"pool": "60M"}).admit("run", *size, "--retry", "3", "--", *hog(120), status=137)
    assert site.show(1)["attempt"] == 1


def test_wait_says_that_a_detached_command_could_not_be_started(daemon):
    id = daemon.submit("--", "no-such-program")
    assert f"`admit logs {id}` says why" in daemon.admit("wait", id, status=127).stderr


def test_an_option_of_subprocess_that_is_not_supported_is_named(daemon):
    with pytest.raises(InvalidRequest, match="pass_fds is not an option"):
        daemon.client().run(["true"], pass_fds=(1,))
