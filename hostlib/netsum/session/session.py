"""One rank's life in a group, from joining to leaving."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TypeVar

from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call
from netsum.collectives.queue import CallQueue
from netsum.errors import Error
from netsum.session import exceptions
from netsum.session.backend import Stats
from netsum.session.exit_hook import ExitHook, fatal_exception
from netsum.session.failures import FailureReporter
from netsum.session.runner import Runner
from netsum.session.sequencer import Sequencer
from netsum.session.transport import Transport
from netsum.session.work import Work
from netsum.settings import JoinOptions
from netsum_os.addresses import join_address
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

T = TypeVar("T")


class Session:
    """The Backend of a group that uses a switch. It owns a transport, a runner and a sequencer."""

    def __init__(
        self, transport: Transport, options: JoinOptions, precision: str, loss_bound: float
    ) -> None:
        self.who = who = transport.endpoint.who
        self.transport = transport
        calls = CallQueue(
            rank=who.rank,
            world_size=who.world_size,
            words=transport.engine.words,
            precision=precision,
            loss_bound=loss_bound,
        )
        self.runner = transport.reporter.runner = Runner(
            engine=transport.engine,
            queue=calls,
            who=who,
            timeout=options.timeout,
            lease=transport.endpoint.lease,
        )
        self.sequencer = Sequencer(who, self.runner, calls, transport.engine)
        self.all_reduce_again: Callable[[Array, str], bool] = self.sequencer.all_reduce_again
        self.exit_hook = ExitHook(self.close)
        # A group of hosts is told of failures in the job's own ranks, through its transport.
        lease, number = transport.endpoint.lease, transport.endpoint.job_number
        self._reporter = None if who.stands_for else FailureReporter(who, lease, number)

    @property
    def timeout(self) -> float:
        return self.runner.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self.runner.timeout = seconds

    @property
    def failure(self) -> Error | None:
        return self.runner.failure

    def call(self, call: Call) -> None:
        self.sequencer.call(call)

    def start(self, call: Call, result: Callable[[], T]) -> Work[T]:
        return self.sequencer.start(call, result)

    def enqueue(self, function: Callable[[], T]) -> Work[T]:
        return self.sequencer.enqueue(function)

    def abort(self, cause: BaseException) -> None:
        self.sequencer.check_process()
        self.runner.abort(cause)

    def stats(self) -> Stats:
        self.sequencer.check_process()
        engine, pool = self.transport.engine, self.transport.endpoint.lease.pool
        chunks = {each.id: each.chunks for each in engine.switches()}
        switches = pool.switches if pool else ()
        by_switch = {join_address(*each.address): chunks.get(each.id, 0) for each in switches}
        counters = asdict(engine.inspect()[0])
        return Stats(**counters, seconds=self.runner.busy_seconds, chunks_by_switch=by_switch)

    def hint(self, changes: pb.Hints) -> None:
        self.transport.endpoint.lease.update_hints(changes)

    def close(self, cause: BaseException | None = None, *, warn: bool = True) -> None:
        """Finishes the calls in the background, unless there is a cause, and leaves."""
        calls, runner, engine = self.sequencer, self.runner, self.transport.engine
        if calls.closing or calls.forked:
            return
        calls.check_may_block()
        calls.stop_posting()
        self.exit_hook.cancel()
        cause = cause or fatal_exception()
        if self._reporter and (own := exceptions.for_peers(cause)):
            runner.note = exceptions.note_of(own)
        try:
            calls.queue.close(cause)
            # A peer may still need a result that only this rank holds, even if a later call failed.
            runner.stop(wire.State.LEAVING)
            with calls.lock:
                runner.settle()
        except BaseException as error:
            runner.abort(error)
            raise
        finally:
            failure = None
            if self._reporter:
                failure = self._reporter.on_leaving(cause, runner.failure, runner.interrupted)
            with calls.lock:
                engine.close()
            self.transport.leave(failure)
        if warn and not cause:
            calls.queue.warn_of_unseen_error()
