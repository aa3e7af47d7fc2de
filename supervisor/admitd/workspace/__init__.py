"""Measures, creates and removes folders with their owner's rights.

The daemon imports two modules: `operations` for what can be asked, and `pool` for the `Workers` that carry it out. The
rest runs in a worker process. Nothing is re-exported here, so that a worker starts without importing asyncio.

Every operation is safe to repeat. In this order the ledger, git and the disk can be made to agree after any crash:

1. Record a new path whose last part is unique and not guessable, such as `42-9f3c1a7e`.
2. `CreateFolder`, and record the `Folder`. A scratch folder is now ready.
3. For a worktree, `CreateWorktree`. Record that it is ready before a job runs in it.
4. After proof of exit, `RemoveTree` or `RemoveWorktree`. Forget the record only when the `Removal` says `gone`.

After a crash, repeat the step that has no recorded result. To undo instead, repeat step 2 if there is no `Folder` yet,
then go to step 4.

A worker lives in the daemon's namespaces, and git runs the filters that a repository configures (hooks are off). So a
worktree lets a caller run code outside its sandbox just as a detached job does, and needs the same refusal.

Needs Linux 5.8 for mount ids, and git 2.33 for worktrees.
"""
