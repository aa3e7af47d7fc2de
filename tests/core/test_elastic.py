from admitd.core.model import Outcome, State
from admitd.core.quantities import GIB, MIB
from admitd.core.sizing import best_peak, with_margin
from tests.core.world import World


def learn(world, peak, exit_code=0, **request):
    job = world.run(use=peak, **request)
    world.sample()
    world.end(job, exit_code)


def reserved_for(world, **request):
    job = world.ask(**request)
    world.scheduler.release(job, world.now)
    return job.reserved


def test_an_unknown_job_reserves_the_default():
    assert World(4 * GIB).ask(command=("make",)).reserved == 256 * MIB


def test_a_size_is_the_largest_of_the_last_five_peaks_with_a_margin():
    world = World(4 * GIB)
    for peak in (900, 100, 300, 100, 100, 100):
        learn(world, peak * MIB, name="build")
    assert reserved_for(world, name="build") == 330 * MIB + 16 * MIB


def test_sizes_are_found_by_name_then_command_then_subcommand():
    world = World(4 * GIB)
    learn(world, 500 * MIB, command=("cargo", "build"))
    learn(world, 100 * MIB, command=("cargo", "fmt"))
    learn(world, 50 * MIB, name="lint", command=("ruff",))
    assert reserved_for(world, command=("cargo", "fmt", "--check")) == with_margin(100 * MIB)
    assert reserved_for(world, command=("sh", "-c", "cd x && cargo build -j2")) == with_margin(500 * MIB)
    assert reserved_for(world, name="lint", command=("cargo", "build")) == with_margin(50 * MIB)
    assert reserved_for(world, uid=2, command=("cargo", "build")) == 256 * MIB


def test_a_run_that_failed_early_does_not_lower_a_size():
    world = World(4 * GIB)
    learn(world, 500 * MIB, name="build")
    for _ in range(5):
        learn(world, MIB, exit_code=1, name="build")
    assert reserved_for(world, name="build") == with_margin(500 * MIB)


def test_mapped_files_do_not_inflate_a_peak():
    assert (best_peak(100 * MIB, 130 * MIB), best_peak(10 * MIB, 4 * GIB)) == (130 * MIB, 10 * MIB)


def test_waiting_jobs_are_sized_again_as_their_siblings_finish():
    world = World(GIB)
    jobs = [world.ask(command=("convert", f"{index}.png")) for index in range(20)]
    at_first = len(world.granted)
    world.start(jobs[0], use=MIB)
    world.sample()
    world.end(jobs[0])
    assert jobs[at_first].reserved == with_margin(MIB)


def test_one_large_relative_sets_the_guess_only_while_there_is_room():
    world = World(4 * GIB)
    for index, peak in enumerate((50, 50, 1000)):
        learn(world, peak * MIB, command=("convert", f"{index}.png"))
    assert reserved_for(world, command=("convert", "9.png")) == with_margin(1000 * MIB)
    world.run(3500 * MIB)
    assert reserved_for(world, command=("convert", "9.png")) == with_margin(50 * MIB)


def test_jobs_that_sleep_with_next_to_nothing_make_way_for_their_siblings_at_once():
    world = World(16 * GIB)
    for index in range(100):
        world.ask(command=("sleep", str(index)))
    first = [world.start(job, use=MIB) for job in world.granted]
    world.advance(0.02)
    assert not world.granted  # they may only be slow to start
    world.asleep = {job.id for job in first}
    world.advance(0.02)
    assert len(world.granted) >= 3 * len(first)


def test_a_reservation_follows_use_up_and_back_down():
    world = World(4 * GIB)
    job = world.run(use=GIB)
    world.sample()
    assert job.reserved > GIB
    world.use[job.id] = 100 * MIB
    world.advance(12, step=1)
    assert 100 * MIB < job.reserved < 130 * MIB


def test_guesses_leave_room_for_the_largest_to_finish_until_they_settle():
    world = World(1600 * MIB)
    jobs = [world.ask() for _ in range(16)]
    granted = world.granted
    assert sum(job.reserved for job in granted[1:]) <= 0.4 * 1600 * MIB
    assert world.kinds(jobs[-1]) == {"guesses"}
    for job in granted:
        world.start(job, use=85 * MIB)
    world.advance(11, step=1)
    assert world.granted


def grown_together():
    world = World(GIB)
    largest, second, third = world.run(use=500 * MIB), world.run(use=100 * MIB), world.run(use=100 * MIB)
    world.sample()
    world.use[second.id] = world.use[third.id] = 260 * MIB
    world.sample()
    return world, largest, second, third


def test_refused_growth_pauses_but_never_the_largest_and_nothing_is_admitted_meanwhile():
    world, largest, second, third = grown_together()
    assert set(world.books.paused) == {second.id, third.id}
    assert "paused" in world.kinds(world.ask(MIB))
    world.end(largest)
    world.sample()
    assert not world.books.paused
    assert not (second.verdict or third.verdict)


def test_paused_time_does_not_count_toward_the_timeout():
    world = World(GIB)
    largest, job = world.run(use=600 * MIB), world.run(timeout=10)
    world.busy.add(largest.id)
    world.sample()
    world.use[job.id] = 440 * MIB
    world.advance(100, step=1)
    assert job.paused and not job.verdict
    world.end(largest)
    world.advance(8, step=1)
    assert not job.verdict
    world.advance(3, step=1)
    assert job.verdict.outcome is Outcome.DEADLINE_EXCEEDED


def test_past_the_line_the_youngest_job_that_is_past_its_reservation_is_evicted():
    world, largest, second, third = grown_together()
    world.use[largest.id] = 700 * MIB
    world.sample()
    assert (largest.verdict, second.verdict, third.verdict.outcome) == (None, None, Outcome.EVICTED)


def test_so_it_is_after_a_minute_with_no_progress():
    world = World(GIB)
    largest, older, younger = (world.run(use=size * MIB) for size in (330, 100, 100))
    world.sample()
    world.use[older.id] = world.use[younger.id] = 240 * MIB
    began = world.now
    while not younger.verdict:
        assert world.now - began < 65
        world.use[largest.id] += world.use[largest.id] // 150  # too slowly to count as work, too fast to settle
        world.advance(1)
    assert world.now - began >= 60
    assert (largest.verdict, older.verdict, younger.verdict.outcome) == (None, None, Outcome.EVICTED)


def test_a_retry_gets_twice_the_room_and_retries_are_counted():
    world = World(GIB)
    job = world.ask(100 * MIB, retry=2)
    sizes = []
    while job.state is State.RESERVED:
        sizes.append(job.reserved // MIB)
        world.start(job, use=900 * MIB)
        world.sample()
        world.end(job, None)
    assert (sizes, job.outcome) == ([100, 200, 400], Outcome.MEMORY_LIMIT)


def test_the_backstop_is_what_fixed_jobs_leave_and_a_margin():
    world = World(4 * GIB)
    world.run(GIB)
    assert 3 * GIB + world.books.policy.tolerance < world.books.memory.backstop < 3.5 * GIB


def test_a_paused_parent_runs_again_when_nothing_else_is_left_to_free_room():
    world = World(4 * GIB, total=GIB + 256 * MIB)
    other, parent = world.run(600 * MIB, use=600 * MIB), world.run(use=10 * MIB)
    world.ask(2 * GIB, parent=parent)
    world.use[parent.id] = 450 * MIB
    world.sample()
    assert parent.paused is not None
    world.foreign = 600 * MIB
    world.end(other)
    world.sample()
    assert parent.paused is None


def test_a_runaway_does_not_size_its_relatives():
    world = World(GIB)
    learn(world, 20 * MIB, command=("python3", "-c", "small"))
    runaway = world.run(use=2 * GIB, command=("python3", "-c", "leak"))
    world.sample()
    world.end(runaway)
    assert runaway.outcome is Outcome.MEMORY_LIMIT
    world.run(100 * MIB)
    assert world.ask(command=("python3", "-c", "other")).state is State.RESERVED
