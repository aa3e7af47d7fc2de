"""The only variables that admitd sets or removes for a job."""

# Git gives these to hooks and to `rebase --exec`. In a job's worktree, they would aim git at the caller's checkout.
OF_A_CHECKOUT = (b"GIT_DIR", b"GIT_COMMON_DIR", b"GIT_WORK_TREE", b"GIT_INDEX_FILE", b"GIT_PREFIX")


def job_variables(scratch: "str | None", worktree: "str | None", items: "dict[str, str]") -> "dict[str, str]":
    """`worktree` is the folder in it where the command runs. `items` are the variables of its resources."""
    return items | {name: path for name, path in (("TMPDIR", scratch), ("PWD", worktree)) if path}
