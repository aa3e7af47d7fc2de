"""The policy for jobs without a fixed size: what to expect of them, how far they may grow, and when to look."""
