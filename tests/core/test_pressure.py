import pytest

from admitd.core.events.host import PressureRead
from admitd.core.job.model import State
from admitd.core.quantities import MIB
from admitd.core.readings import UnitStall
from admitd.daemon.monitors.stalls import Window
from tests.core.world import World


def press(world, *units, **levels):
    world.send(PressureRead(levels, units))


@pytest.mark.parametrize(("resource", "closes", "reopens"), [("cpu", 60, 30), ("memory", 10, 2), ("io", 20, 5)])
def test_the_gate_closes_high_and_reopens_low(resource, closes, reopens):
    world = World()
    world.run(MIB)
    press(world, **{resource: closes - 0.1})
    assert world.ask(MIB).state is State.RESERVED
    press(world, **{resource: closes})
    held = world.ask(MIB)
    press(world, **{resource: reopens})
    assert world.kinds(held) == {"pressure"}
    press(world, **{resource: reopens - 0.1})
    assert held.state is State.RESERVED


def test_cpu_pressure_only_slows_admission():
    world = World()
    press(world, cpu=100)
    world.run(MIB)
    second, third = world.ask(MIB), world.ask(MIB)
    assert second.state is State.WAITING
    world.advance(15, step=0.25)
    assert (second.state, third.state) == (State.RESERVED, State.WAITING)


def test_jobs_that_leave_the_cores_idle_widen_their_way_through_and_a_crowd_of_busy_ones_narrows_it():
    world = World()
    press(world, cpu=100)
    for _ in range(100):
        world.ask(MIB)
    rounds = []
    for _ in range(4):
        jobs = [world.start(job) for job in world.granted]
        world.advance(0.2)
        for job in jobs:
            world.end(job)
        rounds.append(len(jobs))
    assert rounds == [1, 2, 4, 8]
    jobs = [world.start(job) for job in world.granted]
    world.busy = {job.id for job in jobs}
    world.advance(3, step=1)
    world.end(jobs[0])
    assert not world.granted


def test_memory_pressure_stops_it():
    world = World()
    press(world, memory=50)
    job = world.ask(MIB)
    world.advance(600, step=10)
    assert world.kinds(job) == {"pressure"}


def test_a_job_that_its_own_limit_stalls_holds_up_nobody():
    world = World()
    throttled = world.run(MIB)
    press(world, UnitStall(throttled.id, {"io": 90, "memory": 90}, frozenset({"io", "memory"})), io=63, memory=67)
    assert world.ask(MIB).state is State.RESERVED


def test_it_does_not_hide_the_stalls_of_others_and_the_worst_is_named():
    world = World()
    throttled, victim = world.run(MIB), world.run(MIB)
    units = UnitStall(throttled.id, {"io": 90}, frozenset({"io"})), UnitStall(victim.id, {"io": 40}, frozenset())
    press(world, *units, io=63)
    (blocker,) = world.blockers(world.ask(MIB))
    assert f"execution {victim.id} most" in blocker.message


def test_the_level_is_that_of_the_last_seconds():
    window = Window()
    levels = [window.level(second, min(second, 5) * 1_000_000, avg10=42) for second in range(10)]
    assert (levels[0], levels[5], levels[9]) == (42, 100, 0)
