"""A test host under systemd-nspawn: quick, on this machine's kernel, without memory or io controllers."""

from collections.abc import Sequence
from pathlib import Path

from . import agent, project, trees
from .enclosure import require
from .host import Host

# nspawn then sees the enclosure's cgroup as a whole cgroup v2 machine, and a /run without this machine's systemd.
ISOLATE = [
    *("unshare", "--cgroup", "--pid", "--fork", "--mount-proc", "sh", "-ec"),
    'mount -t cgroup2 cgroup2 /sys/fs/cgroup; mount -t tmpfs tmpfs /run; exec "$@"',
    "-",
]


class Container(Host):
    """Its / is in memory and its /srv on disk.

    Each of `shares` is there at its own path, writable. A `bare` one has no venv, and nothing of ours on PATH.
    """

    timeout = 60

    def __init__(self, suite: str = "bookworm", *, bare: bool = False, shares: Sequence[Path] = ()) -> None:
        super().__init__(suite)
        self._bare = bare
        self._shares = [share.absolute() for share in shares]

    def _first_boot(self) -> None:
        require("systemd-nspawn")
        srv = self.enclosure.folder / "srv"
        srv.mkdir()
        srv.chmod(0o755)
        mounts = [
            f"--bind={project.copy_checkout(self.enclosure, self.suite)}:{project.GUEST_CHECKOUT}",
            f"--bind={self._socket.parent}:{Path(agent.SOCKET).parent}",
            f"--bind={srv}:/srv",
            *(f"--bind={share}" for share in self._shares),
        ]
        if not self._bare:
            mounts.append(f"--bind-ro={project.venv(self.suite)}:{project.GUEST_VENV}")
        self._launch(
            [
                *ISOLATE,
                *("systemd-nspawn", "--boot", "--quiet", "--register=no", "--keep-unit", "--console=pipe"),
                *(f"--directory={trees.base(self.suite)}", "--volatile=overlay", "--machine=test-host"),
                *("--private-network", "--link-journal=no", "--timezone=off", "--resolv-conf=off"),
                *mounts,
            ]
        )
        if not self._bare:
            self.run(project.INSTALL_PROGRAMS)
