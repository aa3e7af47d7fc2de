"""Measures, creates and removes folders with their owner's rights."""
