"""Finds the command that a coding agent typed inside the script that its harness wraps around it."""

import re
from itertools import islice

from admitd.core.commands.budget import Budget
from admitd.core.commands.quoting import WORD, unquote

# SET-UP && eval 'COMMAND' < /dev/null && pwd -P >| FILE
_CLAUDE_START = re.compile(r"&& (?:\\?builtin )?eval ")
_CLAUDE_REST = re.compile(rf"({WORD})(?: \\?< /dev/null)? && (?:\\?builtin )?pwd -P >\| ?{WORD}\s*", re.DOTALL)

# Claude Code's sandbox wraps that form in SET-UP; SHELL -c 'SCRIPT', once for its proxies and once for its filter.
_SANDBOX_START = re.compile(r"bash -c '")
_SANDBOX_REST = re.compile(r"""((?:[^']++|'"'"')*+)'""")
_SANDBOX_LAYERS = 2

# SET-UP; if . 'SNAPSHOT' >/dev/null 2>&1; then :; fi; SET-UP; exec 'SHELL' -c 'COMMAND'
_CODEX_START = re.compile(r"\n\nexec '[^'\n]*+' -c ")
_CODEX_REST = re.compile(rf"({WORD})", re.DOTALL)

_MAX_STARTS = 4  # the set-up may hold an `eval` or `exec` of its own

# Gemini CLI does not quote the command. Its releases differ in how they note the command's background processes.
_GEMINI_GUARD = "shopt -u promptvars nullglob extglob nocaseglob dotglob; "
_GEMINI = (
    re.compile(r"_bgpids_file=.*+\n\(\n *+trap .*+\n((?s:.*))\n\)\n__code=\$\?\nexit \$__code"),
    re.compile(r"[{(]\s((?s:.*))\s[})]; __code=\$\?; pgrep -g 0 >[^;]*+; exit \$__code;?"),
)

# What a harness runs for itself when a session starts, and a comment to stand for it. It waits only seconds for these.
_OWN_SCRIPTS = (
    (re.compile(r"\s*+\\builtin echo '--- claude-code-snapshot-started"), "# Claude Code saves the shell's set-up"),
    (re.compile(r"\{ 'eval' 'case .{,80}__cc_lib_.*\} && env\Z"), "# Claude Code reads the environment"),
    (re.compile(r"\\builtin echo; .{,400}'--- claude-code-env-keys ---'\Z"), "# Claude Code reads the environment"),
    (re.compile(r"(?s:.{,200})^echo '# Snapshot file'$", re.MULTILINE), "# Codex saves the shell's set-up"),
)


def typed_command(script: str, budget: Budget) -> str:
    """The script itself, if it is not in the form of a known harness."""
    command = _unwrapped(script, budget)
    return next((comment for form, comment in _OWN_SCRIPTS if form.match(command)), command)


def _unwrapped(script: str, budget: Budget) -> str:
    if "pwd -P >|" in script:
        return _from_claude_code(script, budget) or script
    if "' >/dev/null 2>&1; then :; fi\n" in script:
        return _quoted(script, _CODEX_START, _CODEX_REST, budget) or script
    script = script.removeprefix(_GEMINI_GUARD)
    for form in _GEMINI:
        if found := form.fullmatch(script):
            return found[1] if found[1].endswith("\\;") else found[1].removesuffix(";")
    return script


def _from_claude_code(script: str, budget: Budget) -> str | None:
    for _ in range(_SANDBOX_LAYERS):
        if not script.endswith("'") or not (inner := _ending(script, _SANDBOX_START, _SANDBOX_REST, budget)):
            break
        script = inner.replace("'\"'\"'", "'")
    return _quoted("&& " + script, _CLAUDE_START, _CLAUDE_REST, budget)


def _quoted(script: str, start: re.Pattern[str], rest: re.Pattern[str], budget: Budget) -> str | None:
    word = _ending(script, start, rest, budget)
    return word and unquote(word, budget)


def _ending(script: str, start: re.Pattern[str], rest: re.Pattern[str], budget: Budget) -> str | None:
    """The first group of `rest`, where that matches from a `start` to the end of the script."""
    for opening in islice(start.finditer(script), _MAX_STARTS):
        budget.scan(script)
        if found := rest.fullmatch(script, opening.end()):
            return found[1]
    return None
