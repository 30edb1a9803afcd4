"""The testbed's one kind of failure."""


class TestbedError(Exception):
    """The testbed cannot do as it was asked. The message says why."""
