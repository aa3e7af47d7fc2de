"""Branches under the kernel's own limit."""

import shlex

from integration.service import hog

# It grows over seconds, as a compiler does. An emulated daemon cannot sample within a single burst of allocation.
STEP = "perl -e 'for (1..40) { vec($held[$_], 1 << 20, 8) = 1; select undef, undef, undef, 0.06 } sleep 1'"

# This one grows only while the kernel's limit leaves it room, so it ends only if the limit is raised, however late.
PATIENT_STEP = r"""
sub figure { my ($path, $pattern) = @_; open my $file, $path or die; (join("", <$file>) =~ $pattern)[0] }
my $cgroup = "/sys/fs/cgroup" . figure("/proc/self/cgroup", qr/0::(.*)/);
sub room { figure("$cgroup/memory.max", qr/(\d+)/) - figure("$cgroup/memory.stat", qr/^anon (\d+)/m) }
for (1..112) {
    do { select undef, undef, undef, 0.03 } until room() > 5 << 20;
    vec($held[$_], 1 << 20, 8) = 1;
}
sleep 1
"""


def oom_kills(service):
    return service.sh("grep '^oom_kill ' /proc/vmstat")


def test_an_unlimited_build_meets_no_oom_killer(service):
    """Five steps would take more than the limit."""
    before = oom_kills(service)
    script = f"seq 5 | xargs -P 0 -I N sh -c {shlex.quote(STEP)}"
    service.admit("run", "-m", "160M", "--", "sh", "-c", script)
    execution = service.last()
    assert (execution["enforcement"], oom_kills(service)) == ("kernel", before)
    assert execution["branches"]["holds"]


def test_the_kernel_limit_makes_way_for_a_step_that_needs_nearly_all_of_it(service):
    """The second step is held with more than the first leaves of the limit."""
    before, step = oom_kills(service), shlex.quote(PATIENT_STEP)
    service.admit("run", "-m", "128M", "--", "sh", "-c", f"seq 2 | xargs -P 0 -I {{step}} perl -e {step}")
    execution = service.last()
    assert (execution["enforcement"], oom_kills(service)) == ("kernel", before)
    assert execution["memory_peak"] > execution["memory_reserved"] == 128 << 20


def test_a_launcher_that_the_kernel_kills_has_that_as_its_cause(service):
    service.admit("run", "--launcher", "-m", "60M", "--", *hog(200), status=137)
    assert service.last()["outcome"] == "memory-limit"


def test_a_launcher_outlives_a_runaway_whoever_kills_it(service):
    result = service.admit("run", "--launcher", "-m", "60M", "--", "sh", "-c", f"{shlex.join(hog(200))}; echo $?")
    assert result.stdout == "137\n"
    assert service.last()["outcome"] == "succeeded"
