"""The ways to get admitd without the Debian package, each on a system that has never seen it."""

from integration.building import run_on_source
from integration.hosts import trees
from tests.manual.pages import block, blocks


def test_first_command_of_the_readme_compiles_from_a_fresh_clone(tmp_path):
    first = blocks("README.md")[0].splitlines()[0]
    script = f"""
        if command -v cc; then exit 1; fi
        git clone -q /source "/someone's clone"; cd "/someone's clone"
        {first}
        ./hello
        .venv/bin/admit show 1 --json | python3 -c 'import json, sys; print(json.load(sys.stdin)["outcome"])'
        git status --short
    """
    assert run_on_source(trees.base, "bookworm", tmp_path, script) == "hello from an admitted compile\nsucceeded\n"


def test_private_install_of_the_readme(tmp_path):
    output = run_on_source(trees.with_compilers, "trixie", tmp_path, block("README.md", "pip install"))
    assert output.endswith("\nadmitted\n")


def test_wheel_and_git_install_need_neither_headers_nor_the_checkout(tmp_path):
    script = """
        apt-get -qq install python3-pip-whl >&2 || { apt-get -qq update; apt-get -qq install python3-pip-whl; } >&2
        test ! -e /usr/include/systemd
        pip=$(echo /usr/share/python-wheels/pip-*.whl)/pip
        cd /tmp
        python3 "$pip" wheel -q --no-deps /source
        for from in /tmp/admitd-*.whl git+file:///source; do
            export HOME=$(mktemp -d)
            python3 -m venv --without-pip ~/venv
            PIP_CACHE_DIR=/root/.cache/pip ~/venv/bin/python "$pip" install -q --no-compile \\
                --constraint /source/requirements.lock "$from"
            ~/venv/bin/admit run -m 64M -- echo ran
            ~/venv/bin/admit-bash -c true
            ~/venv/bin/admit wait "$(~/venv/bin/admit submit --scratch -- true)"
            ~/venv/bin/admit shutdown
            cd ~/venv/lib/python3*/site-packages
            test ! -e pystemd
            ls admitd/units/admitd.socket admitd/protocol/*.varlink
        done
    """
    expected = [
        "ran",
        "admitd/protocol/io.admitd.Admission.varlink",
        "admitd/protocol/org.varlink.service.varlink",
        "admitd/units/admitd.socket",
    ]
    assert run_on_source(trees.base, "trixie", tmp_path, script).splitlines() == 2 * expected
