"""Sizes, times and wire text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admitd.core import quantities
from admitd.core.quantities import GIB, MIB, format_size, format_time, parse_percent, parse_size, parse_time
from admitd.core.text import from_wire, printable, to_wire

NEARLY_VALID = st.text("0123456789. %-+,_eEkKmMgGiIbBshd\t²٣", max_size=8) | st.text(max_size=8)


@pytest.mark.parametrize(
    "text", ["4G", "4g", "4gb", "4GB", "4GiB", "4Gi", "4 G", " 4G\n", "4.0G", "4096M", "4294967296"]
)
def test_spellings_of_a_size(text):
    assert parse_size(text) == 4 * GIB


@pytest.mark.parametrize(("text", "meant"), [("4", "4G"), ("1.5", "1.5G"), ("512", "512M"), ("1000000", "1000000B")])
def test_a_bare_number_gets_a_suggestion(text, meant):
    with pytest.raises(ValueError, match=f"did you mean {meant}\\?"):
        parse_size(text)


@pytest.mark.parametrize("text", ["", "G", "-1G", "1,5G", "1.2.3G", "4GG", "1e9", "nan", "inf", "٣G", "9" * 400 + "G"])
def test_what_is_no_size(text):
    with pytest.raises(ValueError, match=r"not a size|too large"):
        parse_size(text)


@pytest.mark.parametrize("text", ["5400", "5400s", "90m", "90 min", "1h30m", "1h 30m", "1.5H", "1 hour 30 minutes"])
def test_spellings_of_a_time(text):
    assert parse_time(text) == 5400


@pytest.mark.parametrize("text", ["", "m", "-5s", "1h30", "1:30", "5 5", "1y", "inf", "99999d"])
def test_what_is_no_time(text):
    with pytest.raises(ValueError, match=r"not a time|too long"):
        parse_time(text)


@pytest.mark.parametrize("text", ["0%", "101%", "%", "-5%", "5%%", "half%"])
def test_what_is_no_percentage(text):
    with pytest.raises(ValueError, match="not a percentage"):
        parse_percent(text)


@given(NEARLY_VALID)
def test_any_text_is_read_within_bounds_or_quoted_in_the_refusal(text):
    for parse, most in ((parse_size, quantities.MAX_SIZE), (parse_time, quantities.MAX_SECONDS), (parse_percent, 100)):
        try:
            assert 0 <= (parse(text) or 0) <= most
        except ValueError as error:
            assert repr(text) in str(error)


@given(st.integers(0, quantities.MAX_SIZE) | st.integers(0, 64 * MIB))
def test_a_printed_size_reads_back(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.006)


@given(st.floats(0, quantities.MAX_SECONDS) | st.floats(0, 7200))
def test_a_printed_time_reads_back(seconds):
    assert parse_time(format_time(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.006)


@given(
    st.binary().map(lambda raw: raw.replace(b"\0", b"")) | st.text().map(lambda text: text.replace("\0", "").encode())
)
def test_bytes_survive_the_wire(raw):
    assert from_wire(json.loads(json.dumps(to_wire(raw), ensure_ascii=False).encode())) == raw


@pytest.mark.parametrize("text", ["\0", "a\0b", "\x0000", "\x0041", "\x00fz", "\x008 "])
def test_a_nul_that_is_no_escape_is_refused(text):
    with pytest.raises(ValueError):
        from_wire(text)


@given(st.text(st.characters(exclude_categories=())))
def test_printable_text_holds_no_control_character(text):
    assert printable(text).isprintable()
    assert printable(text) == text or not text.isprintable()
