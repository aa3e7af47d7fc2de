"""Reads the kernel. A value that cannot be read is absent, never zero."""
