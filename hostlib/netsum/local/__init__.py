"""Collectives and messages between the ranks of one host. README.md has the design."""

from netsum.local.communicator import Communicator
from netsum.local.meeting import meet
from netsum.local.sockets import Listener, can_reach, host

__all__ = ["Communicator", "Listener", "can_reach", "host", "meet"]
