"""The only variables that admitd sets for a job."""


def job_variables(scratch: "str | None", worktree: "str | None", items: "dict[str, str]") -> "dict[str, str]":
    """`worktree` is the folder in it where the command runs. `items` are the variables of its resources."""
    return items | {name: path for name, path in (("TMPDIR", scratch), ("PWD", worktree)) if path}
