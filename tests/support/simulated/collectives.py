"""A simulated rank's group: the real queue of calls, with generators in place of threads."""

from netsum.collectives.calls import Checker
from netsum.collectives.queue import CallQueue
from netsum.native import lib


class Pending:
    """A call in the background. One that fails is never done, so its program goes no further."""

    def __init__(self, queue, ticket):
        self._queue, self._ticket = queue, ticket

    @property
    def state(self):
        return self._ticket.last.state

    @property
    def done(self):
        return self.state in (lib.NS_DONE, lib.NS_MISMATCHED)

    def wait(self):
        """The steps of a wait, which may raise MismatchError."""
        yield self
        if self._ticket in self._queue.pending:
            self._queue.retire(self._ticket)


class Collectives:
    """Each of Checker's methods returns the steps of a blocking call. options are CallQueue's."""

    def __init__(self, rank, **options):
        self.queue = CallQueue(rank=rank.rank, world_size=rank.ranks, words=rank.words, **options)
        self._check = Checker(rank.rank, rank.ranks, loss_bound=options.get("loss_bound", 0.0))
        rank.attach(self.queue)

    def start(self, name, *args, blocking=False, **options):
        ticket = self.queue.ticket(getattr(self._check, name)(*args, **options), blocking)
        self.queue.post(ticket)
        return Pending(self.queue, ticket)

    def __getattr__(self, name):
        return lambda *args, **options: self.start(name, *args, blocking=True, **options).wait()
