"""What can be learnt about a worktree before it exists."""

from .git import Git
from .operations import EstimateWorktree, ResolveCommit
from .paths import absolute
from .results import Failed, Problem, Revision, Usage, text

_FIXED_INODES = 16  # the top folder, its .git file, and the entry in the repository
_INDEX_ENTRY = 88  # bytes besides the path, at most


def resolve_commit(operation: ResolveCommit) -> Revision:
    if not operation.ref or operation.ref.startswith(("-", "^")) or "\0" in operation.ref:
        raise Failed(Problem.INVALID, f"not a git revision: {operation.ref!r}")
    git = Git(b"-C", absolute(operation.path))
    repository = git.run("rev-parse", "--path-format=absolute", "--git-common-dir")
    try:
        # In two steps, because a suffix would become part of the pattern in `:/text`.
        named = git.run("rev-parse", "--verify", "--quiet", operation.ref)
        commit = git.run("rev-parse", "--verify", "--quiet", named + b"^{commit}")
    except Failed:
        raise Failed(Problem.MISSING, f"{operation.ref!r} names no commit in {text(repository)}") from None
    return Revision(repository, commit.decode(), git.run("rev-parse", "--show-prefix"))


def estimate_worktree(operation: EstimateWorktree) -> Usage:
    git = Git(b"--git-dir", absolute(operation.repository))
    block = max(operation.block_size, 512)
    blocks = entries = names = 0
    for record in git.records("ls-tree", "-r", "-t", "-l", "-z", "--full-tree", "--end-of-options", operation.commit):
        entries += 1
        if entries > operation.max_entries:
            raise Failed(Problem.LIMIT, f"the commit has more than {operation.max_entries} entries")
        fields, _, path = record.partition(b"\t")
        _, kind, _, size = fields.split()
        if kind == b"blob" and not size.isdigit():
            raise Failed(Problem.GIT, f"the repository lacks the content of {text(path)}")
        blocks += -(-int(size) // block) if kind == b"blob" else 1
        names += _INDEX_ENTRY + 2 * len(path)  # once in the index and once in its folder
    return Usage((blocks + _FIXED_INODES) * block + names, entries + _FIXED_INODES)
