"""Measures the host and the running jobs, and reports that to the core."""
