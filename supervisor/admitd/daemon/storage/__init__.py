"""What the daemon keeps: records, detached jobs' files, workspaces and the journal, and the cleanup of these."""
