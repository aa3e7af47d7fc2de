"""Makes what must not drift from the source: man pages, completions, the journal catalog and parts of the docs."""

import argparse
import sys
from pathlib import Path

import catalog
import completions
import manuals
import reference

FILES = {
    "usr/lib/systemd/catalog/admitd.catalog": catalog.text,
    "usr/share/bash-completion/completions/admit": lambda: completions.bash(completions.admit()),
    "usr/share/bash-completion/completions/admitd": lambda: completions.bash(completions.admitd()),
    "usr/share/fish/vendor_completions.d/admit.fish": lambda: completions.fish(completions.admit()),
    "usr/share/fish/vendor_completions.d/admitd.fish": lambda: completions.fish(completions.admitd()),
    "usr/share/zsh/vendor-completions/_admit": lambda: completions.zsh(completions.admit()),
    "usr/share/zsh/vendor-completions/_admitd": lambda: completions.zsh(completions.admitd()),
    "usr/share/man/man1/admit.1": manuals.admit,
    "usr/share/man/man1/admit-bash.1": manuals.admit_bash,
    "usr/share/man/man5/admitd.toml.5": manuals.config,
    "usr/share/man/man8/admitd.8": manuals.admitd,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python packaging/generate", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("files", help="write the package's files below a folder").add_argument("root", type=Path)
    actions.add_parser("docs", help="bring docs/ up to date").add_argument("--check", action="store_true")
    options = parser.parse_args()
    if options.action == "files":
        for name, make in FILES.items():
            (options.root / name).parent.mkdir(parents=True, exist_ok=True)
            (options.root / name).write_text(make(), encoding="utf-8")
        return
    for page, text in reference.stale_pages().items():
        if options.check:
            sys.exit(f"docs/{page.name} is out of date; run `.venv/bin/python packaging/generate docs`")
        page.write_text(text, encoding="utf-8")


main()
