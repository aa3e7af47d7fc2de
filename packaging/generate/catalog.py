"""The journal catalog: what `journalctl -x` adds to each kind of entry."""

import textwrap

from admitd.daemon.storage.journal import MESSAGE_IDS

# For each kind: what happened, and what that means.
ENTRIES = {
    "queued": ("is waiting", "The request is in the queue. `admit why @ADMIT_ID@` says what holds it back."),
    "reserved": ("was admitted", "@ADMIT_MEMORY_RESERVED@ bytes of memory are reserved, and nothing runs yet."),
    "allocated": ("is running", "A process holds the reservation, under its limits."),
    "attention": (
        "needs attention",
        "admitd cannot tell whether its processes are gone, so it keeps its reservation. "
        "`admit show @ADMIT_ID@` gives the evidence, and the command that releases it.",
    ),
    "released": ("was released", "Its reservation is free again. Its outcome is @ADMIT_OUTCOME@."),
    "cancelled": ("was cancelled", "The request ended before any process was bound to it."),
    "transferred": ("has a further holder", "Its reservation lasts until that background process has ended too."),
    "reordered": ("has a new priority", "Its place among its owner's waiting requests has changed."),
    "paused": ("was paused", "It had no room to grow, or was paused by hand. `admit why @ADMIT_ID@` says until when."),
    "resumed": ("runs again", "Its pause is over."),
    "stopping": ("is being stopped", "The message gives the reason. Its memory counts until its processes are gone."),
    "reported": ("has an exit status", "Its command has ended. Its memory counts until its processes are gone."),
    "step": ("recorded a step", "`admit show @ADMIT_ID@` has the trail of its steps."),
    "repaired": ("was repaired", "The operator granted what it lacked. Its owner can run `admit resume @ADMIT_ID@`."),
    "workspace": (
        "has news of a workspace",
        "A folder of the job was made, kept or removed. See `admit workspace list`.",
    ),
    "breaker": ("changed its state", "Jobs that a scope covers wait while it is open. See `admit breaker list`."),
}


def subject(kind: str) -> str:
    return f"{'Breaker scope @ADMIT_SCOPE@' if kind == 'breaker' else 'Execution @ADMIT_ID@'} {ENTRIES[kind][0]}"


def text() -> str:
    return "\n".join(
        f"-- {id}\nSubject: {subject(kind)}\nDefined-By: admitd\nDocumentation: man:admitd(8)\n\n"
        f"{textwrap.fill(ENTRIES[kind][1], 76)}\n"
        for kind, id in MESSAGE_IDS.items()
    )
