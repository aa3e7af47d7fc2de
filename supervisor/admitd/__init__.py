"""Admission control for a shared Linux host."""

__version__ = "0.1.0"
