"""The shell's quote removal. Variables and substitutions stay as they were written."""

import re

from admitd.core.commands.budget import Budget

_QUOTED = r"""'[^']*+'|\$'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|\\."""
WORD = rf"""(?:{_QUOTED}|[^\s'"\\;&|<>()])++"""  # a pattern for one word without substitutions; it needs re.DOTALL

_PIECE = re.compile(_QUOTED + r"""|['"].*""", re.DOTALL)  # the last branch ends the search at an unclosed quote
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_IN_DOUBLE_QUOTES = {"\n": "", "\\": "\\", '"': '"', "$": "$", "`": "`"}
_IN_DOLLAR_QUOTES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}


def unquote(word: str, budget: Budget) -> str:
    def unescape(text: str, meanings: dict[str, str]) -> str:
        budget.spend(text.count("\\"))
        return _ESCAPE.sub(lambda escape: meanings.get(escape[1], escape[0]), text)

    def content(piece: re.Match[str]) -> str:
        budget.spend()
        text = piece[0]
        match text[0]:
            case "'":
                return text[1:-1]
            case '"':
                return unescape(text[1:-1], _IN_DOUBLE_QUOTES)
            case "$":
                return unescape(text[2:-1], _IN_DOLLAR_QUOTES)
        return text[1].strip("\n")

    return _PIECE.sub(content, word)
