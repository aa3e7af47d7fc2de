import pytest

from admitd.cli.display import layout, overview
from admitd.cli.display.frame import frame
from admitd.cli.verbs import why
from tests.harness import MIB
from tests.views.samples import HOSTILE, NOW, execution, status, waiter


def screen(status, width=80, height=24, history=(), away=""):
    return [line.plain for line in frame(status, history, NOW, width, height, away)]


@pytest.mark.parametrize("width", [1, 20, 40, 80, 160])
@pytest.mark.parametrize("height", [1, 8, 24, 50])
def test_a_frame_fits_any_terminal(width, height):
    busy = status([execution(id, name=HOSTILE * 9) for id in range(1, 31)], [waiter(id) for id in range(31, 61)])
    lines = screen(busy, width, height, [(MIB, MIB)] * 300)
    assert 0 < len(lines) <= height
    assert all(layout.cells(line) <= width and line.isprintable() for line in lines)


def test_many_running_jobs_leave_room_for_the_waiters_and_the_rest_are_counted():
    lines = screen(status([execution(id) for id in range(1, 41)], [waiter(41)]))
    assert any("reason-41" in line for line in lines)
    assert f"and {40 - sum('make all' in line and 'running' in line for line in lines)} more; see `admit list`" in lines


def test_the_bar_is_read_by_shape_alone():
    assert overview.bar(status()["memory"], 10) == "██▒▒▒····/"


def test_headroom_that_other_programs_took_is_not_drawn():
    memory = status()["memory"] | {"available": 340 * MIB, "free": 0}
    assert overview.shares(memory)[-1][1:] == (40 * MIB, "headroom 40M of 100M")


def test_markup_in_a_name_stays_text():
    assert any("[bold red]x[/] \\x1b[2J\\n" in line for line in screen(status([execution(name=HOSTILE)]), 160))


def test_the_job_that_stalls_is_named_however_small_it_is():
    calm = [execution(id, pressure={"cpu": 1.0, "io": 0.0}) for id in range(1, 60)]
    busy = status([*calm, execution(60, name="backup", pressure={"cpu": 2.0, "io": 41.0})])
    sentence = "execution 60 (backup) stalls on io 41% of the time"
    assert f"! {sentence}" in screen(busy)
    assert any(line.startswith("60") and "io 41%" in line for line in screen(busy))
    assert why.explain_all(busy, None) == ["nothing waits", sentence]
    assert "  - it stalls on io 41% of the time" in why.explain(busy["running"][-1], None)


@pytest.mark.parametrize(
    ("enabled", "levels", "closed", "said"),
    [
        (True, {"io": 31}, ["io"], "gate CLOSED by io: io 31%"),
        (True, {"io": 1}, [], "gate open: io 1%"),
        (False, {"io": 31}, [], "gate off in the config: io 31%"),
        (True, {}, [], "gate off: the kernel gives no PSI"),
    ],
)
def test_the_gate(enabled, levels, closed, said):
    assert said in "\n".join(screen(status(pressure={"enabled": enabled, "levels": levels, "closed": closed})))


def test_another_users_execution_has_only_its_sizes():
    foreign = waiter(5, command=(), limits=None, blockers=[], position=None, owner=4_000_000)
    row = ["5", "waiting", "4000000", "-", "-", "400M", "-", "1m10s", "-", "(another user's)"]
    assert overview.list_row(foreign, NOW) == row
    assert why.explain(foreign, None) == ["execution 5 of 4000000 waits"]


def test_waiters_are_shown_in_the_order_of_the_queue():
    text = "\n".join(overview.summary(status([], [waiter(1, position=2), waiter(2, position=1)]), NOW, None))
    assert text.index("reason-2") < text.index("reason-1")
