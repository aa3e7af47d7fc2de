import subprocess
import sys

import pytest

from tests.manual.pages import CHECKOUT


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """The package's /usr, as far as it is generated."""
    root = tmp_path_factory.mktemp("generated")
    subprocess.run([sys.executable, CHECKOUT / "packaging/generate", "files", root], check=True)
    return root / "usr"
