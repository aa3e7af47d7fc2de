"""Everyday shell ends the same bare and through `run`, `submit` and `batch`: output, files, status and survivors."""

import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.harness import TIMEOUT, eventually, folder_of
from tests.run.support import live

# `later` returns when the test has seen the command's own result. `server` is what must survive.
PRELUDE = """later() { until [ -e ../go ]; do sleep 0.02; done; }
server='sleep 6000'
"""
SHAPES = {
    "pipeline": "seq 1000 | sort -r | head -3",
    "pipefail": "set -o pipefail; (echo one; exit 4) | cat",
    "broken pipe": 'yes | head -1; echo "${PIPESTATUS[@]}"',
    "both streams": "echo out; echo err >&2; exit 2",
    "large output": "seq 50000",
    "binary output": r"printf 'a\0\377\r'",
    "subshell": "(cd /; pwd; exit 5); echo $?",
    "command substitution": 'echo "$(echo a; (sleep 0.05; echo b) &)"',
    "input substitution": "diff <(seq 3) <(seq 4)",
    "unread input substitution": "head -1 <(echo first; later; echo second >f)",
    "output substitution": "seq 500000 | tee >({ sort -r; later; } | gzip -n >f.gz) >/dev/null",
    "output substitution to stdout": "seq 5 > >(later; tac)",
    "exec to tee": "exec > >(later; tee log) 2>&1; echo out; echo err >&2",
    "exec to a file": "exec >log 2>&1; echo out; (later; echo late) &",
    "exec a descriptor": "exec 3>f; echo one >&3; (later; echo two >&3) & exec 3>&-",
    "exec closes stdout": "exec >&-; echo lost 2>/dev/null; echo $? >f",
    "exec a program": "(later; echo late) & exec echo replaced",
    "background writer": "(later; seq 30000) &",
    "background errors": "(later; echo late >&2) & exit 7",
    "background and wait": "(exit 3) & wait $!; echo $?",
    "background pipeline": "(later; seq 9) | sort -r | gzip -n >f.gz &",
    "background that fails": "(later; exit 9) &",
    "background server": "$server >/dev/null 2>&1 &",
    "two servers": "for n in 1 2; do $server$n &>/dev/null & done; false",
    "server that is killed": "$server & kill $!; wait $! 2>/dev/null; echo $?",
    "double fork": "( ( $server &>/dev/null & ) & )",
    "setsid": "setsid -f $server &>/dev/null",
    "nohup": "nohup $server >nohup.out 2>&1 &",
    "disown": "(later; echo late >f) & disown",
    "job control": "set -m; (later; echo late >f) &",
    "stubborn server": "(trap '' TERM HUP; exec $server) &>/dev/null &",
    "coprocess": 'coproc cat; echo there >&"${COPROC[1]}"; read -r back <&"${COPROC[0]}"; echo "$back"',
    "coprocess that outlives": 'coproc { later; cat >f; }; echo kept >&"${COPROC[1]}"',
    "exit trap": "trap 'echo bye; exit 6' EXIT; echo hello",
    "exit trap in the background": "trap '(later; echo cleaned >f) &' EXIT",
    "signal trap": "trap 'echo caught' USR1; kill -USR1 $$; echo after",
    "error trap": "set -e; trap 'echo failed >f' ERR; false; echo never",
    "killed by a signal": "(later; echo late >f) & kill -KILL $$",
    "here-document": "cat <<END\n$((6 * 7)) lines\nEND",
    "here-document in the background": "{ later; cat; } <<'END' >f &\n$kept\nEND",
    "here-string": "tr a-z A-Z <<<word",
    "named pipe": "mkfifo ../fifo$$; (later; cat ../fifo$$ >f) & echo through >../fifo$$ &",
    "lock holder": "exec 9>lock; flock 9; $server &>/dev/null & exec 9>&-; flock -n lock true; echo $?",
    "xargs": "seq 4 | xargs -P4 -I{} sh -c 'echo {} >f{}'",
    "not found": "no-such-program 2>/dev/null",
}
WAYS = ("bare", "run", "submit", "batch")


def start(site, way):
    """Each way has a folder of its own, and files beside it for its streams."""
    (folder := site.work / way).mkdir()
    command = {
        "bare": ["bash", "../script"],
        "run": ["admit", "run", "-q", "bash", "../script"],
        "submit": ["sh", "-c", "admit submit -q bash ../script >../id && exec admit wait -q $(cat ../id)"],
        "batch": ["admit", "batch", "-q", "../line"],
    }[way]
    with open(f"{folder}.out", "wb") as stdout, open(f"{folder}.err", "wb") as stderr:
        return site.popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)


def processes_below(folder):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if folder_of(each).startswith(f"{folder}/") and each.info["cmdline"]]


def is_server(process):
    return " ".join(process.info["cmdline"]).startswith("sleep 6000")


def without_admits_lines(text):
    return b"".join(line for line in text.splitlines(keepends=True) if not line.startswith(b"admit: "))


@pytest.mark.parametrize("shape", SHAPES)
def test_it_ends_as_it_does_bare(shared, shape):
    work = shared.work
    (work / "script").write_text(f"{PRELUDE}{SHAPES[shape]}\n")
    (work / "line").write_text("exec bash ../script\n")
    try:
        statuses = {way: each.wait(TIMEOUT) for way, each in [(way, start(shared, way)) for way in WAYS]}
        (work / "go").touch()
        # One look can miss a process whose parent forks it and ends.
        eventually(lambda: all(all(map(is_server, processes_below(work))) for _ in range(3)))
        survivors = processes_below(work)
    finally:
        for process in processes_below(work):
            with suppress(psutil.Error):
                process.kill()
    eventually(lambda: not live(shared))

    def result(way):
        return {
            "stdout": (work / f"{way}.out").read_bytes(),
            "stderr": (work / f"{way}.err").read_bytes(),
            "status": statuses[way],
            "files": {file.name: file.read_bytes() for file in (work / way).iterdir()},
            "survivors": sorted(each.info["cmdline"] for each in survivors if folder_of(each) == str(work / way)),
        }

    bare, submitted, batched = result("bare"), result("submit"), result("batch")
    assert result("run") == bare
    # A detached job's log has both streams.
    log = shared.client().logs(int((work / "id").read_text()))
    assert submitted | {"stdout": log} == bare | {"stdout": bare["stdout"] + bare["stderr"], "stderr": b""}
    # A batch exits 1 for any failure, and says how the line ended.
    said, batched["stderr"] = batched["stderr"], without_admits_lines(batched["stderr"])
    assert batched == bare | {"status": int(bare["status"] != 0)}
    if status := bare["status"]:
        assert (b"exit code %d\n" % status if status > 0 else b"killed by signal %d\n" % -status) in said
