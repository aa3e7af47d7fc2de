"""Plays recorded jobs through the real core on a simulated clock, with no daemon and no processes."""
