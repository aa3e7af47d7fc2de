"""Separates a program's leading options from its operands."""

from collections.abc import Container

Words = tuple[str, ...]


def split_options(words: Words, valued: Container[str], final: Container[str] = ()) -> tuple[dict[str, str], Words]:
    """The options with their values, and the words from the first operand on.

    `valued` names the options that take a value. The options end early after one that is in `final`.
    """
    options: dict[str, str] = {}
    index = 0
    while index < len(words) and len(word := words[index]) > 1 and word[0] in "-+":
        index += 1
        if word == "--":
            break
        if word in valued or word[1] == "-":
            name, _, value = word.partition("=")
            detached = word in valued
        else:
            name, value = _read_cluster(word, valued, options)
            detached = name in valued and not value
        if detached and index < len(words):
            value = words[index]
            index += 1
        options[name] = value
        if name in final:
            break
    return options, words[index:]


def _read_cluster(word: str, valued: Container[str], options: dict[str, str]) -> tuple[str, str]:
    """Note the letters of a word such as `-euo` or `-n10`. Returns the last option and what is attached to it."""
    for end, letter in enumerate(word[1:16], 2):
        name, rest = word[0] + letter, word[end:]
        if name in valued:
            break
        options[name] = ""
    return name, rest
