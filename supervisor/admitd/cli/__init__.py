"""The `admit` command, one module per verb."""
