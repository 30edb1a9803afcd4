"""What netsum raises. Each message names the job, the rank and the cause."""


class Error(Exception):
    """The base of netsum's errors."""


class MismatchError(Error):
    """The ranks called different collectives. Nothing was changed, and the group is usable."""


class PeerLostError(Error):
    """Ranks that a call needs have died, failed or left."""

    def __init__(self, message: str, ranks: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.ranks = ranks


class DeadlineError(Error):
    """A call ran out of time. ranks are the stragglers, if any are known."""

    def __init__(self, message: str, ranks: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.ranks = ranks


class AdmissionError(Error):
    """The controller refused the job."""


class CorruptionError(Error):
    """A chunk kept failing its check, and could not be repaired."""


class ControllerError(Error):
    """The controller cannot be reached, or refused a request."""


class PathError(Error):
    """Packets do not get to the switch and back: a blocked port, or a small MTU."""
