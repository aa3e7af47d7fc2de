"""Config files as people write and save them."""

import signal
import subprocess

import pytest

from admitd.core.quantities import GIB, MIB
from admitd.daemon.config import Config, ConfigError, load
from admitd.daemon.settings import policy_for
from tests.harness import PROGRAMS, TIMEOUT, eventually

SAMPLE = (
    '# für CI\n[memory]\npool = "4G"\nheadroom = "12.5%"\n\n[queue]\nmax_running = 3\n[launch]\nbackend = "process"\n'
)
SAVED = {
    "plain": SAMPLE,
    "byte order mark": "\ufeff" + SAMPLE,
    "CRLF": SAMPLE.replace("\n", "\r\n"),
    "CR": SAMPLE.replace("\n", "\r"),
    "no final newline": SAMPLE.rstrip(),
    "upper case": SAMPLE.upper(),
    "dashes": SAMPLE.replace("_", "-"),
    "indented": SAMPLE.replace("\n", " \n\t"),
    "single quotes": SAMPLE.replace('"', "'"),
    "spaced unit": SAMPLE.replace("4G", " 4 GiB "),
    "bytes": SAMPLE.replace('"4G"', "4_294_967_296"),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "config.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return policy_for(load(str(path)), 16 * GIB)

    return read


@pytest.mark.parametrize("form", SAVED)
def test_each_form_means_the_same(read, form):
    policy = read(SAVED[form])
    assert (policy.pool, policy.headroom, policy.max_running) == (4 * GIB, 2 * GIB, 3)


def test_defaults(read, tmp_path):
    assert load(str(tmp_path / "missing")) == Config()
    policy = read("")
    assert (policy.headroom, policy.pool, policy.default) == (2 * GIB, 14 * GIB, 896 * MIB)
    assert read('[memory]\npool = "1T"\nheadroom = 0').pool == 16 * GIB


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[memory]\npol = "4G"', "did you mean pool?"),
        ('[memroy]\npool = "4G"', "did you mean memory?"),
        ('pool = "4G"', "belongs under [memory]"),
        ("[memory]\npool = 4G", "line 2"),
        ("[memory]\npool = “4G”", "straight quotes"),
        ("[memory]\n[memory]", "each [section] once"),
        ("[memory]\npool = 4", "[memory] pool: '4' has no unit; did you mean 4G?"),
        ('[memory]\npool = "1,5G"', "[memory] pool: '1,5G' is not a size"),
        ("[memory]\npool = true", "[memory] pool: expected a size"),
        ("[memory]\npool = 0", "nothing can run"),
        ('[memory]\npool = "1G"\nPool = "2G"', "twice"),
        ('[memory]\nheadroom = "100%"', "leaves nothing"),
        ('memory = "4G"', "[memory]"),
        ('[pressure]\nenabled = "no"', "[pressure] enabled: it must be true or false"),
        ('[queue]\nmax_running = "3"', "[queue] max_running: it must be a whole number, without quotes"),
        ("[pressure]\nenabled = False", "lower case"),
        ("[queue]\nmax_running = 0", "[queue] max_running"),
        ("[queue]\nlapse = 0", "[queue] lapse"),
        ("[breaker]\ncooldown = -1", "[breaker] cooldown: '-1' is not a time"),
        ('[launch]\nbackend = "docker"', "auto, process or systemd"),
        ('[capabilities]\ngpu = ["root"]', "[capabilities.gpu] is a section"),
        ('[workspaces]\nroot = "~/x"', "[workspaces] root: '~/x' is not a full path"),
        ('[breaker]\nprobes = { api = "true" }', "'api' is no scope"),
        ("[capabilities.gpu]\nuser = []", "did you mean users?"),
        (SAMPLE.encode("utf-16"), "save it as UTF-8"),
        (SAMPLE.encode("cp1252"), "save it as UTF-8"),
        pytest.param("a = " + "[" * 5000, "config.toml", id="deep"),
        pytest.param("#" * (2 * MIB), "larger than 1M", id="large"),
    ],
)
def test_a_bad_file_names_its_cause(read, content, cause):
    with pytest.raises(ConfigError) as raised:
        read(content)
    assert cause in raised.value.message


def test_the_daemon_refuses_a_bad_file(site):
    site.configure(memory={"pol": "4G"})
    for options in (["--check-config"], []):
        process = site.popen([PROGRAMS / "admitd", *options], stderr=subprocess.PIPE, text=True)
        assert "did you mean pool?" in process.communicate(timeout=TIMEOUT)[1] and process.returncode == 1
    assert not site.socket.exists()


def test_a_reload_takes_a_good_file_and_keeps_the_old_one_over_a_bad_one(daemon):
    daemon.configure(memory={"pool": "512M"})
    daemon.daemon.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.status()["memory"]["pool"] == 512 * MIB)
    daemon.configure(memory={"pool": "256M", "headroom": "lots"})
    daemon.daemon.send_signal(signal.SIGHUP)
    eventually(lambda: "'lots' is not a size" in daemon.complaints + str(daemon.status()["problems"]))
    assert daemon.status()["memory"]["pool"] == 512 * MIB
