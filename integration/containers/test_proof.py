"""What counts as proof that a cgroup is empty."""

PRELUDE = """
import json, os, subprocess
from admitd.host import cgroups
path = cgroups.path_of(os.getpid()) + "/proof"
folder = cgroups.directory(path)
def answer():
    try:
        return cgroups.populated(path)
    except OSError as error:
        return error.strerror
"""

WHILE_IT_IS_REMOVED = """
if (pid := os.fork()) == 0:
    for _ in range(5000):
        os.mkdir(folder)
        os.rmdir(folder)
    os._exit(0)
answers = {answer()}
while not os.waitpid(pid, os.WNOHANG)[0]:
    answers.add(answer())
print(json.dumps(list(answers)))
"""

WHILE_IT_IS_COVERED = """
os.mkdir(folder)
subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
print(json.dumps(answer()))
subprocess.run(["umount", folder], check=True)
os.rmdir(folder)
"""


def test_a_cgroup_that_is_being_removed_is_empty(service):
    assert service.python(PRELUDE + WHILE_IT_IS_REMOVED) == [False]


def test_a_cgroup_that_is_hidden_proves_nothing(service):
    assert service.python(PRELUDE + WHILE_IT_IS_COVERED) == "No such file or directory"


# The first process of a pid namespace stays in its exit until the others have been reaped.
BIND_IN_MID_EXIT = """
import ctypes, json, os, signal, time
import admitd
client = admitd.Client()
reservation = client.reserve(memory="32M")
assert ctypes.CDLL(None).unshare(0x20000000) == 0
first, second = (os.fork() or signal.pause() for _ in range(2))
os.kill(first, signal.SIGKILL)
os.waitid(os.P_PID, second, os.WEXITED | os.WNOWAIT)
try:
    reservation.bind(first)
except admitd.AdmitError as error:
    print(json.dumps([type(error).__name__, str(error)]))
"""


def test_binding_a_process_in_the_middle_of_its_exit_is_no_fault_of_the_host(service):
    kind, message = service.python(BIND_IN_MID_EXIT)
    assert kind == "BadHolder" and "ended while it was being bound" in message, message
