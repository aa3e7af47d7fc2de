"""What can go wrong with a test host or a command on it."""

import subprocess


class HostError(Exception):
    """A test host could not be built or booted, or has stopped answering."""


class CommandFailed(subprocess.CalledProcessError):
    """A command ended with a status other than 0. The message holds its output."""

    def __str__(self) -> str:
        return super().__str__() + _transcript(self.stdout, self.stderr)


class CommandTimedOut(subprocess.TimeoutExpired):
    """A command was still running when the wait for it ended. The message holds its output so far."""

    def __str__(self) -> str:
        return super().__str__() + _transcript(self.stdout, self.stderr)


def _transcript(stdout: object, stderr: object) -> str:
    text = f"\n--- stdout ---\n{stdout}\n--- stderr ---\n{stderr}"
    return text.encode(errors="backslashreplace").decode()
