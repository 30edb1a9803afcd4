"""Collectives and messages between the ranks of one host. README.md has the design."""

from netsum.local.communicator import Communicator
from netsum.local.meeting import meet
from netsum.local.sockets import Listener, host

__all__ = ["Communicator", "Listener", "host", "meet"]
