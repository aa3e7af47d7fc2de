"""Hosts that lack something: memory beyond a container's limit, PSI, a service manager, Unix sockets."""

import ctypes
import errno
import os
import platform
import struct
import subprocess

import pytest

from admitd.core.quantities import GIB
from admitd.host import cgroups, psi
from admitd.host.memory import HostMemory
from tests.harness import TIMEOUT, hog
from tests.run.support import newest

MEMINFO = (
    f"MemTotal: {60 << 20} kB\nMemFree: {10 << 20} kB\nMemAvailable: {50 << 20} kB\nInactive(file): {5 << 20} kB\n"
)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Reads a 60 GiB host from files, as a process in the cgroup /a/b."""

    def read(files, controller="", root="/"):
        for name, content in ({"meminfo": MEMINFO} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        mounts = {controller: cgroups.Mount(root, str(tmp_path))}
        monkeypatch.setattr(cgroups, "mount", mounts.get)
        monkeypatch.setattr(cgroups, "path_of", lambda pid, controller: "/a/b")
        memory = HostMemory(proc=str(tmp_path))
        return memory.total / GIB, memory.read().available / GIB

    return read


def test_no_memory_controller(host):
    assert host({}) == (60, 50)
    assert host({"a/b/memory.max": "max", "a/memory.max": 100 * GIB}) == (60, 50)


@pytest.mark.parametrize("folder", ["", "a/", "a/b/"])
@pytest.mark.parametrize("limit", ["memory.max", "memory.high"])
def test_a_container_limit_lowers_the_capacity_and_its_cache_is_available(host, folder, limit):
    files = {limit: 4 * GIB, "memory.current": 3 * GIB, "memory.stat": f"anon {GIB}\ninactive_file {2 * GIB}"}
    assert host({folder + name: content for name, content in files.items()}) == (4, 3)


def test_the_tightest_of_several_limits_counts(host):
    inner = {"a/b/memory.max": 4 * GIB, "a/b/memory.current": GIB}
    assert host(inner | {"a/memory.max": 8 * GIB, "a/memory.current": 7 * GIB}) == (4, 1)


def test_a_container_on_cgroup_v1(host):
    files = {"memory.limit_in_bytes": 4 * GIB, "memory.usage_in_bytes": 2 * GIB}
    assert host(files | {"memory.stat": f"active_file 5\ntotal_active_file {GIB}"}, "memory", "/a/b") == (4, 3)


def test_unreadable_use_is_no_room(host):
    assert host({"memory.max": 4 * GIB}) == (4, 0)


def test_a_kernel_without_memavailable(host):
    assert host({"meminfo": MEMINFO.replace("MemAvailable", "Other")}) == (60, 15)


@pytest.mark.parametrize(("size", "limit", "available"), [(40, None, 39), (1, None, 1), (40, 4, 4)])
def test_the_zfs_cache_above_its_minimum_is_available(host, size, limit, available):
    rows = ["9 1 0x01 147 39984 1 2", "name type data", f"c_min 4 {2 * GIB}", f"size 4 {size * GIB}", "data_size 4 7"]
    files = {"meminfo": MEMINFO.replace(f"{50 << 20}", f"{1 << 20}"), "spl/kstat/zfs/arcstats": "\n".join(rows)}
    assert host(files | ({"memory.max": limit * GIB, "memory.current": 0} if limit else {}))[1] == available


def test_pressure_files_that_are_missing_empty_or_failing(tmp_path):
    assert psi.of_host(str(tmp_path)) == {}
    (tmp_path / "pressure" / "io").mkdir(parents=True)
    (tmp_path / "pressure" / "memory").touch()
    (tmp_path / "pressure" / "cpu").write_text(
        "some avg10=1.50 avg60=0.00 avg300=0.00 total=42\nfull avg10=0 total=0\n"
    )
    assert psi.of_host(str(tmp_path)) == {"cpu": psi.Stall(42, 1.5)}


@pytest.mark.parametrize("text", [b"some", b"some avg10=x total=1", b"some avg10=1", b"full avg10=1 total=1", b"\xff"])
def test_garbled_pressure_is_absent(text):
    assert psi.parse(text) is None


def test_without_a_manager_or_psi_it_works_and_claims_no_kernel_limit(site):
    hide = "for each in /proc/pressure /run/systemd; do [ ! -d $each ] || mount -t tmpfs none $each || exit; done"
    mapping = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    prefix = ["unshare", "--mount", *mapping, "sh", "-c", f'{hide}; exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True, timeout=TIMEOUT).returncode:
        pytest.skip("this host allows no new mount namespace")
    site.start(prefix, launch={"backend": "auto"}, pressure={"enabled": True})
    site.admit("run", "-m", "30M", *hog(90), status=137)
    status, execution = site.status(), newest(site)
    assert (status["backend"], status["enforcement"], status["pressure"]["levels"]) == ("process", "sampled", {})
    assert (execution["enforcement"], execution["unit"]) == ("sampled", None)


@pytest.mark.parametrize(
    ("option", "controller"), [("--io-write=2M", "io"), ("--cpus=0.5", "cpu"), ("--tasks=50", "pids")]
)
def test_a_limit_is_in_force_or_refused(shared, option, controller):
    if controller in shared.status()["controllers"]:
        file = f"/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/{controller}.max"
        shown = shared.admit("run", option, "sh", "-c", f"cat {file}").stdout
        assert {"io": "wbps=2097152", "cpu": "50000 100000", "pids": "50\n"}[controller] in shown
    else:
        assert "cannot be enforced" in shared.admit("run", option, "touch", "ran", status=125).stderr
        assert not (shared.work / "ran").exists()


SYSCALLS = {"x86_64": {"socket": 41, "connect": 42}, "aarch64": {"socket": 198, "connect": 203}}


def forbid(number):
    """A seccomp filter that fails one system call with EPERM."""
    load_number, jump_if_equal, answer, fail, allow = 0x20, 0x15, 0x06, 0x50000 | errno.EPERM, 0x7FFF0000
    steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, number), (answer, 0, 0, fail), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privs, set_seccomp, prctl = 38, 22, ctypes.CDLL(None).prctl
    assert prctl(no_new_privs, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(set_seccomp, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


@pytest.mark.skipif(platform.machine() not in SYSCALLS, reason="system calls are numbered for x86-64 and arm64")
@pytest.mark.parametrize("call", ["socket", "connect"])
def test_a_sandbox_that_forbids_sockets_is_named(shared, site, call):
    for each in (shared, site.self_starting()):
        result = each.admit("run", "true", status=125, preexec_fn=lambda: forbid(SYSCALLS[platform.machine()][call]))
        assert "sandbox" in result.stderr and len(result.stderr.splitlines()) == 1
    assert not site.state.exists()
