"""The rules. Nothing here does I/O, and time is an argument."""
