"""The commented config, from which the config's man page and reference are made, against the daemon's own idea."""

import re
import tomllib

import msgspec

from admitd.daemon import config
from admitd.daemon.settings import policy_for
from tests.manual.pages import CHECKOUT

TEXT = (CHECKOUT / "packaging/config.toml").read_text()
UNCOMMENTED = re.sub(r"^#(?=\S)", "", TEXT, flags=re.MULTILINE)


def load(text, folder):
    (folder / "config.toml").write_text(text)
    return config.load(str(folder / "config.toml"))


def test_it_changes_nothing_as_shipped(tmp_path):
    assert load(TEXT, tmp_path) == config.Config()


def test_it_has_every_key():
    known = {each.name: each.type for each in msgspec.structs.fields(config.Config)}
    written = tomllib.loads(UNCOMMENTED)
    for name, kind in (("capabilities", config.Capability), ("resources", config.Resource)):
        known[name], written[name] = kind, written[name]["NAME"]
    assert {name: set(keys) for name, keys in written.items()} == {
        name: set(kind.__struct_fields__) for name, kind in known.items()
    }


def test_its_values_are_the_defaults_unless_it_says_otherwise(tmp_path):
    without_examples = re.sub(r"^# Default: .*\n.*\n", "", UNCOMMENTED, flags=re.MULTILINE)
    without_examples = without_examples.replace("[resources.NAME]", "")  # it cannot be empty
    assert load(without_examples, tmp_path) == config.Config(capabilities={"NAME": config.Capability()})


def test_its_examples_are_valid(tmp_path):
    for alternative in ("count", "items|variable"):
        text = re.sub(rf"^({alternative}) = .*", "", UNCOMMENTED, flags=re.MULTILINE)
        assert policy_for(load(text, tmp_path), 16 << 30).pool == 12 << 30
