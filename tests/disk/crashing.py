"""Runs the daemon, and kills it at one step in a workspace's life: `crashing.py before|after OPERATION admitd`."""

import os
import signal
import sys

from admitd.daemon.main import main
from admitd.daemon.storage.workspaces import Workspaces

if __name__ == "__main__":
    moment, name = sys.argv[1:3]
    attempt, prepare = Workspaces.attempt, Workspaces.prepare

    def die_at(*step):
        if step == (moment, name):
            os.kill(os.getpid(), signal.SIGKILL)

    async def crashing_attempt(self, owner, operation, timeout=None):
        die_at("before", type(operation).__name__)
        result = await attempt(self, owner, operation, timeout)
        die_at("after", type(operation).__name__)
        return result

    async def crashing_prepare(self, job, still_due):
        await self._engine.synced()
        die_at("before", "prepare")
        await prepare(self, job, still_due)
        die_at("after", "prepare")

    Workspaces.attempt, Workspaces.prepare = crashing_attempt, crashing_prepare
    del sys.argv[1:]
    sys.exit(main())
