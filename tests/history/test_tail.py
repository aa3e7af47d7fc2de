"""Finding the last lines of a log that goes round."""

import pytest

from admitd.keeper import output


@pytest.mark.parametrize("lines", [0, 3, 20_000, 90_000])
@pytest.mark.parametrize("last", [b"", b"unfinished"])
def test_the_last_lines_are_found_wherever_the_ring_ends(tmp_path, lines, last):
    text = b"".join(b"%d\n" % number for number in range(lines)) + last
    with open(tmp_path / "log", "w+b") as file:
        output.create(fd := file.fileno(), 300_000)
        output.Writer(fd, *output.extent(fd)).write(text)
        for count in (1, 2, 3, 4, 15_000, 38_000):
            wanted = b"".join(text.splitlines(keepends=True)[-count:])
            assert text[output.start_of_last_lines(fd, count) :] == wanted
        assert output.start_of_last_lines(fd, 0) == len(text)
        assert output.start_of_last_lines(fd, 80_000) == 0
