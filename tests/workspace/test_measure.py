import os

import pytest

from admitd.workspace.measure import measure
from admitd.workspace.operations import Measure
from admitd.workspace.results import Failed, Problem, Usage


def test_only_private_blocks_count(tmp_path):
    top, outside = tmp_path / "top", tmp_path / "outside"
    (top / "sub").mkdir(parents=True)
    outside.mkdir()
    for file in top / "sub/own", outside / "shared", outside / "other":
        file.write_bytes(os.urandom(100_000))
    (top / "hard").hardlink_to(outside / "shared")
    (top / "soft").symlink_to(outside)
    (top / "sparse").touch()
    os.truncate(top / "sparse", 1 << 30)
    private = [top, top / "sub", top / "sub/own", top / "soft", top / "sparse"]
    assert measure(Measure(bytes(top))) == Usage(sum(path.lstat().st_blocks * 512 for path in private), len(private))


@pytest.mark.parametrize("suffix", [b"", b"/"])
def test_a_symlink_at_the_top_is_not_followed(tmp_path, suffix):
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(NotADirectoryError):
        measure(Measure(bytes(tmp_path / "link") + suffix))


def test_there_is_no_figure_past_the_bound(tmp_path):
    for number in range(10):
        (tmp_path / str(number)).touch()
    assert measure(Measure(bytes(tmp_path), max_entries=10)).inodes == 11
    with pytest.raises(Failed) as caught:
        measure(Measure(bytes(tmp_path), max_entries=9))
    assert caught.value.failure.problem is Problem.LIMIT
