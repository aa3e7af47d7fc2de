"""Every refusal has a type. The class name is the varlink error's name; the message gives the cause and next step."""


class AdmitError(Exception):
    """admitd refused or failed. `id` names the execution, if there is one."""

    exit_status = 125

    def __init__(self, message: str, id: "int | None" = None) -> None:
        super().__init__(message)
        self.message = message
        self.id = id


class InvalidRequest(AdmitError):
    """A value is out of range, or two values contradict each other."""

    parameter: "str | None" = None  # the one that the daemon could not decode, if that is the fault


class NoSuchExecution(AdmitError):
    """The id is unknown, or its record has expired."""


class NeverFits(AdmitError):
    """The request is larger than the host could ever grant."""


class CannotEnforce(AdmitError):
    """A limit was asked for that this host cannot put in force."""


class NotAdmitted(AdmitError):
    """The request did not fit within the time it was allowed to wait."""

    exit_status = 75


class DeadlineExceeded(AdmitError):
    """The deadline passed while the request was waiting."""

    exit_status = 124


class Cancelled(AdmitError):
    """The request ended before it was admitted."""


class ShuttingDown(AdmitError):
    """The daemon takes no more work. Nothing ran, so it is safe to ask the next daemon, or another host's."""


class Lapsed(AdmitError):
    """The reservation was not bound in time. Nothing ran, so it is safe to ask again."""


class Blocked(AdmitError):
    """The caller lacks a capability. The message carries the ticket for the operator."""


class Requeued(AdmitError):
    """A breaker opened between the grant and the launch, so the request is waiting again."""


class WrongState(AdmitError):
    """The execution's state does not allow this call."""


class StillRunning(AdmitError):
    """A process of the execution is alive, or its end cannot be proved."""


class BadHolder(AdmitError):
    """The process cannot hold this execution."""


class Conflict(AdmitError):
    """A key, step, ticket or piece of evidence does not match what was recorded."""


class NotPermitted(AdmitError):
    """The call is for the execution's owner or the operator, or would lift the caller out of a sandbox."""


class LimitReached(AdmitError):
    """One of the daemon's bounds was reached. Nothing was stored."""


class LaunchFailed(AdmitError):
    """The unit, keeper or workspace could not be set up."""


class CannotStart(AdmitError):
    """The socket's unit started the daemon, and it could not run."""


class LedgerFailed(AdmitError):
    """The ledger cannot be read or written."""


class InternalError(AdmitError):
    """A fault in admitd. The daemon's log has the traceback."""


ERRORS = {error.__name__: error for error in AdmitError.__subclasses__()}


class OutputCut(AdmitError):
    """A log lacks a part of what was asked for. Only clients raise this, so it is not among the socket's ERRORS."""

    output = b""  # from `logs`: what there is of it
