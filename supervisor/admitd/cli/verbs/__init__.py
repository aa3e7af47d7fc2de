"""One module for each verb, with a `main` that takes its arguments and returns the exit status."""
