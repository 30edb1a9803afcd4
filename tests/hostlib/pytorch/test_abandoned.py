"""A group that is freed while open must not close inside the cycle collector."""

import gc
import queue
import threading
import weakref
from types import SimpleNamespace

import pytest


class Freed:
    pass


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_it_closes_on_this_thread_unless_the_collector_freed_it(in_a_cycle):
    abandoned = pytest.importorskip("netsum.torch.bootstrap.abandoned")
    threads, group = queue.SimpleQueue(), Freed()
    member = SimpleNamespace(closed=False, discard=lambda: threads.put(threading.get_ident()))
    weakref.finalize(group, abandoned.close_abandoned, member)
    group.cycle = group if in_a_cycle else None
    del group
    gc.collect()
    assert (threads.get(timeout=20) != threading.get_ident()) == in_a_cycle
