"""Imitations of the command lines with which coding agents call a shell."""


def bash(script):
    return ("bash", "-c", script)


def quote(text):
    return "'" + text.replace("'", "'\"'\"'") + "'"


CLAUDE_LIBRARY_CHECK = (
    r"""{ 'eval' 'case ":${LD_LIBRARY_PATH:-/}:" in *[:\;][!/]*) __cc_lib_rest='"'"''"'"'; """
    "while :; do break; done;; esac' 2>/dev/null || :; }"
)


def claude_code(command, run="a1f3", folder="/tmp"):
    steps = [
        "source /home/ada/.claude/shell-snapshots/snapshot-bash-1767225600000-k3x9qz.sh 2>/dev/null || true",
        r"\builtin shopt -u extglob failglob 2>/dev/null || true",
        r"{ \builtin unalias -- 'unsetenv'; \builtin unset -f -- 'unsetenv'; } >/dev/null 2>&1 || true",
        CLAUDE_LIBRARY_CHECK,
        f"eval {quote(command)}" + ("" if "<<" in command else " < /dev/null"),
        f"pwd -P >| {folder}/claude-{run}-cwd",
    ]
    return ("/bin/bash", "-c", " && ".join(steps))


def sandboxed_claude_code(command, shell="/usr/bin/admit-bash", **options):
    filtered = f"{shell} -c {quote('exec 3<&- || exit 126; ' + claude_code(command, **options)[-1])}"
    proxies = "{ sleep 0; } >/dev/null 2>&1 &\ntrap 'rc=$?; exit $rc' EXIT\nwhile false; do :; done\n"
    return bash(f"{shell} -c {quote(f'{proxies}ARGV0=apply-seccomp env {filtered}')}")


def early_claude_code(command):
    word = '"' + "".join("\\" + c if c in '"\\$`' else c for c in command) + '"'
    steps = [
        "source /home/ada/.claude/shell-snapshots/snapshot-bash-1767225600000-k3x9qz.sh",
        'eval "$(direnv export bash)"',  # from a hook of the user's
        "shopt -u extglob 2>/dev/null || true",
        rf"eval {word} \< /dev/null",
        "pwd -P >| /tmp/claude-07be-cwd",
    ]
    return ("/bin/bash", "-c", "-l", " && ".join(steps))


def codex(command):
    return ("/bin/bash", "-lc", command)


def codex_with_snapshot(command, shell="/bin/bash"):
    blocks = [
        "\n".join(f'__CODEX_SNAPSHOT_OVERRIDE_{n}="${{CODEX_THREAD_ID-}}"' for n in range(700)),  # about 38 kB
        "if . '/home/ada/.codex/shell_snapshots/019c.sh' >/dev/null 2>&1; then :; fi",
        'export CODEX_THREAD_ID="${__CODEX_SNAPSHOT_OVERRIDE_0}"',
        f"exec '{shell}' -c {quote(command)}",
    ]
    return ("/bin/bash", "-c", "\n\n".join(blocks))


GEMINI_GUARD = "shopt -u promptvars nullglob extglob nocaseglob dotglob; "


def gemini_cli(command, folder="/tmp/gemini-shell-Xk29fa"):
    start = f"_bgpids_file={folder}/bgpids.tmp\n(\n  trap 'jobs -p > \"$_bgpids_file\"' EXIT\n"
    return bash(f"{GEMINI_GUARD}{start}{command}\n)\n__code=$?\nexit $__code")


def early_gemini_cli(command):
    end = "__code=$?; pgrep -g 0 >/tmp/shell_pgrep_5d1c9e.tmp 2>&1; exit $__code;"
    return bash(f"{GEMINI_GUARD}{{ {command}; }}; {end}")


SHELLS = [
    bash,
    claude_code,
    sandboxed_claude_code,
    early_claude_code,
    codex,
    codex_with_snapshot,
    gemini_cli,
    early_gemini_cli,
]

# What the harnesses run for themselves, by the title that it should get.
OWN_SCRIPTS = {
    "# Claude Code saves the shell's set-up": [
        ("bash", "-c", "-l", "\n  \\builtin echo '--- claude-code-snapshot-started ---'\n  $dump | sed 1d >>$FILE\n"),
    ],
    "# Claude Code reads the environment": [
        bash(f"{CLAUDE_LIBRARY_CHECK} && env"),
        sandboxed_claude_code(r"\builtin echo; for v in *; do :; done && \builtin echo '--- claude-code-env-keys ---'"),
    ],
    "# Codex saves the shell's set-up": [codex("if true; then\n  . ~/.bashrc\nfi\necho '# Snapshot file'\n$dump\n")],
}
