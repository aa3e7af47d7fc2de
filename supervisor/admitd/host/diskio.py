"""The kernel's counts of bytes read from disks and written to them, each as (read, written)."""

import os
from collections.abc import Iterable
from functools import lru_cache

from admitd.host import cgroups
from admitd.host.files import field, try_read


def of_cgroup(path: str) -> tuple[int, int] | None:
    """None without the io controller. A write counts only once it has left the page cache."""
    text = try_read(f"{cgroups.directory(path)}/io.stat")
    if text is None:
        return None
    lines = [
        line.replace(b" ", b"\n") for line in text.splitlines() if not _is_stacked(line.partition(b" ")[0].decode())
    ]
    return _total(lines, b"rbytes="), _total(lines, b"wbytes=")


def of_processes(pids: Iterable[int]) -> tuple[int, int]:
    """With the children that they have waited for."""
    texts = [try_read(f"/proc/{pid}/io") or b"" for pid in pids]
    return _total(texts, b"read_bytes:"), _total(texts, b"write_bytes:")


def _total(texts: list[bytes], name: bytes) -> int:
    return sum(field(text, name) or 0 for text in texts)


@lru_cache(maxsize=256)
def _is_stacked(device: str) -> bool:
    """What passes through LVM or RAID is counted again at the disks below."""
    try:
        return bool(os.listdir(f"/sys/dev/block/{device}/slaves"))
    except OSError:
        return False
