"""`admit batch`: its lines, the window of them that is in flight, where they run, and what is printed."""
