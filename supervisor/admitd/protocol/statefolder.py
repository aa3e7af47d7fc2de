"""Which state folder is this host's, in a home folder that several hosts may share.

A ledger is about one host's processes, and a socket cannot be reached from another. So the first host to start a daemon
takes the usual folder, and names itself in a link there. Each further host gets a folder of its own below it.
"""

import os

from admitd.protocol.addresses import LOCK, usual_user_state

OWNER = "host"  # a symlink whose target names the host that the usual folder belongs to
OTHERS = "hosts"
_FLOCK = "hhqqi4x"
_NETWORK_FILESYSTEMS = (
    *(b"9p", b"afs", b"beegfs", b"ceph", b"cifs", b"fuse", b"gpfs"),
    *(b"lustre", b"nfs", b"panfs", b"smb", b"virtiofs", b"wekafs"),
)


def user_state(usual: str | None = None, *, claim: bool = False) -> str:
    """With `claim`, which is for those about to start a daemon, a folder that has no owner becomes this host's."""
    usual = usual or usual_user_state()
    if claim:
        try:
            os.makedirs(usual, 0o700, exist_ok=True)
        except OSError:
            pass  # the caller reports it when it uses the folder
    if not (name := _host_name(usual)):
        return usual  # as in a sandbox that hides /etc
    own = f"{usual}/{OTHERS}/{name}"
    if (owner := _owner(usual)) == name:
        return usual
    if owner is not None or os.path.isdir(own):
        return own
    if claim:
        if (pid := locking_pid(usual)) is not None and pid <= 0:
            return own
        try:
            os.symlink(name, f"{usual}/{OWNER}")  # of two hosts that race, one succeeds
        except OSError:
            return usual if _owner(usual) in (None, name) else own
    return usual


def locking_pid(state: str) -> int | None:
    """The pid that holds the folder's lock. It is 0 or less for a process of another host or container."""
    import fcntl
    import struct

    try:
        with open(f"{state}/{LOCK}", "rb") as lock:
            found = fcntl.fcntl(lock, fcntl.F_GETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0))
    except OSError:
        return None
    kind, *_, pid = struct.unpack(_FLOCK, found)
    return None if kind == fcntl.F_UNLCK else int(pid)


def announced_socket(state: str) -> str | None:
    """The socket that the folder's last daemon wrote into its lock."""
    try:
        with open(f"{state}/{LOCK}", "rb") as lock:
            return os.fsdecode(lock.read().split(b"\n")[1])
    except (OSError, IndexError):
        return None


def _owner(usual: str) -> str | None:
    try:
        return os.readlink(f"{usual}/{OWNER}")
    except OSError:
        return None


def _host_name(folder: str) -> str:
    """The start of the machine id, and on a network filesystem also the hostname.

    The nodes of a cluster often boot one image, and so have one machine id. Elsewhere the hostname must not count: a
    laptop or a container gets a new one, and is still the same host.
    """
    try:
        with open("/etc/machine-id", "rb", buffering=0) as file:
            machine = file.read(8).strip().decode("ascii", "replace")
    except OSError:
        machine = ""
    hostname = os.uname().nodename if _is_on_network(folder) else ""
    return "-".join(filter(None, (hostname, machine))).replace("/", "_")


def _is_on_network(folder: str) -> bool:
    try:
        device = os.stat(folder).st_dev
        if os.major(device):  # a block device
            return False
        with open("/proc/self/mountinfo", "rb", buffering=0) as file:
            mounts = file.readall()
    except OSError:
        return False
    mount = mounts.partition(b" 0:%d /" % os.minor(device))[2]
    return mount.partition(b" - ")[2].startswith(_NETWORK_FILESYSTEMS)
