"""The varlink interface: framing, messages and addresses."""
