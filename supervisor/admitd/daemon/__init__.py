"""One asyncio loop that feeds events to the core and carries out what it decides."""
