"""The circuit breaker: when a shared thing is broken, the jobs that need it wait instead of failing one by one."""
