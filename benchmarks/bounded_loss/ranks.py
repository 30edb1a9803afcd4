"""What the hosts of tail.py and layers.py run. Each prints an empty line once it is ready."""

import contextlib
import os
import socket
import sys
import time

import numpy as np

import netsum

ELEMENTS = 250_000
LAYERS, LAYER_ELEMENTS, LAYER_SECONDS = 8, 25_000, 0.003
_PORT, _SO_MAX_PACING_RATE = 5201, 47


def sums(lateness: str, *bounds: str) -> None:
    """For each bound on its input, makes a sum. Prints its start and end, and the share it lacks.

    Rank 1 begins each so many seconds late.
    """
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    # Powers of two, so that a sum is exact and names the ranks that are in it.
    values = np.exp2(np.arange(ELEMENTS) // 1024 % 8, dtype=np.float32)
    with contextlib.ExitStack() as stack:
        groups = {
            bound: stack.enter_context(netsum.join(group=bound, loss_bound=float(bound)))
            for bound in bounds
        }
        print(flush=True)
        for bound in map(str.strip, sys.stdin):
            tensor = values * (1 << rank)
            time.sleep(float(lateness) * (rank == 1))
            began = time.monotonic()
            groups[bound].all_reduce(tensor)
            ended = time.monotonic()
            bitmaps = (tensor / values).astype(np.uint8)
            missing = 1 - np.count_nonzero(np.unpackbits(bitmaps)) / (size * ELEMENTS)
            if not np.array_equal(bitmaps * values, tensor) or not 0 <= missing <= float(bound):
                sys.exit(f"a sum with a bound of {bound} is wrong")
            print(began, ended, missing, flush=True)


def upload(receiver: str, rate: str) -> None:
    """Rank 1 sends to rank 0 over TCP for ever, at so many Mbit/s at most."""
    if os.environ["RANK"] == "0":
        with socket.create_server((receiver, _PORT)) as server:
            print(flush=True)
            connection, buffer = server.accept()[0], bytearray(1 << 20)
            while connection.recv_into(buffer):
                pass
        return
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, int(float(rate) * 1e6 / 8))
        print(flush=True)
        sys.stdin.readline()
        connection.connect((receiver, _PORT))
        while True:
            connection.sendall(bytes(1 << 20))


def steps() -> None:
    """For the seconds on its input, trains with sleeps for computing. Prints each step's time.

    A layer's forward pass waits only for its own sum, which is the best case for priorities.
    """
    gradients = np.zeros((LAYERS, LAYER_ELEMENTS), np.float32)
    with netsum.join(layers=LAYERS) as group:
        print(flush=True)
        until, times = float(input()) + time.monotonic(), []
        while group.all_reduce(int(time.monotonic() < until), "min"):
            began, works = time.monotonic(), []
            for layer in range(LAYERS, 0, -1):
                time.sleep(2 * LAYER_SECONDS)
                gradients[layer - 1] = 1
                works.append(group.all_reduce(gradients[layer - 1], layer=layer, async_op=True))
            for work in reversed(works):
                work.wait()
                time.sleep(LAYER_SECONDS)
            times.append(time.monotonic() - began)
        print(*times, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
