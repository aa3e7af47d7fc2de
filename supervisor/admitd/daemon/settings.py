"""What the config means on this host."""

import grp
import os
import pwd
from collections.abc import Callable, Collection

from admitd.core.job.model import Owner
from admitd.core.policy import Policy, Stock, default_guess, default_headroom, default_slots
from admitd.core.quantities import MIB, format_size
from admitd.daemon.config import Config, ConfigError, Resource


def policy_for(config: Config, total: int) -> Policy:
    memory, queue, cores = config.memory, config.queue, len(os.sched_getaffinity(0))
    headroom = memory.headroom.of(total) if memory.headroom else default_headroom(total)
    if total - headroom < MIB:
        raise ConfigError(f"[memory] headroom leaves nothing of this host's {format_size(total)}; lower it")
    pool = min(memory.pool.of(total) if memory.pool else total, total - headroom)
    if pool < MIB:
        raise ConfigError(f"[memory] pool is {format_size(pool)}, in which nothing can run; raise it")
    amounts = {"user": config.quota.user, "tenant": config.quota.tenant}
    quotas = {kind: min(amount.of(pool), pool) for kind, amount in amounts.items() if amount}
    for kind, size in quotas.items():
        if size < MIB:
            raise ConfigError(f"[quota] {kind} is {format_size(size)}, in which nothing can run; leave it out for none")
    return Policy(
        pool=pool,
        headroom=headroom,
        default=max(min(memory.default.of(pool), pool) if memory.default else default_guess(pool), MIB),
        max_running=queue.max_running or default_slots(cores),
        cores=cores,
        pressure=config.pressure.enabled,
        lapse=float(queue.lapse),
        passing=float(queue.passing),
        idle_wait=float(queue.idle_wait),
        pause=float(memory.pause),
        cooldown=float(config.breaker.cooldown),
        probes=frozenset(config.breaker.probes),
        disk_floor=None if config.disk.floor is None else int(config.disk.floor),
        inode_floor=config.disk.inode_floor,
        workspace_burst=config.workspaces.burst,
        workspace_rate=config.workspaces.rate,
        resources={name: _stock(resource) for name, resource in config.resources.items()},
        quotas=quotas,
    )


def _stock(resource: Resource) -> Stock:
    items = tuple(map(str, resource.items or ()))
    return Stock(resource.count or len(items), items, resource.variable)


def granted(config: Config, owner: Owner, tenant: str | None, needs: Collection[str]) -> set[str]:
    """Those of `needs` that the config gives to this caller."""
    return {
        name
        for name in needs
        if (rule := config.capabilities.get(name))
        and (rule.tenants is None or tenant in rule.tenants)
        and (
            owner.uid in _ids(rule.users, lambda name: pwd.getpwnam(name).pw_uid)
            or {owner.gid, *owner.groups} & _ids(rule.groups, lambda name: grp.getgrnam(name).gr_gid)
        )
    }


def _ids(names: tuple[str | int, ...], look_up: Callable[[str], int]) -> set[int]:
    found = set()
    for name in names:
        try:
            found.add(name if isinstance(name, int) else int(name) if name.isdecimal() else look_up(name))
        except (KeyError, ValueError):
            pass  # nobody has that name here, so it grants nothing
    return found
