"""The daemon's answers as people read them. Only `frame` imports rich, because `admit status` must start quickly."""
