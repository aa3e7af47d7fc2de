"""One execution: what was asked for, what was granted, how each attempt went, and the moves between its states."""
