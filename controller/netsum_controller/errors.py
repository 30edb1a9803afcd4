"""What the controller raises. Each message is written for the user who will read it."""


class RefusedError(Exception):
    """A request that the controller turned down, and that changed nothing."""


class InvalidError(RefusedError, ValueError):
    """The request could never succeed."""


class ConflictError(RefusedError):
    """The request clashes with a job or rank that is already here."""


class UnprovedError(ConflictError):
    """A rank or a lender may have this address only if it proves that it is there now."""


class FullError(RefusedError):
    """The switch's tables have no room."""


class NotFoundError(RefusedError):
    """No such lease or job."""


class RevokedError(RefusedError):
    """The caller's token, or that of another rank of its job, has been revoked."""


class SwitchError(RefusedError):
    """The switch is out of reach, or turned a request down."""


class StoreError(RefusedError):
    """The change could not be stored, as when the disk is full."""
