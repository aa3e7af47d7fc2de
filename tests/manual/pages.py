"""The manual's pages, and the code in them."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, language="sh"):
    return [code for kind, code in FENCED.findall((CHECKOUT / page).read_text()) if kind == language]


def block(page, holding):
    """The one shell block that has this text in it."""
    (found,) = [code for code in blocks(page) if holding in code]
    return found
