"""Finding an execution by id, key or token, whether it is live, lately ended, or only in the ledger."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Mapping
from itertools import islice

from admitd.core.errors import NoSuchExecution, NotPermitted
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Job
from admitd.daemon.rpc.peer import Peer
from admitd.ledger import summaries
from admitd.ledger.store import Ledger, key_handle, token_handle

_RECENT = 256


def _handles(job: Job) -> list[str]:
    uid, request = job.owner.uid, job.request
    found = [token_handle(uid, request.token)] if request.token else []
    return [*found, key_handle(uid, request.tenant, request.key)] if request.key else found


class Records:
    """An ended execution stays in memory at least until it is committed, so a lookup never sees an old version."""

    def __init__(self, ledger: Ledger, live: Mapping[int, Job], highest_id: int) -> None:
        """No id up to `highest_id` is given out, even if the ledger does not have it."""
        self._ledger, self._live = ledger, live
        self._recent: OrderedDict[int, Job] = OrderedDict()
        self._ids: dict[str, int] = {}
        self.last_id = max(ledger.last_id(), highest_id)

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def index(self, job: Job) -> None:
        for handle in _handles(job):
            self._ids[handle] = max(job.id, self._ids.get(handle, 0))

    def unindex(self, job: Job) -> None:
        for handle in _handles(job):
            if self._ids.get(handle) == job.id:
                del self._ids[handle]

    def save(self, job: Job, *, lazy: bool = False, prompt: bool = True) -> None:
        self._ledger.save(job, lazy=lazy, prompt=prompt)
        if job.state not in FINAL:
            self._recent.pop(job.id, None)
            return
        self._recent[job.id] = job
        while len(self._recent) > _RECENT and not self._ledger.writer.is_pending(oldest := next(iter(self._recent))):
            self.unindex(self._recent.pop(oldest))

    def forget(self, ids: list[int]) -> None:
        for id in ids:
            if job := self._recent.pop(id, None):
                self.unindex(job)
        self._ledger.forget(ids)

    def find(self, id: int) -> Job | None:
        return self._live.get(id) or self._recent.get(id) or self._ledger.get(id)

    def get(self, id: int, peer: Peer) -> Job:
        """For its owner or the operator."""
        job = self.find(id)
        if job is None:
            why = "its record has expired" if id <= self.last_id else "see `admit list --all`"
            raise NoSuchExecution(f"there is no execution {id}; {why}", id)
        if not peer.may_see(job):
            raise NotPermitted(f"execution {id} belongs to another user; ask its owner or the operator", id)
        return job

    def ids_after(self, id: int, count: int, *, ended_too: bool) -> list[int]:
        """The ledger's order, with what is still on its way there."""
        stored = self._ledger.ids_after(id, count, live=not ended_too)
        newest = range(max(id, self._ledger.last_id()) + 1, self.last_id + 1)
        return [*stored, *islice((each for each in newest if ended_too or each in self._live), count)][:count]

    def in_memory(self) -> list[Job]:
        """Every execution that the ledger may not yet have as ended, and some that it has."""
        return [*self._live.values(), *self._recent.values()]

    async def search(
        self, wanted: summaries.Filter, after: int, count: int, *, ended_too: bool, newest: bool = False
    ) -> list[int]:
        """The first `count` ids above `after` that pass the filter, or the last, in rising order."""
        if wanted == summaries.Filter() and not newest:
            return self.ids_after(after, count, ended_too=ended_too)
        jobs, stored = {**self._recent, **self._live} if ended_too else self._live, []
        if ended_too:
            stored = await self._ledger.scan(lambda db: summaries.search(db, wanted, after, count, newest=newest))
        # Only the ids that can be on this page are judged, or a long list would judge the whole queue for each page.
        ids = sorted(jobs)
        last = stored[-1] if len(stored) == count and not newest else self.last_id
        ids = ids[bisect_right(ids, after) : bisect_right(ids, last)]
        passing = (id for id in (reversed(ids) if newest else ids) if wanted.passes(jobs[id]))
        found = sorted({*stored, *islice(passing, count)})
        return found[-count:] if newest else found[:count]

    def by_token(self, uid: int, token: str | None, *, stored: bool = True) -> Job | None:
        """Without `stored` the ledger is not asked. It has the tokens of detached jobs only."""
        return self._by_handle(token_handle(uid, token), stored) if token else None

    def by_key(self, uid: int, tenant: str | None, key: str | None) -> Job | None:
        return self._by_handle(key_handle(uid, tenant, key)) if key else None

    def _by_handle(self, handle: str, stored: bool = True) -> Job | None:
        id = self._ids.get(handle) or (stored and self._ledger.find(handle))
        return self.find(id) if id else None
