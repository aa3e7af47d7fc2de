"""The host's block devices, for IO limits."""

import glob

from admitd.host import cgroups
from admitd.host.files import number, try_read


def block_devices() -> list[str]:
    """`MAJOR:MINOR` of each whole disk. A job's files can be on any of them, so a limit covers all."""
    return [
        device.decode().strip()
        for folder in sorted(glob.glob("/sys/block/*"))
        if not folder.startswith(("/sys/block/ram", "/sys/block/zram"))
        and number(f"{folder}/size")
        and not number(f"{folder}/hidden")
        and (device := try_read(f"{folder}/dev"))
    ]


def honours_weights() -> bool:
    """IO weights are stored on any host, but only BFQ and the io.cost controller act on them."""
    schedulers = (try_read(path) or b"" for path in glob.glob("/sys/block/*/queue/scheduler"))
    cost = try_read(f"{cgroups.directory('/')}/io.cost.qos") or b""
    return b"enable=1" in cost or any(b"[bfq]" in text for text in schedulers)
