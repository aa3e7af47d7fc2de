"""The one place that reads msgspec's error messages, which have no other form."""

import re
from typing import NamedTuple

_TYPES = {"int": "a whole number", "float": "a number", "str": "text", "bool": "true or false", "array": "a list"}


class Invalid(NamedTuple):
    path: str  # of the field, as in `requests[0].memory`; empty for the whole value
    problem: str  # in plain words
    got: str = ""  # the JSON type that was given, if that is what is wrong

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" if self.path else self.problem


def explain(error: Exception) -> Invalid:
    if isinstance(error, RecursionError):
        return Invalid("", "it is nested too deeply")
    text, _, place = str(error)[:500].replace(" - at `key` in `$", " - at `$").partition(" - at `$")
    path = place.removesuffix("`").removeprefix(".")
    if field := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", text, re.DOTALL):
        return Invalid(
            f"{path}.{field[2]}".removeprefix("."), "it is missing" if "missing" in field[1] else "it is unknown"
        )
    if wrong := re.fullmatch(r"Expected `(\w+)[^`]*`, got `(\w+)`", text):
        return Invalid(path, f"it must be {_TYPES.get(wrong[1], 'an object')}", wrong[2])
    if bound := re.fullmatch(r"Expected `(\w+)`( of length)? ([<>]=?) (\S+)", text):
        kind, is_length, relation, limit = bound[1], bound[2], bound[3], bound[4].removesuffix(".0")
        if is_length:
            unit = "values" if kind == "array" else "characters"
            return Invalid(path, "it must not be empty" if ">" in relation else f"it can have at most {limit} {unit}")
        phrases = {">=": "{} or more", "<=": "{} or less", ">": "above {}", "<": "below {}"}
        return Invalid(path, f"it must be {phrases[relation].format(limit)}")
    return Invalid(path, text)
