"""One job of the soak. Its argument is an Order as JSON, and each rank prints a Report likewise.

The ranks are forked, so that a job costs one import of the library.
"""

import json
import os
import signal
import sys
import time
import traceback
from dataclasses import asdict, dataclass

import numpy as np

import netsum
import netsum.joining

TIMEOUT = 60.0
_LARGEST = 200_000
_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Order:
    name: str
    seed: int
    ranks: int
    seconds: float
    hierarchy: bool = False
    victims: tuple[int, ...] = ()
    """The ranks that get the signal in mid-tensor, when the time is up."""
    signal: int = 0
    warm_up: bool = False
    """A first tensor longer than the ring touches all of the engine's memory."""


@dataclass
class Report:
    rank: int
    sums: int = 0
    wrong: int = 0
    striped: int = 0
    """The sums whose chunks went to several switches."""
    chunks: int = 0
    corrupt: int = 0
    retransmits: int = 0
    error: str = ""
    """The name of its type."""
    message: str = ""
    blamed: tuple[int, ...] = ()

    def send(self) -> None:
        os.write(1, json.dumps(asdict(self)).encode() + b"\n")


def _sum_until_due(order: Order, group: netsum.Group, report: Report) -> None:
    random, due = np.random.default_rng(order.seed), time.monotonic() + order.seconds
    while not group.all_reduce(int(time.monotonic() > due), "max"):
        # Whole numbers this small are summed exactly as floats too.
        dtype = (np.int32, np.float32)[random.integers(2)]
        shape = (order.ranks, int(_LARGEST ** random.random()))
        inputs = random.integers(-1000, 1000, shape).astype(dtype)
        before = group.stats().chunks_by_switch
        total = group.all_reduce(inputs[group.rank].copy(), layer=int(random.integers(1, 9)))
        stats = group.stats()
        report.sums += 1
        report.striped += sum(n > before.get(at, 0) for at, n in stats.chunks_by_switch.items()) > 1
        report.wrong += not np.array_equal(total, inputs.sum(0))
        report.chunks, report.corrupt = stats.chunks, stats.corrupt
        report.retransmits = stats.retransmits
        time.sleep(_PAUSE_SECONDS)


def _meet_fate(order: Order, group: netsum.Group, report: Report) -> None:
    before = group.stats().chunks
    work = group.all_reduce(np.ones(10 * _LARGEST, np.int32), async_op=True)
    if group.rank in order.victims:
        report.send()
        while group.stats().chunks < before + 50 and not work.done():
            time.sleep(0.001)
        signal.raise_signal(order.signal)
    work.wait()
    group.barrier()


def _live(order: Order, rank: int) -> None:
    report = Report(rank)
    try:
        with netsum.join(
            order.name,
            rank,
            order.ranks,
            timeout=TIMEOUT,
            hierarchy=order.hierarchy,
            remaining_time=order.seconds,
        ) as group:
            if order.warm_up:
                group.all_reduce(np.ones(40 * _LARGEST, np.int32))
            _sum_until_due(order, group, report)
            if order.victims:
                _meet_fate(order, group, report)
    except (netsum.Error, KeyboardInterrupt) as error:
        report.error, report.message = type(error).__name__, str(error)
        report.blamed = getattr(error, "ranks", ())
    except Exception:
        report.error, report.message = "a crash", traceback.format_exc()
    report.send()


def main() -> None:
    order, children = Order(**json.loads(sys.argv[1])), []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell job ignores it.
    for rank in range(order.ranks):
        if not (child := os.fork()):
            return _live(order, rank)
        children.append(child)
    for child in children:
        os.waitpid(child, 0)


if __name__ == "__main__":
    main()
