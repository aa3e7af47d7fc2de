"""What each varlink method does. A handler takes the daemon, the call and its checked parameters."""
