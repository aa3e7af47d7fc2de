"""Batch files as people save them."""

import pytest

from admitd.cli.batch.lines import MAX_LINE, Line, Lines
from admitd.core.errors import InvalidRequest
from admitd.protocol.ops import drive

TEXT = "echo é\n\n  # a comment\n \t\necho 'two  words' # kept\n"


def read(tmp_path, data):
    (tmp_path / "jobs").write_bytes(data)
    lines = Lines(str(tmp_path / "jobs"))
    found = list(iter(lambda: drive(lines.next()), None))
    assert lines.total == len(found)
    return found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", [TEXT, TEXT.rstrip()])
def test_marks_and_line_ends_make_no_difference(tmp_path, encoding, newline, text):
    found = read(tmp_path, text.replace("\n", newline).encode(encoding))
    assert found == [Line(1, "echo é".encode()), Line(5, b"echo 'two  words' # kept")]


def test_bytes_that_are_not_utf_8_are_passed_on(tmp_path):
    assert read(tmp_path, b"ls caf\xe9\x0c\xc2\x85 x\xc3") == [Line(1, b"ls caf\xe9\x0c\xc2\x85 x\xc3")]


def test_a_character_or_a_line_end_may_straddle_two_reads(tmp_path):
    for length in range(65532, 65537):
        line = b"x" * length + "é".encode()
        assert read(tmp_path, line + b"\r\nlast") == [Line(1, line), Line(2, b"last")]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (TEXT.encode("utf-16"), "line 1, .* UTF-16 .* save it as UTF-8"),
        (TEXT.encode("utf-16-be"), "line 1, .* UTF-16"),
        (b"true\necho one \\\n two\n", "line 2, ends in a backslash"),
        (b"true\n" + b"x" * (MAX_LINE + 1), "line 2, is over"),
    ],
    ids=["utf-16", "utf-16-be", "continued", "long"],
)
def test_a_bad_file_is_refused_whole_with_the_line(tmp_path, data, complaint):
    (tmp_path / "jobs").write_bytes(data)
    with pytest.raises(InvalidRequest, match=complaint):
        Lines(str(tmp_path / "jobs"))
