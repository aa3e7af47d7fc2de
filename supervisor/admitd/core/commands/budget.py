"""The bound on the work that one command may cost. It counts steps, not time, so that a result never varies."""

MAX_STEPS = 3000  # a step takes a microsecond or two
MAX_SCRIPT = 64 * 1024  # characters
CHARACTERS_PER_STEP = 128


class NotUnderstood(Exception):
    """What the command will run cannot be told, or not within the budget."""


class Budget:
    def __init__(self) -> None:
        self.steps = MAX_STEPS

    def allows(self, steps: int) -> bool:
        self.steps -= steps
        return self.steps >= 0

    def spend(self, steps: int = 1) -> None:
        if not self.allows(steps):
            raise NotUnderstood

    def scan(self, script: str) -> None:
        """Pay for a pass over the whole of a script."""
        if len(script) > MAX_SCRIPT:
            raise NotUnderstood
        self.spend(len(script) // CHARACTERS_PER_STEP)
