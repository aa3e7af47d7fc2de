"""Starts, limits, pauses and stops process trees."""
