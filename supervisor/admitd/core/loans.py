"""A nested job borrows what its ancestors have reserved and not spent, so that a family is not counted twice."""

from admitd.core.books import Books
from admitd.core.effects import Changed, Relimit
from admitd.core.model import Job
from admitd.core.sizing import SMALLEST


def _spare(lender: Job) -> int:
    return max(lender.reserved - lender.credit - max(lender.credit // 4, SMALLEST), 0)


def lendable(books: Books, job: Job) -> int:
    """A guess takes only half, which leaves its ancestors and siblings room to work. Stale credit lends nothing."""
    if job.parent is None or not books.memory.fresh:
        return 0
    spare = sum(_spare(ancestor) for ancestor in books.ancestors(job))
    return spare // 2 if job.elastic and not job.known else spare


def borrow(books: Books, job: Job, amount: int) -> None:
    """Nearest ancestor first. The caller adds `amount` to the job's own reservation."""
    for lender in books.ancestors(job):
        if part := min(_spare(lender), amount):
            amount -= part
            job.loans[lender.id] = job.loans.get(lender.id, 0) + part
            _adjust(books, lender, -part)


def repay(books: Books, job: Job) -> None:
    for id, amount in job.loans.items():
        if lender := books.running.get(id):
            _adjust(books, lender, amount)
    job.loans = {}


def _adjust(books: Books, lender: Job, change: int) -> None:
    lender.reserved += change
    books.recount(lender)
    books.effects.append(Changed(lender))
    if not lender.elastic:
        books.effects.append(Relimit(lender))
