"""The only variables that admitd sets for a job."""


def workspace_variables(scratch: "str | None", worktree: "str | None") -> "dict[str, str]":
    """`worktree` is the folder in it where the command runs."""
    return {name: path for name, path in (("TMPDIR", scratch), ("PWD", worktree)) if path}
