"""Writing a file that another program may read at any moment."""

import os
from contextlib import suppress

from admitd.core.errors import AdmitError


def replace(path: str, data: bytes) -> None:
    """Readers see the old file or the new one, and everyone may read it. The draft's name ends in .tmp."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise AdmitError(f"cannot replace {path}: it is not a regular file; name a file in a folder that you can write")
    draft = f"{os.path.dirname(target)}/.admit-{os.urandom(6).hex()}.tmp"
    try:
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(data)
        os.replace(draft, target)
    except OSError as error:
        raise AdmitError(f"cannot write {path}: {error.strerror}. Check its folder's rights and free space") from None
    finally:
        with suppress(OSError):
            os.unlink(draft)
