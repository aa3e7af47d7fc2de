"""The calling side: commands go in, and Dask futures come out."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from distributed import Client, Future

from admitd.client import request
from admitd.client.arguments import Args, Options, Text, argv_of, command_of, parameters_of
from admitd.core.errors import InvalidRequest
from admitd.dask import task
from admitd.dask.order import Order, Result
from admitd.dask.plugin import Admission
from admitd.dask.register import Register
from admitd.protocol.link import Json

_OF_ONE_HOST = ("after", "workspace")


def check(wanted: Json) -> None:
    for name in _OF_ONE_HOST:
        if name in wanted:
            raise InvalidRequest(f"--{name} takes an id, which has a meaning on one host only; leave it out")
    if wanted.get("lock"):
        raise InvalidRequest(
            "--lock holds on one host only, so jobs on two hosts would run at once; to run a batch's lines one at a "
            "time use -j 1, and for one on each host --take a resource of which each host has one"
        )


class Hosts:
    """The workers of a blocking `distributed.Client`, each with the daemon that its own environment names."""

    def __init__(self, client: Client) -> None:
        self.client = client
        client.register_plugin(Register())
        client.register_plugin(Admission())

    def submit(
        self,
        args: Args,
        *,
        shell: bool = False,
        cwd: Text | None = None,
        env: Mapping[Any, Any] | None = None,
        **options: Unpack[Options],
    ) -> "Future[Result]":
        """Run a command in `cwd` or this process's folder, with `env` added to the worker's environment.

        Cancelling the future stops the command, and so does dropping it.
        """
        command = command_of(argv_of(args, shell), None, env or {})
        folder = request.absolute(os.fsencode(cwd or "."))
        return self.send(Order(list(command.argv), folder, dict(command.environment), parameters_of(options)))

    def send(self, order: Order) -> "Future[Result]":
        check(order.wanted)
        # Without its prefix, or Dask would take the argument for a reference to the task's own result.
        return self.client.submit(task.run, token := request.token(), order, key=task.PREFIX + token)

    def workers(self) -> list[str]:
        return list(self.client.sync(self.client.scheduler.admitd_workers))

    def started(self, futures: Iterable["Future[Result]"]) -> set[str]:
        """The keys of those whose commands have been started."""
        return set(self.client.sync(self.client.scheduler.admitd_started, keys=[each.key for each in futures]))

    def stop(self, futures: Iterable["Future[Result]"]) -> None:
        """Cancel those that wait. The others end as `stopped`, with their output so far, once they are gone."""
        pending = {each.key: each for each in futures if not each.done()}
        started = self.client.sync(self.client.scheduler.admitd_stop, keys=list(pending), client=self.client.id)
        self.client.cancel([each for key, each in pending.items() if key not in started])
