"""The system daemon learns from the kernel how a bound process ended, although it is not its parent."""

from integration.service import MIB, Gate

HELPER = "pgrep --full 'admitd[.]launch[.]taskstats'"
LAUNCHER = """
import json, subprocess, sys, time, admitd

def launch(client, code):
    child = subprocess.Popen([sys.executable, "-IS", "-c", "input()\\n" + code], stdin=subprocess.PIPE, text=True)
    with client.reserve(memory="200M") as reservation:
        reservation.bind(child.pid)
        print(file=child.stdin, flush=True)
        while "held" in code and client.show(reservation.id).memory_peak < 50 << 20:
            time.sleep(0.1)
        child.communicate("\\n")
    end = reservation.execution
    return end.outcome, end.exit_code, end.signal, end.memory_peak

with admitd.Client() as client:
    while launch(client, "")[0] == "unknown":  # until the helper has started
        pass
    print(json.dumps([launch(client, code) for code in sys.argv[1:]]))
"""
FIRST_THREAD_LEAVES = """
import _thread, ctypes, os, time
def last():
    while open("/proc/self/stat").read().split()[2] != "Z":
        time.sleep(0.05)
    os._exit(5)
_thread.start_new_thread(last, ())
ctypes.CDLL(None).pthread_exit(None)
"""


def test_status_and_peak_are_recorded_without_the_launchers_word(service):
    ends = {
        "pass": ["succeeded", 0, None],
        "raise SystemExit(7)": ["failed", 7, None],
        "import os; os.kill(os.getpid(), 15)": ["failed", None, 15],
        FIRST_THREAD_LEAVES: ["failed", 5, None],
        # The kernel's peak counts only if it is near a sampled one, so the first part stays until it is seen.
        "held = b'x' * (50 << 20); input(); b'x' * (40 << 20)": ["succeeded", 0, None],
    }
    records = service.python(LAUNCHER, *ends)
    assert [record[:3] for record in records] == list(ends.values())
    assert 90 * MIB < records[-1][3] < 120 * MIB


def test_a_job_is_released_all_the_same_when_the_helper_dies(service):
    gate = Gate(service.host)
    id, _ = service.bound(gate.then(), "-m", "50M")
    service.sh(["kill", "-KILL", service.host.wait_until(HELPER).stdout.strip()])
    gate.open()
    assert service.reaches(id, "RELEASED")["outcome"] == "unknown"


def test_a_new_daemon_listens_for_what_it_adopts_and_only_while_something_is_bound(service):
    gate = Gate(service.host)
    id, _ = service.bound(gate.then("sh", "-c", "exit 3"), "-m", "50M")
    service.sh("systemctl restart admitd")
    service.host.wait_until(f"pid=$({HELPER}) && grep -qE 'select|poll_schedule' /proc/$pid/wchan")
    gate.open()
    service.admit("wait", id, status=3)
    assert service.story(id)[-1]["ADMIT_EXIT_CODE"] == "3"
    service.eventually(lambda: not service.sh(HELPER, check=False))
