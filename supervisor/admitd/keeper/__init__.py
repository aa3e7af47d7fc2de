"""The small parent of a job. It is on the path of every launch, so it imports next to nothing."""
