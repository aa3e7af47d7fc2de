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
