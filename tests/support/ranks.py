"""Jobs whose ranks are threads of the test, on a real fabric."""

import contextlib
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import netsum
from netsum.hierarchy import joining
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions


def fabric(**options):
    return embedded_fabric(FabricOptions(**options))


@contextlib.contextmanager
def placed(names):
    """Puts the ranks that join meanwhile on hosts: placed("aab") has ranks 0 and 1 together."""
    thread, join = threading.local(), netsum.join

    def join_there(job, rank, *args, **options):
        thread.host = str(names[rank])
        return join(job, rank, *args, **options)

    with (
        mock.patch.object(netsum, "join", join_there),
        mock.patch.object(joining, "this_host", lambda _: thread.host),
    ):
        yield


class ThreadedJob:
    """Joins world_size groups. Calling it runs a function of the group on every rank at once."""

    def __init__(self, controller, world_size, name=None, each=None, **options):
        """each has further options for each rank."""
        self.name = name or uuid.uuid4().hex
        self._threads = ThreadPoolExecutor(world_size)

        def join(rank):
            own = each[rank] if each else {}
            return netsum.join(self.name, rank, world_size, controller, **options, **own)

        self.groups = list(self._threads.map(join, range(world_size)))

    def __call__(self, function):
        calls = [self._threads.submit(function, group) for group in self.groups]
        return [call.result() for call in calls]

    def errors(self, function):
        """What each rank raised, or None."""
        calls = [self._threads.submit(function, group) for group in self.groups]
        return [call.exception() for call in calls]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.closing(self):
            self(lambda group: group.close())

    def close(self):
        self._threads.shutdown()
