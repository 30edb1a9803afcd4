"""One rank's life in a group, from joining to leaving."""

import sys
import threading

from netsum.control.lease import Lease
from netsum.session.exit_hook import ExitHook
from netsum.session.reports import Reporter, describe_failure
from netsum.session.runner import Runner
from netsum.session.sequencer import Sequencer
from netsum.session.transport import Transport
from netsum.settings import Identity, JoinOptions
from netsum_protocol import wire


def _fatal_ctrl_c() -> KeyboardInterrupt | None:
    """The one that a script is exiting by, if any. At a prompt, the last error ended nothing."""
    last = getattr(sys, "last_value", None)
    exiting = not threading.main_thread().is_alive() and not hasattr(sys, "ps1")
    return last if exiting and isinstance(last, KeyboardInterrupt) else None


class Session:
    """The owner of a rank's transport, runner and sequencer. It builds them, and ends them."""

    def __init__(self, who: Identity, lease: Lease, options: JoinOptions) -> None:
        """Joins the group. The lease is closed if that fails."""
        self.who, reporter = who, Reporter()
        self.transport = transport = Transport(who, lease, options, reporter)
        self.runner = reporter.runner = Runner(
            engine=transport.engine,
            who=who,
            timeout=options.timeout,
            leases=[endpoint.lease for endpoint in transport.endpoints],
        )
        self.sequencer = Sequencer(who, self.runner, transport.sum_at_once)
        self._exit_hook = ExitHook(self.close)

    def close(self, cause: BaseException | None = None, *, warn: bool = True) -> None:
        """Finishes the calls in the background, unless there is a cause, and leaves."""
        calls, runner, engine = self.sequencer, self.runner, self.transport.engine
        if calls.closing or calls.forked:
            return
        calls.check_may_block()
        calls.closing = True
        self._exit_hook.cancel()
        cause = cause or _fatal_ctrl_c()
        try:
            if cause and (calls.queue.busy or not isinstance(cause, Exception | SystemExit)):
                runner.abort(cause)
            calls.queue.finish()
            # A peer may still need a result that only this rank holds, even if a later call failed.
            engine.stop(wire.State.LEAVING)
            with calls.lock:
                runner.settle()
        except BaseException as error:
            runner.abort(error)
            raise
        finally:
            failure = describe_failure(self.who, runner)
            with calls.lock:
                calls.closed = True
                engine.close()
            self.transport.leave(failure)
        if warn and not cause:
            calls.queue.warn_of_unseen_error()
