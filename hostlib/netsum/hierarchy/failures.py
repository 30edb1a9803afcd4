"""Carries a failure between a host's shared memory and the other hosts."""

from netsum.errors import Error
from netsum.hierarchy.uplink import Uplink
from netsum.local import Communicator


class Failures:
    """The host's communicator holds the group's failure, and the first cause stands.

    Any thread may call these methods. Only a leader has an uplink.
    """

    def __init__(self, local: Communicator, uplink: Uplink | None) -> None:
        self.interrupted = False
        """Whether the failure is this rank's own interruption, such as Ctrl-C."""
        self.under_way = False
        """Whether the host has begun a call, which may end well though another host has failed."""
        self._local, self._uplink = local, uplink

    def abort(self, cause: BaseException) -> None:
        """Fails the group, and blames this rank."""
        if not self._local.failure:
            self.interrupted = not isinstance(cause, Error)
        self._local.abort(cause)
        if self._uplink:
            self._uplink.stop()

    def spread(self, error: Error) -> Error:
        """Fails the group for an error that a call has met. Returns the group's failure."""
        self._local.relay(error)
        self.check()
        return self._local.failure or error

    def check(self) -> None:
        """Tells the other hosts if a rank here has failed, and this host if one of them has."""
        local, uplink = self._local, self._uplink
        if not uplink:
            return
        if failure := local.check():
            uplink.stop(failure)
        elif not self.under_way and (failure := uplink.check(local.timeout)):
            local.relay(failure)
