from hypothesis import given, settings
from hypothesis import strategies as st

from admitd.cli.display import charts, layout


@settings(max_examples=50)
@given(st.lists(st.integers(0, 1 << 50), min_size=4, max_size=4).filter(any), st.integers(4, 200))
def test_a_bar_fills_its_width_and_hides_no_part(sizes, width):
    counts = charts.apportion(sizes, width)
    assert sum(counts) == width
    for size, count in zip(sizes, counts, strict=True):
        assert bool(count) == bool(size)
        assert abs(count - size * width / sum(sizes)) <= 3


@settings(max_examples=50)
@given(st.lists(st.integers(0, 1000), min_size=1, max_size=200), st.integers(1, 100))
def test_resampling_keeps_the_peak(values, width):
    found = charts.resample(values, width)
    assert (len(found), max(found)) == (width, max(values))


def test_an_area_stacks_what_is_promised_on_what_is_used():
    assert charts.area([(0, 0), (1, 0), (12, 0), (8, 8), (0, 8)], 16, 2) == ["  ▄▒ ", " ▁██▒"]


@settings(max_examples=50)
@given(st.text("a 日e\u0301", max_size=20), st.integers(0, 30))
def test_clipping_counts_cells(text, width):
    clipped = layout.clip(text, width)
    assert layout.cells(clipped) <= width
    assert clipped == text or layout.cells(text) > width
