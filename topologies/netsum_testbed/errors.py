"""The testbed's one kind of failure."""


class TestbedError(Exception):
    """The testbed cannot do as it was asked. The message says why."""

    __test__ = False  # Its name would make pytest collect it.
