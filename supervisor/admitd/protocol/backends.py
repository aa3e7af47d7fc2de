"""What each backend can do, by the name that replies give it. Code asks for a capability, and never for a name."""

from typing import NamedTuple


class Capabilities(NamedTuple):
    cgroups: bool  # each job gets one, which holds its tree together without a keeper
    services: bool  # a detached job's keeper is the main process of a unit, and its stderr is the journal


CAPABILITIES = {
    "process": Capabilities(cgroups=False, services=False),
    "systemd": Capabilities(cgroups=True, services=True),
}
