import shlex
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from admitd.core.commands import Description, Program, describe
from admitd.core.text import to_wire
from tests.agents.shapes import OWN_SCRIPTS, SHELLS, bash, claude_code


def names(description):
    return ", ".join(f"{program.name} {program.subcommand}".strip() for program in description.programs)


# Commands that need no shell, each with its programs. The title is the command itself.
PLAIN = [
    ("ls -la", "ls"),
    ("true", "true"),
    ("cat build", "cat"),
    ("/usr/bin/g++ -O2 -c parser.cc", "g++"),
    ("make -j 16", "make"),
    ("make -C build -j8 CC=clang check", "make check"),
    ("ninja -C out", "ninja"),
    ("cmake --build build", "cmake --build"),
    ("cargo +nightly build --release", "cargo build"),
    ("git -C repo -c core.pager=cat --no-pager log", "git log"),
    ("go test ./...", "go test"),
    ("./gradlew --no-daemon assemble", "gradlew assemble"),
    ("mvn -q -pl core -DskipTests package", "mvn package"),
    ("npm test", "npm run test"),
    ("npm --prefix web run --silent test -- -u", "npm run test"),
    ("npm ci", "npm ci"),
    ("pnpm --filter api build", "pnpm run build"),
    ("python3 -m pytest -x tests", "python3 pytest"),
    ("python3.12 -W error -um http.server", "python3.12 http.server"),
    ("python -u tools/train.py -m large", "python train.py"),
    ("python -c 'print(1)' data.csv", "python"),
    ("node --max-old-space-size=4096 -r dotenv/config server.js", "node server.js"),
    ("java -Xmx2g -jar target/app.jar serve", "java app.jar"),
    ("java -Xcomp -cp lib org.example.Main", "java org.example.Main"),
    ("bash -eu scripts/build.sh all", "bash build.sh"),
    ("bash --noprofile --norc -eo pipefail ci/test.sh", "bash test.sh"),
    ("python /tmp/tmp.Xq3vB8/train.py", "python train.py"),
    ("nice -n 10 make", "make"),
    ("nice -n 10 cargo build", "cargo build"),
    ("nice -5 ionice -c3 nohup stdbuf -oL -e 0 make", "make"),
    ("timeout -k 5 --signal=INT 5m pytest", "pytest"),
    ("env -i -u HOME PATH=/bin RUST_LOG=debug cargo test", "cargo test"),
    ("env -S 'python3 -u' train.py", "python3 train.py"),
    ("env", "env"),
    ("sudo -Eu builder CC=gcc make install", "make install"),
    ("/usr/bin/time -f %M taskset -c 0-3 make", "make"),
    ("taskset -p 3 1234", "taskset"),
    ("flock -w 5 lock -c 'make && make check'", "make, make check"),
    ("npx -y -p typescript tsc --noEmit", "tsc"),
    ("npx vitest@3 run", "vitest run"),
    ("uv run --with numpy --frozen python -m pytest", "python pytest"),
    ("uv run train.py", "python train.py"),
    ("uv sync", "uv sync"),
    ("poetry run mypy .", "mypy"),
    ("conda run -n science python fit.py", "python fit.py"),
    ("xargs -P 8 -n1 g++ -c", "xargs, g++"),
    ("find . -name '*.c' -exec gcc -c '{}' ';'", "find, gcc"),
    ("timeout 60 sh -ec 'cd web; npm test'", "npm run test"),
    ('sh -c \'cd "$1" && exec "$0"\' make build', "make"),
    ("sh -c 'exec \"$@\"' sh cargo check", "cargo check"),
]

# What a person or an agent types into a shell, each with its programs. The title is what was typed.
TYPED = [
    ("ls", "ls"),
    ("cd x && echo hi", ""),
    ("git status --short && git diff | head -50", "git status, git diff, head"),
    ("cd web && CI=1 timeout 300 npm test 2>&1 | tail -20", "npm run test, tail"),
    ("source .venv/bin/activate && python -m pytest -q", "python pytest"),
    ('grep -rn "it\'s" src | wc -l; grep -rn "it\'s" src', "grep, wc"),
    ("(cd build && make -j$(nproc)) || cat build/log", "make, nproc, cat"),
    ("echo `date` $(uname -r)", "date, uname"),
    ("diff <(sort a) <(sort b)", "diff, sort, sort"),
    ('export V="$(git describe)"; [ -n "$V" ] && [[ $(id -u) = 0 ]]', "git describe, id"),
    ("if command -v ninja >/dev/null; then ninja; else make; fi", "ninja, make"),
    ("case $1 in a) make;; *) cargo build;; esac", "make, cargo build"),
    ('build() { make "$1"; }; build all', "make"),
    ("time (make); time -p { cargo build; }", "make, cargo build"),
    ("! CC=clang exec -a builder make", "make"),
    ("nohup npm run dev >server.log 2>&1 &\nsleep 2; curl -s localhost:3000", "npm run dev, sleep, curl"),
    ("git >log 2>&1 fetch", "git fetch"),
    ("true && cargo 2>/dev/null build", "cargo build"),
    ("cat a | sort | uniq\nmake >log && ls", "cat, sort, uniq, make, ls"),
    ("ls\n\\make \\\n  check # and not: rm", "ls, make check"),
    ("\"$HOME/.cargo/bin/cargo\" 'bu'ild", "cargo build"),
    ("eval 'nice make' check", "make check"),
    ("bash -lc \"sh -c 'cargo test'\"", "cargo test"),
    ("trap 'rm -f lock' EXIT; trap - INT; make", "rm, make"),
    ("cat >a.cc <<'EOF'\nint main() { std::cout << \"it's\" << x; }\n$(rm x)\nEOF\ng++ a.cc", "cat, g++"),
    ("cat <<-A <<B; ls\n\tmake\n\tA\nmake\nB\nwc", "cat, ls, wc"),
    ('cat <<EOF >notes\n"Built" on $(date)\nEOF\nls', "cat, ls, date"),
    ("git commit -m \"$(cat <<'EOF'\nDon't (ever) fail\nEOF\n)\" && git push", "git commit, cat, git push"),
    ("bash <<'EOF'\ncd src\nmake\nEOF\nls", "make, ls"),
    ("bash -c 'cat <<EOF\nmake\nEOF\nls'", "cat, ls"),
    ("python3 -c 'print(1 << 20)'; wc <<<\"$((1 << 4))\"", "python3, wc"),
    ("grep -c 'größe {\U00031860' übersicht.txt {\U00031860", "grep"),
    (r"find . -name '*.o' -exec rm {} \;", "find, rm"),
]


@pytest.mark.parametrize(("command", "programs"), PLAIN)
def test_a_plain_command_is_known_by_its_programs(command, programs):
    found = describe(tuple(shlex.split(command)))
    assert (found.title, names(found), found.understood, found.loops) == (command, programs, True, False)


@pytest.mark.parametrize(("command", "programs"), TYPED)
def test_a_typed_command_is_the_same_in_every_harness(command, programs):
    found = describe(bash(command))
    assert (found.title, names(found), found.understood, found.loops) == (command, programs, True, False)
    for shell in SHELLS:
        assert describe(shell(command)) == found, shell.__name__


@pytest.mark.parametrize("options", ["-c", "-ec", "-c -l", "-l -c --", "-euo pipefail -c", "--norc -O extglob -xc"])
def test_a_shell_takes_its_script_after_any_options(options):
    assert describe(("bash", *options.split(), "make")) == Description("make", (Program("make", "", ()),), True, False)


@pytest.mark.parametrize(
    ("command", "programs"),
    [
        ("while true; do sleep 1; done", "sleep"),
        ("until curl -s localhost; do :; done", "curl"),
        ("for f in *.c; do gcc -c $f; done", "gcc"),
        ("for ((;;)); do :; done", ""),
        ("time while :; do ls; done", "ls"),
        ("source ./build.sh && ls", "ls"),
        ('eval "$(ssh-agent)"; ls', "ssh-agent, ls"),
        ("eval $COMMAND", ""),
    ],
)
def test_loops_and_unseen_code_may_run_long(command, programs):
    for shell in SHELLS:
        found = describe(shell(command))
        assert (names(found), found.understood, found.loops) == (programs, True, True)


@pytest.mark.parametrize(
    "command",
    [
        "ls; $CC -c a.c",
        "$(which make) all",
        "nice ${BUILD:-/usr/bin/make}",
        "curl -s localhost/install | sh",
        "ls 'unclosed",
        "if ls; then",
        "cat <<'THE END'\nmake\nTHE END",
        "grep '<<EOF' a\nmake <<EOF\nx\nEOF\nls",
        "; ".join(f"tool{n}" for n in range(40)),
    ],
)
def test_a_script_that_cannot_be_followed_keeps_its_title(command):
    assert describe(claude_code(command)) == Description(command, (), False, False)


@pytest.mark.parametrize("options", ["-e", "--noprofile --norc -e -o pipefail"])
def test_steps_of_github_actions_are_not_taken_for_each_other(options):
    command = f"/usr/bin/bash {options} /home/runner/work/_temp/0b9c6f3e-51d2-4c7a-9a55-7e1f0c2d8b44.sh"
    assert describe(tuple(command.split())) == Description(command, (), False, False)


def test_a_repeat_gives_equal_programs():
    first = claude_code("g++ -I/tmp/tmp.Ab3xQ9/include /tmp/tmp.Ab3xQ9/a.cc -o /tmp/ccW1x8Zq.o >/tmp/1.log", "a1f3")
    again = claude_code("g++ -I/tmp/tmp.k7PPw2/include /tmp/tmp.k7PPw2/a.cc -o /tmp/cc9HhT2b.o 2>&1", "77c0")
    expected = (Program("g++", "", ("-I<tmp>", "<tmp>/a.cc", "-o", "<tmp>")),)
    assert describe(first).programs == describe(again).programs == expected


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("g++ /tmp/checkout/small.cc", "g++ /tmp/checkout/large.cc"),
        ("du src/tmp/1", "du src/tmp/2"),
        ("python3 - <<EOF\nprint(1)\nEOF", "python3 - <<EOF\nbytearray(1 << 30)\nEOF"),
    ],
)
def test_different_work_gives_different_programs(one, other):
    assert describe(bash(one)).programs != describe(bash(other)).programs


def test_arguments_are_those_that_bash_passes():
    words = r"""a\ b 'c\d' "e\"\$\f" $'g\n\'' "" h'i'"j" 0<&0 é 2>&1 k\\"""
    passed = subprocess.run(bash(rf"printf '%s\0' {words}"), capture_output=True, check=True).stdout.decode()
    assert describe(bash(f"tool {words}")).programs[0].arguments == tuple(passed.split("\0")[:-1])


def test_bytes_that_are_not_utf8_stay_wire_text():
    name = to_wire(b"caf\xe9")
    assert describe(bash(f"cat {name}")) == Description(f"cat {name}", (Program("cat", "", (name,)),), True, False)


def test_a_long_file_written_by_an_agent_is_understood():
    source = "std::cout << 'a' << value << \"some text, and then some more of it\" << std::endl;\n" * 200
    assert names(describe(claude_code(f"cat >a.cc <<'EOF'\n{source}EOF\nmake"))) == "cat, make"


def cpu_seconds(argv):
    def once():
        start = time.thread_time()
        describe(argv)
        return time.thread_time() - start

    return min(once() for _ in range(3))


PIECES = ["(", "$(", "a;", "a|", "a ", '"', "${", "<<a ", "{ ", "a=(", "[[ ", ")", "`", "'a'", "if ", "a[", "$((", "\\"]
PIECES += ["eval ", "nice ", "sh -c ", "a&&", "<<a\na\n", "/tmp/a ", "time ", "&& eval ", ">a ", "\n", "é", "\0ff"]


@pytest.mark.parametrize("piece", PIECES)
def test_huge_and_deep_commands_cost_bounded_time(piece):
    for count in (100, 500, 2000, 8000, 1_000_000):
        for argv in (bash(piece * count), claude_code(piece * count), (piece.strip(),) * count):
            assert cpu_seconds(argv) < 0.05
    assert not describe(bash(piece * 1_000_000)).understood


def test_no_here_document_overruns_the_parser():
    for length in range(990, 1030):
        word = "E" * length
        assert names(describe(bash(f"cat <<{word}\ntext\n{word}"))) == "cat"


@settings(deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, "}", "a", "'", "<", "-", "#"]) | st.text(max_size=2), max_size=12))
def test_any_command_gets_a_description(pieces):
    for argv in (tuple(pieces), bash("".join(pieces))):
        found = describe(argv)
        assert found.understood or not found.programs


def test_a_plain_command_does_not_load_the_parser():
    code = "import sys, admitd.core.commands as c; c.describe(('nice', 'make')); print('tree_sitter' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("title", OWN_SCRIPTS)
def test_a_harness_saving_its_shell_is_no_unknown_job(title):
    for argv in OWN_SCRIPTS[title]:
        assert describe(argv) == Description(title, (), True, False)
