"""Knows a job by what it will run, so that `ls` and a build differ even behind the same shell and wrappers."""

from admitd.core.commands.description import Description, Program, describe, quoted

__all__ = ["Description", "Program", "describe", "quoted"]
