"""Under which keys a job's runs are remembered."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise, takewhile
from typing import NamedTuple

from admitd.core.commands import Program, describe
from admitd.core.job.model import Job

_EVERYDAY = frozenset(
    """awk basename cat chmod cmp comm cp cut date df diff dirname du echo egrep env false fd fgrep file find grep head
    hostname id jq ln ls mkdir mktemp mv nl nproc printenv printf ps pwd readlink realpath rg rm rmdir sed seq sleep
    sort stat tail tee test touch tr tree true uname uniq wc which whoami""".split()  # noqa: SIM905
)
_EVERYDAY_GIT = frozenset("add branch config diff log ls-files remote rev-parse show status".split())  # noqa: SIM905

Lineage = tuple[int, ...]  # the keys of ever wider groups of relatives: the program and subcommand, then the program


class Kind(NamedTuple):
    exact: tuple[int, ...]  # the job's name, then its command and folder
    lineage: Lineage  # the relatives that learn from its run
    programs: tuple[Lineage, ...] = ()  # for a script of several programs, the relatives of each
    everyday: bool = False  # it runs only programs that are nearly always small and brief
    verbatim: int | None = None  # its command as typed, under which a ledger of format 1 has its size

    @property
    def closest(self) -> int | None:
        """The key that it shares with its siblings."""
        return (self.lineage or self.exact or (None,))[0]


@lru_cache(maxsize=1024)
def _key(*values: object) -> int:
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest(), signed=True)


def _is_everyday(program: Program) -> bool:
    return program.name in _EVERYDAY or (program.name == "git" and program.subcommand in _EVERYDAY_GIT)


def _lineage(uid: int, program: Program) -> Lineage:
    """Code that is given inline, as to `python -c`, counts as a script of its own."""
    options = takewhile(lambda pair: pair[0].startswith("-"), pairwise(program.arguments))
    detail = program.subcommand or next((code for option, code in options if option in ("-c", "-e")), "")
    closer = (_key(uid, "subcommand", program.name, detail[:256]),) if detail else ()
    return (*closer, _key(uid, "program", program.name))


def kind_of(job: Job) -> Kind:
    uid, request = job.owner.uid, job.request
    exact: tuple[int, ...] = (_key(uid, "name", request.name),) if request.name else ()
    if not request.command:
        return Kind(exact, ())
    description = describe(request.command)
    programs = description.programs
    # A harness wraps each repeat of a command differently, so a script is known by its programs instead of its text.
    is_wrapped = programs and (programs[0].arguments != request.command[1:] or len(programs) > 1)
    verbatim = _key(uid, "command", job.digest)
    exact += (_key(uid, "command", (programs, description.loops, request.cwd)) if is_wrapped else verbatim,)
    kind = _of_programs(uid, exact, programs, is_plain=description.understood and not description.loops)
    return kind._replace(verbatim=verbatim)


def kind_of_branch(job: Job, program: str) -> Kind:
    """A compiler's size depends on the project, so each folder has its own history."""
    return Kind((), (_key(job.owner.uid, "branch", job.request.cwd, program),))


def _of_programs(uid: int, exact: tuple[int, ...], programs: Sequence[Program], *, is_plain: bool) -> Kind:
    """The `ls` in `make && ls` must not learn the size of the build."""
    heavy = [program for program in programs if not _is_everyday(program)]
    lineages = tuple(dict.fromkeys(_lineage(uid, program) for program in heavy or programs))
    everyday = is_plain and not heavy
    if len(lineages) > 1:
        return Kind(exact, (_key(uid, "script", lineages),), lineages, everyday)
    return Kind(exact, lineages[0] if lineages else (), (), everyday)
