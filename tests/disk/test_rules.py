"""The budget's arithmetic, and who answers for a shared folder."""

from admitd.core.job.model import DiskClaim, Job, Owner
from admitd.core.job.request import Request
from admitd.core.quantities import GIB
from admitd.core.readings import Amount, Space
from admitd.core.resources.disk import Disk
from admitd.core.scheduling.registry import Registry
from admitd.daemon.config import Config
from admitd.daemon.monitors.attribution import Attribution, Writes
from admitd.daemon.settings import policy_for


def see(budget, free, at):
    budget.observe(1, Space(Amount(free * GIB, 0), Amount(1000 * GIB, 0), at))


def job(id, size):
    return Job(id=id, owner=Owner(0, 0), request=Request(), disks=[DiskClaim(1, "/", "/", size * GIB, 10**9)])


def budget_with(holder, free):
    budget = Disk(Registry(policy_for(Config(), 8 * GIB)))
    see(budget, free, 0)
    budget.acquire(holder, 0)
    return budget


def room(budget):
    (shortfall,) = budget.shortfalls([job(9, 900)], 0)  # none for inodes, which this filesystem does not count
    return shortfall.blocker.available // GIB


def test_credit_is_not_given_for_what_was_deleted_during_the_scan():
    holder = job(1, 30)
    budget = budget_with(holder, 80)
    freed = budget.freed(1)
    see(budget, 100, 1)
    budget.credit(holder.disks[0], Amount(20 * GIB), freed)
    assert room(budget) == 100 - 30 - 16


def test_an_ended_job_counts_until_free_space_is_read_again():
    holder = job(1, 30)
    budget = budget_with(holder, 100)
    budget.release(holder, 5)
    see(budget, 100, 4)
    assert room(budget) == 100 - 30 - 16
    see(budget, 90, 6)
    assert room(budget) == 90 - 16


def test_an_overrun_is_borne_until_the_floor_is_near_or_coming_fast():
    holder = job(1, 1)
    budget, (claim,) = budget_with(holder, 25), holder.disks
    assert budget.overrun(claim, Amount(5 * GIB)) is None
    see(budget, 23, 0.2)
    see(budget, 23, 0.21)  # a pause between two bursts
    assert "Raise --disk" in budget.overrun(claim, Amount(5 * GIB)).reason
    assert budget.overrun(claim, Amount(GIB)) is None


def test_a_burst_between_the_first_two_readings_is_not_taken_for_a_rate():
    holder = job(1, 1)
    budget = budget_with(holder, 50)
    see(budget, 47, 0.02)
    assert budget.overrun(holder.disks[0], Amount(3 * GIB)) is None


def shared():
    attribution = Attribution()
    attribution.join(2)
    return attribution


def test_a_job_answers_for_what_its_company_cannot_explain():
    writes = Writes(80, {2: 20})
    assert shared().proved(100, writes, writes, 5, 0) == 80


def test_rewriting_beside_a_job_that_fills_the_folder_is_no_fault():
    attribution = shared()
    for step in range(1, 5):
        writes = Writes(1000 * step, {2: 100 * step})
        assert attribution.proved(100 * step + 1, writes, writes, 5, step / 10) == 1
    attribution.leave(2, None)
    assert attribution.proved(401, Writes(9000, {}), Writes(9000, {}), 5, 0.5) == 0


def test_a_neighbours_long_past_is_no_shield():
    attribution, first, second = shared(), Writes(50, {2: 9000}), Writes(60, {2: 9001})
    assert attribution.proved(50, first, first, 5, 0) == 0
    assert attribution.proved(61, second, second, 5, 0.1) == 60


def test_what_a_neighbour_left_is_not_the_survivors():
    attribution = shared()
    assert attribution.certain(Amount(10, 500)) == Amount()
    attribution.leave(2, 10)
    assert attribution.certain(Amount(10, 600)) == Amount()
    assert attribution.certain(Amount(15, 650)) == Amount(5, 50)
