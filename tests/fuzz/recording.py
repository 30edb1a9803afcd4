"""A device that compiles nothing, and keeps the commands that its core would have run."""

from array import array
from unittest.mock import patch

from netsum_softswitch import Device
from netsum_softswitch.native import Core, runtime


class _Recorder(Core):
    def __init__(self, program, tick_ns):
        self._library = runtime()
        self._commands = self.commands = array("Q")

    def commit(self):
        pass


def recording_device(info, program):
    with patch("netsum_softswitch.device.Core", _Recorder):
        return Device(info, program)
