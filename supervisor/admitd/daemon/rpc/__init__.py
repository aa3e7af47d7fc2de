"""The varlink server: connections, callers' identities, and what each method does."""
