"""The test hosts themselves, apart from admitd."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from integration.hosts import CommandFailed, CommandTimedOut, Container, VirtualMachine, build
from integration.hosts.project import CHECKOUT


def test_container_has_its_systemd_and_the_project(container: Container) -> None:
    version = {"bookworm": "252", "trixie": "257"}[container.suite]
    assert container.run("systemctl --version").stdout.split()[1] == version
    assert container.run("findmnt -no FSTYPE /srv").stdout.strip() not in ("tmpfs", "overlay")
    container.run("for program in admit admitd pytest git parallel tsp; do command -v $program || exit; done")
    container.run([container.python, "-c", "import admitd, msgspec, pystemd.dbuslib, varlink"], user="nobody")
    assert container.run("cat /opt/admitd/pyproject.toml").stdout == (CHECKOUT / "pyproject.toml").read_text()


def test_commands_run_in_a_service_without_a_sandbox(container: Container) -> None:
    facts = "grep -E '^(NoNewPrivs|Seccomp)' /proc/{0}/status; readlink /proc/{0}/ns/{{mnt,pid,user}}"
    assert container.run(facts.format("self")).stdout == container.run(facts.format(1)).stdout
    assert container.run("cat /proc/self/cgroup").stdout.endswith("0::/system.slice/test-agent.service\n")


def test_input_output_and_arguments_arrive_unchanged(bookworm: Container) -> None:
    text = "é\udcff\0\r\n" * 100_000
    assert bookworm.run(["cat"], input=text).stdout == text
    assert bookworm.run(["printf", "%s|", "$$", "", "\udcff"]).stdout == "$$||\udcff|"
    assert bookworm.run("echo $NEW ${HOME-unset}", env={"NEW": "1", "HOME": None}).stdout == "1 unset\n"
    bookworm.write("/srv/new folder/file", "text", mode=0o600)
    assert bookworm.run("cd '/srv/new folder'; stat -c %a file; cat file").stdout == "600\ntext"


def test_failures_show_their_output(bookworm: Container) -> None:
    with pytest.raises(CommandFailed, match=r"(?s)status 7.*\n42\n.*\n43\n"):
        bookworm.run("echo $((6 * 7)); echo $((44 - 1)) >&2; exit 7")
    with pytest.raises(CommandTimedOut, match="\n42\n"):
        bookworm.wait_until("echo $((6 * 7)); false", timeout=0.1)
    assert bookworm.run(["no-such-program"], check=False).returncode == 127


def test_a_command_that_overruns_is_killed(bookworm: Container) -> None:
    with pytest.raises(CommandTimedOut) as caught:
        bookworm.run("sleep 60 & echo $!; wait", timeout=4)
    bookworm.wait_until(f"! test -e /proc/{int(caught.value.stdout or '')}")


def test_background_commands(bookworm: Container) -> None:
    job = bookworm.start(["sleep", "60"])
    orphan = int(bookworm.run("sleep 60 & echo $!", timeout=10).stdout)
    bookworm.run(f"kill -0 {job.pid} && kill {orphan}")
    job.kill(signal.SIGTERM)
    assert job.wait(10).returncode == -signal.SIGTERM


def test_a_lingering_user_has_groups_a_home_and_a_manager(fresh_container: Container) -> None:
    uid = fresh_container.add_user("ada", groups=["builders"], linger=True)
    result = fresh_container.run("echo $(id -Gn) $HOME $PWD $XDG_RUNTIME_DIR >/dev/stderr", user="ada")
    assert result.stderr == f"ada builders /home/ada /home/ada /run/user/{uid}\n"
    assert (
        f"user@{uid}.service"
        in fresh_container.run("systemd-run --user --scope cat /proc/self/cgroup", user="ada").stdout
    )


def test_a_bare_container_runs_what_was_built_for_it(boot: Callable[[Container], Container], tmp_path: Path) -> None:
    host = boot(Container("trixie", bare=True, shares=[tmp_path]))
    build("trixie", f"echo 'int main(void) {{ return 7; }}' | gcc -xc -o {tmp_path}/seven -", shares=[tmp_path])
    assert host.run([f"{tmp_path}/seven"], check=False).returncode == 7
    assert host.run("command -v admit admitd gcc", check=False).stdout == ""


@pytest.mark.usefixtures("bookworm")
def test_nothing_is_left_when_the_owner_is_killed() -> None:
    owner = """if True:
        import os
        from integration.hosts import Container
        with Container() as host:
            print(host.enclosure.cgroup, host.enclosure.folder, sep="\\n", flush=True)
            os.kill(os.getpid(), 9)
    """
    result = subprocess.run([sys.executable, "-c", owner], cwd=CHECKOUT, capture_output=True, text=True, timeout=120)
    cgroup, folder = map(Path, result.stdout.splitlines())
    deadline = time.monotonic() + 30
    while cgroup.exists() or folder.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_vm_has_controllers_loop_devices_and_no_swap(vm: VirtualMachine) -> None:
    assert {"memory", "io"} <= set(vm.run("cat /sys/fs/cgroup/cgroup.controllers").stdout.split())
    assert vm.run("nproc; swapon --show").stdout == "2\n"
    vm.run("cd $(mktemp -d) && mkdir mounted && mkfs.ext4 -q disk 8M && mount -o loop disk mounted && umount mounted")
    vm.run([vm.python, "-c", "import admitd, pystemd.dbuslib"], user="nobody")


def test_vm_answers_after_the_oom_killer_took_a_command(vm: VirtualMachine) -> None:
    assert vm.run("cat /proc/$PPID/oom_score_adj /proc/self/oom_score_adj").stdout == "-1000\n0\n"
    victim = vm.start("echo 1000 >/proc/self/oom_score_adj; exec sleep 600")
    vm.wait_until(f"grep -qx sleep /proc/{victim.pid}/comm")
    vm.run("echo f >/proc/sysrq-trigger")  # one round of the guest's OOM killer
    assert victim.wait().returncode == -signal.SIGKILL
    vm.run("systemctl is-active test-agent.service")
