# The C half of `signal`, which typeshed leaves out. `admit run` uses it to avoid importing `enum`.
from collections.abc import Callable, Iterable
from signal import struct_siginfo
from types import FrameType

_Handler = Callable[[int, FrameType | None], object] | int

SIG_BLOCK: int
SIG_DFL: int
SIG_IGN: int
SIG_SETMASK: int
SIG_UNBLOCK: int
SIGALRM: int
SIGBUS: int
SIGCHLD: int
SIGCONT: int
SIGFPE: int
SIGHUP: int
SIGILL: int
SIGINT: int
SIGKILL: int
SIGPIPE: int
SIGQUIT: int
SIGRTMAX: int
SIGRTMIN: int
SIGSEGV: int
SIGSTOP: int
SIGSYS: int
SIGTERM: int
SIGTRAP: int
SIGTSTP: int
SIGTTIN: int
SIGTTOU: int
SIGUSR1: int
SIGUSR2: int
SIGWINCH: int
SIGXFSZ: int

def default_int_handler(number: int, frame: FrameType | None, /) -> object: ...
def getsignal(number: int, /) -> _Handler | None: ...
def pidfd_send_signal(pidfd: int, number: int, /) -> None: ...
def pthread_sigmask(how: int, mask: Iterable[int], /) -> set[int]: ...
def set_wakeup_fd(fd: int, /, *, warn_on_full_buffer: bool = ...) -> int: ...
def signal(number: int, handler: _Handler, /) -> _Handler: ...
def sigpending() -> set[int]: ...
def sigtimedwait(signals: Iterable[int], timeout: float, /) -> struct_siginfo | None: ...
def sigwaitinfo(signals: Iterable[int], /) -> struct_siginfo: ...
def valid_signals() -> set[int]: ...
