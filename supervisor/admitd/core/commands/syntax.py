"""Lists the simple commands of a shell script, with tree-sitter's grammar for bash.

The parser is C code that runs inside the daemon, and its scanner is not safe on all input: it reads out of bounds on
some characters beyond ASCII, and overruns its state buffer on many or long here-document delimiters. So it is shown an
outline of the script, which has the same length and structure but neither of those, and words are read from the script.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from admitd.core.commands.budget import CHARACTERS_PER_STEP, Budget, NotUnderstood

_BASH = Language(tree_sitter_bash.language())
_CHUNK = 2 * CHARACTERS_PER_STEP
_CODE_PER_STEP = 6  # characters that are not blank
_STEPS_PER_REPORT = 50  # the parser reports its progress once in 100 operations

_CONTROLS = bytes.maketrans(bytes([*range(9), *range(11, 32), 127]), b"_" * 31)
_ESCAPED = re.compile(rb"\\[^'\n]")  # the grammar takes some of these for white space
_HERE_OPERATOR = re.compile(rb"""<<<+|<<(?:-?[ \t]*+(['"\\]?)([\w.-]++))?""")
_DELIMITER_LINE = re.compile(rb"\n\t*+([\w.-]++)(?![^\n])")
_LOOPS = frozenset({"while_statement", "for_statement", "c_style_for_statement"})
_QUOTES = frozenset({"raw_string", "ansi_c_string", "string", "string_content", "concatenation"})
_NOT_WORDS = frozenset({"variable_assignment", "subshell", "comment"})


class Command(NamedTuple):
    words: tuple[str, ...]  # still quoted, and without assignments and redirections
    stdin: str | None  # the text of its here-document


class Script(NamedTuple):
    commands: list[Command]  # in the order in which they are written
    functions: set[str]  # the names that it defines
    loops: bool


class _HereDocument(NamedTuple):
    start: int
    end: int
    expands: bool


def parse(text: str, budget: Budget) -> Script:
    outline, documents = _outline(text, budget)
    root = _tree(outline, budget)
    commands: list[Command] = []
    functions: set[str] = set()
    loops = False
    redirects: dict[int, list[Node]] = {}  # by the id of the command that they follow
    pending = [root]
    while pending:
        node = pending.pop()
        kind, children = node.type, node.named_children
        budget.spend(len(children))
        if kind == "command":
            commands += _commands(text, children + redirects.get(node.id, []), documents)
        elif kind == "redirected_statement":
            redirects.setdefault(_last_command(node, budget).id, [])[:0] = children[1:]
        elif kind == "function_definition":
            functions.add(text[children[0].start_byte : children[0].end_byte])
        elif kind in _LOOPS:
            loops = True
        pending += [child for child in reversed(children) if child.named_child_count]
    for operator, document in documents.items():
        if _kind_at(root, operator, operator + 1) != "<":
            if _kind_at(root, operator, document.end) not in _QUOTES:
                raise NotUnderstood  # it was no here-document, and code may have been left out of the outline
        elif document.expands:
            commands += _substitutions(text[document.start : document.end], budget)
    return Script(commands, functions, loops)


def _outline(text: str, budget: Budget) -> tuple[bytes, dict[int, _HereDocument]]:
    """Each `<<` becomes `<`, and each here-document becomes blank. Documents are keyed by their operator's offset."""
    source = text.encode("ascii", "replace").translate(_CONTROLS)
    budget.spend(source.count(b"\\") // 8)
    outline = bytearray(_ESCAPED.sub(b"__", source))
    documents: dict[int, _HereDocument] = {}
    if b"<<" not in source:
        return bytes(outline), documents
    lines: dict[bytes, list[int]] = {}
    for line in _DELIMITER_LINE.finditer(source):
        budget.spend()
        lines.setdefault(line[1], []).append(line.end())
    blank_from = blank_to = 0
    for operator in _HERE_OPERATOR.finditer(source):
        budget.spend()
        place = operator.start()
        if blank_from <= place < blank_to:
            continue
        width = len(operator[0]) - len(operator[0].lstrip(b"<"))
        outline[place + 1 : place + width] = b" " * (width - 1)
        if not (ends := lines.get(operator[2], [])):
            continue
        start = max(source.find(b"\n", place), blank_to)  # after an earlier document of the same line, if there is one
        if start > place and (index := bisect(ends, start)) < len(ends):
            blank_from, blank_to = blank_from if place < blank_from else start, ends[index]
            outline[start + 1 : blank_to] = b" " * (blank_to - start - 1)
            if source[place + 2] == ord("-"):
                outline[place + 2] = ord(" ")
            documents[place] = _HereDocument(start + 1, source.rfind(b"\n", 0, blank_to), not operator[1])
    return bytes(outline), documents


def _tree(outline: bytes, budget: Budget) -> Node:
    """Both callbacks cut the parser short, since its recovery from errors can take quadratic time."""

    def read(offset: int, _point: object) -> bytes:
        chunk = outline[offset : offset + _CHUNK]
        return chunk if budget.allows(2 + (len(chunk) - chunk.count(b" ")) // _CODE_PER_STEP) else b""

    def must_stop(_offset: int, has_error: bool) -> bool:
        return has_error or not budget.allows(_STEPS_PER_REPORT)

    try:
        tree = Parser(_BASH).parse(read, progress_callback=must_stop)
    except ValueError:
        raise NotUnderstood from None
    if tree is None or tree.root_node.has_error or not budget.allows(0):
        raise NotUnderstood
    return tree.root_node


def _kind_at(root: Node, start: int, end: int) -> str:
    kind: str = (root.descendant_for_byte_range(start, end) or root).type
    return kind


def _last_command(statement: Node, budget: Budget) -> Node:
    """The grammar hangs a redirection on a whole list or pipeline, where bash gives it to the last command."""
    while statement.type in ("redirected_statement", "list", "pipeline", "negated_command"):
        budget.spend()
        statement = statement.named_children[0 if statement.type == "redirected_statement" else -1]
    return statement


def _commands(text: str, parts: list[Node], documents: dict[int, _HereDocument]) -> Iterator[Command]:
    """Usually one command, but after a long pipeline the grammar can run on over the end of a line."""
    words: list[str] = []
    stdin = None
    end = parts[0].start_byte
    for node, is_word in _pieces(parts):
        start = node.start_byte
        if "\n" in text[end:start].replace("\\\n", ""):
            yield Command(tuple(words), stdin)
            words, stdin = [], None
        end = node.end_byte
        if document := documents.get(start):
            stdin = text[document.start : document.end]
        elif text.startswith("<<", start) and not text.startswith("<<<", start):
            raise NotUnderstood  # the end of this here-document was not found
        elif is_word and not (text[start:end] == "0" and text.startswith("<", end)):
            words.append(text[start:end])
    yield Command(tuple(words), stdin)


def _pieces(parts: list[Node]) -> Iterator[tuple[Node, bool]]:
    """Each part, and whether it is a word. The grammar takes the words after a redirection for more of its targets."""
    for part in parts:
        if part.type == "file_redirect":
            targets = part.children_by_field_name("destination")
            yield from ((child, False) for child in part.children[: part.child_count - len(targets)] + targets[:1])
            yield from ((word, True) for word in targets[1:])
        else:
            yield part, part.type not in _NOT_WORDS


def _substitutions(document: str, budget: Budget) -> list[Command]:
    """The commands in a here-document whose delimiter is not quoted. It expands much like a string in double quotes."""
    if "$(" not in document and "`" not in document:
        return []
    budget.spend(_STEPS_PER_REPORT)
    budget.scan(document)
    return parse(': "' + document.replace('"', "_") + '"', budget).commands
