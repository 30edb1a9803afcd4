"""A stream of a controller's updates that outlasts its restarts."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from netsum.control.client import Client
    from netsum.control.records import Event, Update

_RETRY_SECONDS = 0.5


def follow(client: "Client", interval: float) -> Iterator["Update | str"]:
    """Updates, with each event once, and the reason each time the controller goes away.

    Raises ControllerError if the controller never answers, or if it refuses.
    """
    import grpc

    from netsum.errors import ControllerError

    passing = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
    last: Event | None = None
    answered = gone = False
    while True:
        # A new controller may number its events from 1 again, so time tells which are new.
        since = last.time if last else 0.0
        try:
            for update in client.watch(interval):
                events = [event for event in update.events if event.time > since]
                last = events[-1] if events else last
                answered, gone, since = True, False, 0.0
                yield replace(update, events=events)
        except ControllerError as error:
            cause = error.__cause__
            if not answered or (isinstance(cause, grpc.Call) and cause.code() not in passing):
                raise
            if not gone:
                gone = True
                yield str(error)
        time.sleep(_RETRY_SECONDS)
