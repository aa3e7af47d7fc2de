"""The man pages, as groff sets them."""

import shutil
import subprocess

import pytest

from admitd.cli.grammar import VERBS
from admitd.daemon.config import History
from admitd.daemon.main import parser

WORDS = {
    "man1/admit.1": [
        *(f"admit {name}" for name in VERBS),
        *(f"--{option.name}" for verb in VERBS.values() for option in verb.options),
    ],
    "man1/admit-bash.1": ["ADMIT_TENANT", "ADMIT_MAX_WAIT", "90s", "75", "137"],
    "man5/admitd.toml.5": ["[history]", *History.__struct_fields__],
    "man8/admitd.8": [word for word in parser().format_usage().replace("]", " ").split("[") if word[:2] == "--"],
}


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
@pytest.mark.parametrize("page", WORDS)
def test_page_is_whole_and_sets_without_a_warning(generated, page):
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", generated / "share/man" / page]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    assert [word for word in WORDS[page] if word.strip() not in result.stdout] == []
