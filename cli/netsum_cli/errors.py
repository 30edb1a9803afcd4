"""Exit statuses, and the failures that the command reports in one line with no traceback."""

import signal
import sys

FAILED = 1
BAD_USAGE = 2


class CommandError(Exception):
    """The work was tried, and failed."""

    status = FAILED


class UsageError(CommandError):
    """Bad usage or input. No worker has started."""

    status = BAD_USAGE


class Interrupted(BaseException):
    """A signal asks the command to stop. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def raise_on_signals() -> None:
    """Turns the signals that end a command into Interrupted, so that clean-up runs."""

    def interrupt(number: int, _frame: object) -> None:
        raise Interrupted(number)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, interrupt)


def say(message: str) -> None:
    """Writes a line to stderr in one piece, as workers write there too."""
    sys.stderr.write(f"netsum: {message}\n")
    sys.stderr.flush()
