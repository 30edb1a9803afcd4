import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
from support.waiting import until

from netsum_protocol.v1 import controller_pb2 as pb

METHODS = pb.DESCRIPTOR.services_by_name["Controller"].methods


def ready(process):
    """The address that a starting controller prints."""
    name, _, address = process.stdout.readline().strip().partition("=")
    assert name == "NETSUM_CONTROLLER", process.stderr.read()
    return address


def page_of(process):
    return next(line for line in process.stderr if "live page" in line).split()[-1]


def kill(process):
    process.kill()
    process.wait()


def code(call, request):
    if isinstance(request, (pb.KeepRequest, pb.LendRequest)):
        request = iter([request])
    try:
        reply = call(request, timeout=20)
        if isinstance(reply, grpc.Call):
            next(reply)
            reply.cancel()
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def codes(api):
    """What each call answers to an empty request."""
    return {m.name: code(getattr(api, m.name), getattr(pb, m.input_type.name)()) for m in METHODS}


def checked_sum(group, step=0):
    tensor = np.arange(20_000) * (group.rank + 1) + step
    size = group.world_size
    expected = np.arange(20_000) * (size * (size + 1) // 2) + size * step
    np.testing.assert_array_equal(group.all_reduce(tensor), expected)


@contextmanager
def summing(job):
    """Keeps a job summing. Yields a function that waits for more sums, and raises if one failed."""
    stop, steps = threading.Event(), [0]

    def loop():
        while not stop.wait(0.02):
            job(lambda group: checked_sum(group, steps[0]))
            steps[0] += 1

    def goes_on():
        wanted = steps[0] + 3
        until(lambda: running.done() or steps[0] >= wanted)
        if running.done():
            running.result()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(loop)
        try:
            yield goes_on
        finally:
            stop.set()
        running.result()
