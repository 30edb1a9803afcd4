"""What the embedded switch raises."""

from collections.abc import Mapping


class ProgramError(ValueError):
    """The program is not p4c's output for v1model, or its P4Info describes another program."""


class UnsupportedError(ProgramError):
    """The program uses a construct that the embedded switch does not implement."""

    def __init__(self, construct: str) -> None:
        super().__init__(f"the embedded switch does not support {construct}")
        self.construct = construct


class RequestError(Exception):
    """A P4Runtime request is refused. code is the name of a gRPC status, such as NOT_FOUND."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(f"{code}: {reason}")
        self.code = code
        self.reason = reason


class WriteError(Exception):
    """Some updates of a batch failed, by position. The others were applied."""

    def __init__(self, failures: Mapping[int, RequestError], updates: int) -> None:
        first = "; ".join(f"update {at}: {error}" for at, error in list(failures.items())[:5])
        super().__init__(f"{len(failures)} of {updates} updates failed: {first}")
        self.failures = failures
        self.updates = updates
