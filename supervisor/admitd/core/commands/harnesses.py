"""Finds the command that a coding agent typed inside the script that its harness wraps around it."""

import re
from itertools import islice

from admitd.core.commands.budget import Budget
from admitd.core.commands.quoting import WORD, unquote

# SET-UP && eval 'COMMAND' < /dev/null && pwd -P >| FILE
_CLAUDE_START = re.compile(r"&& (?:\\?builtin )?eval ")
_CLAUDE_REST = re.compile(rf"({WORD})(?: \\?< /dev/null)? && (?:\\?builtin )?pwd -P >\| ?{WORD}\s*", re.DOTALL)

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


def typed_command(script: str, budget: Budget) -> str:
    """The script itself, if it is not in the form of a known harness."""
    if "pwd -P >|" in script:
        return _quoted("&& " + script, _CLAUDE_START, _CLAUDE_REST, budget) or script
    if "' >/dev/null 2>&1; then :; fi\n" in script:
        return _quoted(script, _CODEX_START, _CODEX_REST, budget) or script
    script = script.removeprefix(_GEMINI_GUARD)
    for form in _GEMINI:
        if found := form.fullmatch(script):
            return found[1] if found[1].endswith("\\;") else found[1].removesuffix(";")
    return script


def _quoted(script: str, start: re.Pattern[str], rest: re.Pattern[str], budget: Budget) -> str | None:
    for opening in islice(start.finditer(script), _MAX_STARTS):
        budget.scan(script)
        if found := rest.fullmatch(script, opening.end()):
            return unquote(found[1], budget)
    return None
