"""Fits a parallel build into its memory by holding some of its branches, the process trees that a driver starts."""
