"""Other releases and builds of Python, imitated by a copy of admitd that changes the interpreter when it is imported.

Every process of admitd imports the package first, so this also reaches keepers, which ignore the environment.
"""

import shutil
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import admitd
from tests.harness import TIMEOUT

PRELUDE = "import ctypes, json, os, resource, signal, socket, ssl, sys, types\n"
CHANGES = {
    "private modules are gone": "sys.modules.update(_ctypes=None, _json=None, _signal=None, _socket=None)",
    "private modules have changed": """
sys.modules.update(_signal=types.ModuleType("_signal"), _socket=types.ModuleType("_socket"))
sys.modules["_json"].make_encoder = lambda *settings: lambda value, level: [repr(value)]
sys.modules["_ctypes"].get_errno = lambda: 0
""",
    "built against old kernel headers": """
for module in (os, signal, sys.modules["_signal"]):
    for name in ("closerange", "memfd_create", "pidfd_open", "pidfd_send_signal"):
        vars(module).pop(name, None)
""",
    "limits are unsigned, as from 3.15": """
def unsigned(get=resource.getrlimit, put=resource.setrlimit, none=resource.RLIM_INFINITY):
    def setrlimit(number, limits):
        assert min(limits) >= 0
        put(number, tuple(none if each == 2**64 - 1 else each for each in limits))
    resource.getrlimit = lambda number: tuple(each % 2**64 for each in get(number))
    resource.setrlimit, resource.RLIM_INFINITY = setrlimit, 2**64 - 1
unsigned()
""",
}
CLIENT = """
import admitd
with admitd.Client() as client:
    print(client.run(["cat"], input="from Python", capture_output=True, text=True).stdout)
"""


@pytest.mark.parametrize("change", CHANGES)
def test_every_way_to_run_a_job_works(site, change):
    copy = Path(shutil.copytree(Path(admitd.__file__).parent, site.folder / "python" / "admitd"))
    with open(copy / "__init__.py", "a") as package:
        package.write(PRELUDE + CHANGES[change])
    site.self_starting().env["PYTHONPATH"] = str(copy.parent)
    assert site.admit("run", "--", "sh", "-c", "echo é; exit 3", status=3).stdout == "é\n"
    limits = "ulimit -Ht; ulimit -Sn"
    id = site.submit("--", "sh", "-c", limits)
    assert site.admit("logs", "--follow", id).stdout == site.admit("run", "--", "sh", "-c", limits).stdout
    site.admit("run", "--timeout", "0.1s", "--", "sleep", "600", status=124)
    assert site.admit("batch", "-", input="echo line\n").stdout == "line\n"
    assert site.popen([sys.executable, "-c", CLIENT], stdout=PIPE).communicate(timeout=TIMEOUT)[0] == b"from Python\n"


def test_the_scanner_of_3_15_is_still_the_quick_one(site):
    code = """
import _json, sys
make = _json.make_scanner
_json.make_scanner = lambda settings: (settings.array_hook, make(settings))[1]
from admitd.protocol import fastjson
sys.exit(fastjson.loads(b"[1]") != [1] or "json" in sys.modules)
"""
    assert site.popen([sys.executable, "-c", code]).wait(TIMEOUT) == 0
